"""Options that mean the same in every command."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

PixelSize = Annotated[
    float | None,
    Option("--pixel-size", metavar="UM", help="Micrometres per full-resolution pixel, in place of the file's value."),
]
Series = Annotated[
    str | None, Option("--series", metavar="INDEX|NAME", help="Which image of a file that holds several, from 0.")
]
ZPlane = Annotated[int | None, Option("--z", metavar="INDEX", help="Which plane of a z-stack, from 0.")]
TimePoint = Annotated[int | None, Option("--t", metavar="INDEX", help="Which time point, from 0.")]

Model = Annotated[
    str | None,
    Option(metavar="NAME|FILE.onnx", help="The detector; see 'qpcell models'. Default: the one for the stain."),
]
Stain = Annotated[
    Literal["he", "hdab", "fluorescence"] | None,
    Option(case_sensitive=False, help="Default: recognised from the image."),
]
Channel = Annotated[
    str | None,
    Option(metavar="NAME|INDEX", help="The nuclear channel of a fluorescence image, from 0. Default: recognised."),
]

Regions = Annotated[
    Path | None,
    Option(metavar="FILE|FOLDER", help="Work only inside these annotations. A folder is matched to slides by name."),
]
RegionClasses = Annotated[
    list[str] | None, Option("--region-class", metavar="CLASS", help="Use only regions of this class. Repeatable.")
]
ExcludeClasses = Annotated[
    list[str] | None, Option("--exclude-class", metavar="CLASS", help="Leave out regions of this class. Repeatable.")
]

MeasurementSet = Annotated[
    Literal["default", "all", "builtin"] | None,
    Option(
        "--measurements",
        help="'all' adds solidity, median, variance and membrane; "
        "'builtin' gives the names of QuPath's own cell detection, such as 'Nucleus: DAB OD mean'.",
    ),
]
StainVectors = Annotated[
    str | None,
    Option(metavar="JSON|FILE", help="Your own stains, as in QuPath's setColorDeconvolutionStains('...')."),
]

TileSize = Annotated[
    int | None,
    Option("--tile-size", metavar="PX", help="Longest side of a tile. Does not change the cells. Default: 1536."),
]
Workers = Annotated[
    int | None, Option(metavar="N", help="Tiles processed at once. Default: one per core, as far as memory allows.")
]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "coreml", "directml", "openvino"] | None,
    Option(help="Where the network runs. Default: auto, which is CUDA if it works and otherwise the CPU."),
]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="A Dask scheduler to run the tiles on; or 'threads' or 'processes'. Default: chosen by the workers.",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that qpcell did not write, or that were edited.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Slides = Annotated[list[str], Argument(metavar="SLIDE", help="Slide files, folders, patterns, or a CSV sheet.")]
Formats = Annotated[
    list[str] | None,
    Option("--format", metavar="FORMAT", help="geojson (default), geojson.gz, parquet or csv. Repeatable."),
]
ResultsFolder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the results.")]
KeepPoorQuality = Annotated[bool, Option("--keep-poor-quality", help="Also score the tissue that 'qpcell qc' rejects.")]
CorrectedObjects = Annotated[
    Path | None,
    Option("--objects", metavar="FILE|FOLDER", help="Score objects that you corrected, with no new detection."),
]

PIPELINE: dict[str, Any] = {
    "model": Model,
    "pixel_size_um": PixelSize,
    "stain": Stain,
    "channel": Channel,
    "series": Series,
    "z": ZPlane,
    "t": TimePoint,
    "regions": Regions,
    "region_class": RegionClasses,
    "exclude_class": ExcludeClasses,
    "nuclei_only": Annotated[bool, Option("--nuclei-only", help="Write nuclei as detections, with no cells.")],
    "expansion_um": Annotated[
        float | None, Option("--expansion", metavar="UM", help="How far a cell reaches beyond its nucleus. Default: 5.")
    ],
    "no_measurements": Annotated[bool, Option("--no-measurements", help="Write outlines only.")],
    "measurements": MeasurementSet,
    "stain_vectors": StainVectors,
    "full_resolution": Annotated[
        bool, Option("--full-resolution", help="Measure the slide's own pixels, not those of the working scale.")
    ],
    "overwrite": Overwrite,
    "tile_size_px": TileSize,
    "workers": Workers,
    "device": Device,
    "scheduler": Scheduler,
}
"""The command-line form of `qpcell.Options`."""

OF_CELLS = ("nuclei_only", "expansion_um", "no_measurements", "measurements", "stain_vectors", "full_resolution")
"""The options that a command which neither grows nor measures cells leaves out."""

ASSAY = {"keep_poor_quality": KeepPoorQuality, "objects": CorrectedObjects, "formats": Formats}


def pipeline(*, without: Collection[str] = ()) -> dict[str, Any]:
    return {name: kind for name, kind in PIPELINE.items() if name not in without}


def only(*names: str) -> dict[str, Any]:
    return {name: PIPELINE[name] for name in names}


def passes_on(**options: Any) -> Callable[[Callable[..., None]], Any]:
    """Give a command options that it only hands to the Python function. Each is declared under its Python name.

    The command's `**options` gets those that the user gave, so that every default is the function's own.
    """
    unset = {name: False if kind.__origin__ is bool else None for name, kind in options.items()}

    def decorate(command: Callable[..., None]) -> Any:
        def wrapper(**values: Any) -> None:
            given = {name: value for name, value in values.items() if name not in unset or value is not unset[name]}
            if given.pop("no_measurements", False):
                given["measurements"] = False
            command(**given)

        own = [each for each in inspect.signature(command).parameters.values() if each.kind is not each.VAR_KEYWORD]
        passed = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=unset[name])
            for name, kind in options.items()
        ]
        wrapper.__signature__ = inspect.Signature([*own, *passed])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in (*own, *passed)}
        wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
        return wrapper

    return decorate
