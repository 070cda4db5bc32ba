"""qpcell objects"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from qpcell import objects
from qpcell.cli.messages import show
from qpcell.cli.object_text import repair_lines, summary_lines, validation_lines
from qpcell.cli.options import Json, Overwrite, only, passes_on
from qpcell.errors import UsageError
from qpcell.report.tables import plural

if TYPE_CHECKING:
    from qpcell.objects.collection import Objects

app = typer.Typer(no_args_is_help=True, help="Inspect, repair, convert and edit annotations and cells.")

File = Annotated[Path, Argument(metavar="FILE", help="GeoJSON, Parquet, CSV, annotation XML, ImageJ ROIs or labels.")]
Output = Annotated[
    Path, Option("--output", "-o", metavar="OUT", help="The file to write; its suffix names the format.")
]
Slide = Annotated[
    str | None, Option("--slide", metavar="SLIDE", help="The objects' slide. NDPA files, and CSV in µm, need it.")
]
_REGIONS = {
    "regions": Annotated[
        Path | None, Option(metavar="FILE|FOLDER", help="Annotations. A folder is matched by slide name.")
    ],
    **only("region_class", "exclude_class"),
}


@app.command()
def summary(file: File, slide: Slide = None, as_json: Json = False) -> None:
    """Count objects by type and class, and list measurements."""
    found = objects.summary(file, slide=slide)
    show(found, "\n".join(summary_lines(file, found)), as_json)


@app.command()
def validate(file: Annotated[Path, Argument(metavar="FILE", help="A GeoJSON file.")], as_json: Json = False) -> None:
    """Say whether QuPath would import a file, and if not, why. Exits with 1 if it would refuse it."""
    found = objects.validate(file)
    typer.echo(json.dumps(found.describe()) if as_json else "\n".join(validation_lines(file, found)))
    raise typer.Exit(int(found.verdict == "reject"))


@app.command()
def repair(
    file: File, output: Output, slide: Slide = None, overwrite: Overwrite = False, as_json: Json = False
) -> None:
    """Make a file importable into QuPath, and report each change."""
    done = objects.repair(file, output, slide=slide, overwrite=overwrite)
    typer.echo(json.dumps(done.describe()) if as_json else "\n".join(repair_lines(output, done)))


@app.command()
@passes_on(
    format=Annotated[str | None, Option(metavar="FORMAT", help="Default: from the suffix of OUT.")],
    slide=Slide,
    **_REGIONS,
    **only("pixel_size_um", "overwrite"),
)
def convert(file: File, output: Output, **options: Any) -> None:
    """Write as GeoJSON, a table, a label image or ImageJ ROIs.

    OUT ends with .geojson, .geojson.gz, .csv, .parquet, .ome.tif, .ome.zarr or .zip. In a table, --regions fills the
    region column. A label image takes its size from --slide.
    """
    _report(objects.convert(file, output, **options), output)


@app.command("filter")
@passes_on(
    classes=Annotated[
        list[str] | None, Option("--class", metavar="CLASS", help="Keep this class and those derived from it.")
    ],
    not_classes=Annotated[list[str] | None, Option("--not-class", metavar="CLASS", help="Drop this class.")],
    types=Annotated[
        list[str] | None, Option("--type", metavar="TYPE", help="Keep cell, detection, annotation, tile or tmaCore.")
    ],
    where=Annotated[
        list[str] | None, Option(metavar="CONDITION", help="Such as 'Nucleus: Area um^2 >= 20'; also < <= > == !=.")
    ],
    **_REGIONS,
)
def filter_(file: File, output: Output, slide: Slide = None, overwrite: Overwrite = False, **options: Any) -> None:
    """Keep objects by class, type, measurement or region.

    --class, --not-class, --type and --where can be repeated. An object is in a region if its centroid is.
    """
    _write(objects.filter(file, slide=slide, **options), output, overwrite)


@app.command()
@passes_on(
    shift_px=Annotated[tuple[float, float] | None, Option("--shift", metavar="X Y", help="Add these pixels.")],
    simplify_px=Annotated[
        float | None, Option("--simplify", metavar="PX", help="Drop vertices, moving no edge further.")
    ],
    to_points=Annotated[bool, Option("--to-points", help="Replace each outline by its centroid.")],
)
def transform(
    file: File,
    output: Output,
    scale: Annotated[str | None, Option(metavar="FACTOR|X,Y", help="Multiply the coordinates.")] = None,
    affine: Annotated[str | None, Option(metavar="A,B,C,D,E,F", help="x' = Ax + By + C, y' = Dx + Ey + F.")] = None,
    slide: Slide = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Scale, warp, shift, simplify or make points, in that order."""
    moved = objects.transform(file, scale=_numbers(scale), affine=_numbers(affine), slide=slide, **options)
    _write(moved, output, overwrite)


@app.command()
@passes_on(
    keep=Annotated[
        Literal["first", "last", "largest", "all"] | None, Option(help="Which duplicate stays. Default: first.")
    ],
    min_iou=Annotated[
        float | None, Option(metavar="SHARE", help="The overlap, over the union, that makes a duplicate. Default: 0.5.")
    ],
)
def merge(
    files: Annotated[list[Path], Argument(metavar="FILE", help="Object files of one slide.")],
    output: Output,
    slide: Slide = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Join files, keeping one of each set of duplicates."""
    _write(objects.merge(files, slide=slide, **options), output, overwrite)


@app.command()
@passes_on(**only("pixel_size_um", "stain", "series", "z", "t", "measurements", "stain_vectors", "workers"))
def measure(
    file: File,
    slide: Annotated[str, Argument(metavar="SLIDE", help="The slide that the objects were drawn on.")],
    output: Output,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Measure existing outlines on their slide."""
    _write(objects.measure(file, slide, **options), output, overwrite)


@app.command()
def classify(
    file: File,
    output: Output,
    measurement: Annotated[str, Option(metavar="NAME", help="Such as 'Nucleus: DAB: Mean'.")],
    thresholds: Annotated[
        list[float], Option("--threshold", metavar="VALUE", help="Once for Positive; two or three times for 1+ to 3+.")
    ],
    names: Annotated[
        list[str] | None, Option("--name", metavar="CLASS", help="Your own classes, lowest first. Repeatable.")
    ] = None,
    slide: Slide = None,
    overwrite: Overwrite = False,
) -> None:
    """Classify objects by thresholds on a measurement."""
    graded = objects.classify(file, measurement, thresholds, names=names or (), slide=slide)
    _write(graded, output, overwrite)


def _write(result: "Objects", output: Path, overwrite: bool) -> None:
    _report(result, result.write(output, overwrite=overwrite))


def _report(written: "Objects", output: Path) -> None:
    typer.echo(f"{plural(len(written), 'object')} -> {output}")


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(each) for each in text.replace(",", " ").split()]
    except ValueError:
        raise UsageError(f'"{text}" is not a list of numbers. Write it like 0.5,2.') from None
