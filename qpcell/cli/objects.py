"""qpcell objects"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from qpcell import objects
from qpcell.cli import options
from qpcell.cli.object_text import counted, repair_lines, summary_lines, validation_lines
from qpcell.errors import UsageError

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
Regions = Annotated[Path | None, Option(metavar="FILE|FOLDER", help="Annotations. A folder is matched by slide name.")]


@app.command()
def summary(file: File, slide: Slide = None, as_json: options.Json = False) -> None:
    """Count objects by type and class, and list measurements."""
    found = objects.summary(file, slide=slide)
    typer.echo(json.dumps(found, indent=2) if as_json else "\n".join(summary_lines(file, found)))


@app.command()
def validate(
    file: Annotated[Path, Argument(metavar="FILE", help="A GeoJSON file.")], as_json: options.Json = False
) -> None:
    """Say whether QuPath would import a file, and if not, why. Exits with 1 if it would refuse it."""
    found = objects.validate(file)
    typer.echo(json.dumps(found.describe()) if as_json else "\n".join(validation_lines(file, found)))
    raise typer.Exit(int(found.verdict == "reject"))


@app.command()
def repair(
    file: File, output: Output, slide: Slide = None, overwrite: options.Overwrite = False, as_json: options.Json = False
) -> None:
    """Make a file importable into QuPath, and report each change."""
    done = objects.repair(file, output, slide=slide, overwrite=overwrite)
    typer.echo(json.dumps(done.describe()) if as_json else "\n".join(repair_lines(output, done)))


@app.command()
def convert(
    file: File,
    output: Output,
    format: Annotated[str | None, Option(metavar="FORMAT", help="Default: from the suffix of OUT.")] = None,
    regions: Regions = None,
    region_class: options.RegionClasses = None,
    exclude_class: options.ExcludeClasses = None,
    slide: Slide = None,
    pixel_size: options.PixelSize = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write as GeoJSON, a table, a label image or ImageJ ROIs.

    OUT ends with .geojson, .geojson.gz, .csv, .parquet, .ome.tif, .ome.zarr or .zip. In a table, --regions fills the
    region column. A label image takes its size from --slide.
    """
    written = objects.convert(
        file,
        output,
        format=format,
        regions=regions,
        region_class=region_class or (),
        exclude_class=exclude_class or (),
        slide=slide,
        pixel_size_um=pixel_size,
        overwrite=overwrite,
    )
    _report(written, output)


@app.command("filter")
def filter_(
    file: File,
    output: Output,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="CLASS", help="Keep this class and those derived from it.")
    ] = None,
    not_classes: Annotated[list[str] | None, Option("--not-class", metavar="CLASS", help="Drop this class.")] = None,
    types: Annotated[
        list[str] | None, Option("--type", metavar="TYPE", help="Keep cell, detection, annotation, tile or tmaCore.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="CONDITION", help="Such as 'Nucleus: Area um^2 >= 20'; also < <= > == !=.")
    ] = None,
    regions: Regions = None,
    region_class: options.RegionClasses = None,
    exclude_class: options.ExcludeClasses = None,
    slide: Slide = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Keep objects by class, type, measurement or region.

    --class, --not-class, --type and --where can be repeated. An object is in a region if its centroid is.
    """
    kept = objects.filter(
        file,
        classes=classes or (),
        not_classes=not_classes or (),
        types=types or (),
        where=where or (),
        regions=regions,
        region_class=region_class or (),
        exclude_class=exclude_class or (),
        slide=slide,
    )
    _write(kept, output, slide, overwrite)


@app.command()
def transform(
    file: File,
    output: Output,
    scale: Annotated[str | None, Option(metavar="FACTOR|X,Y", help="Multiply the coordinates.")] = None,
    affine: Annotated[str | None, Option(metavar="A,B,C,D,E,F", help="x' = Ax + By + C, y' = Dx + Ey + F.")] = None,
    shift: Annotated[tuple[float, float] | None, Option(metavar="X Y", help="Add these pixels.")] = None,
    simplify: Annotated[float | None, Option(metavar="PX", help="Drop vertices, moving no edge further.")] = None,
    to_points: Annotated[bool, Option("--to-points", help="Replace each outline by its centroid.")] = False,
    slide: Slide = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Scale, warp, shift, simplify or make points, in that order."""
    moved = objects.transform(
        file,
        scale=_numbers(scale),
        affine=_numbers(affine),
        shift_px=shift,
        simplify_px=simplify,
        to_points=to_points,
        slide=slide,
    )
    _write(moved, output, slide, overwrite)


@app.command()
def merge(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Object files of one slide.")],
    output: Output,
    keep: Annotated[Literal["first", "last", "largest", "all"], Option(help="Which duplicate stays.")] = "first",
    min_iou: Annotated[
        float, Option(metavar="SHARE", help="The overlap, over the union, that makes a duplicate.")
    ] = 0.5,
    slide: Slide = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Join files, keeping one of each set of duplicates."""
    merged = objects.merge(files, keep=keep, min_iou=min_iou, slide=slide)
    _write(merged, output, slide, overwrite)


@app.command()
def measure(
    file: File,
    slide: Annotated[str, Argument(metavar="SLIDE", help="The slide that the objects were drawn on.")],
    output: Output,
    pixel_size: options.PixelSize = None,
    stain: options.Stain = None,
    series: options.Series = None,
    z: options.ZPlane = None,
    t: options.TimePoint = None,
    measurements: options.MeasurementSet = "default",
    stain_vectors: options.StainVectors = None,
    workers: options.Workers = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure existing outlines on their slide."""
    measured = objects.measure(
        file,
        slide,
        pixel_size_um=pixel_size,
        series=series,
        z=z,
        t=t,
        stain=stain,
        measurements=measurements,
        stain_vectors=stain_vectors,
        workers=workers,
    )
    _write(measured, output, slide, overwrite)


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
    overwrite: options.Overwrite = False,
) -> None:
    """Classify objects by thresholds on a measurement."""
    graded = objects.classify(file, measurement, thresholds, names=names or (), slide=slide)
    _write(graded, output, slide, overwrite)


def _write(result: "Objects", output: Path, slide: str | None, overwrite: bool) -> None:
    result.sources += (Path(slide),) if slide else ()
    _report(result, result.write(output, overwrite=overwrite))


def _report(written: "Objects", output: Path) -> None:
    typer.echo(f"{counted(len(written))} -> {output}")


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(each) for each in text.replace(",", " ").split()]
    except ValueError:
        raise UsageError(f'"{text}" is not a list of numbers. Write it like 0.5,2.') from None
