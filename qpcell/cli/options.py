"""Options that mean the same in every command."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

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
    Literal["default", "all", "builtin"],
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

TileSize = Annotated[int, Option(metavar="PX", help="Side of a tile at the working scale. Does not change the cells.")]
Workers = Annotated[int | None, Option(metavar="N", help="Tiles processed at once. Default: one per core.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the network runs.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace files that qpcell did not write.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
