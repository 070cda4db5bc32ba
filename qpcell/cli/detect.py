"""qpcell detect"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from qpcell.cli.options import Formats, Slides, pipeline_options
from qpcell.cli.slide_commands import run_slides


@pipeline_options()
def detect(
    slides: Slides,
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="A .geojson(.gz) file, or a folder that gets NAME.geojson.")
    ],
    formats: Formats = None,
    overlay: Annotated[Path | None, Option(metavar="PICTURE.png", help="Also draw the cells on the slide.")] = None,
    **options: Any,
) -> None:
    """Find and measure every cell on a slide, and write them for QuPath.

    The stain, nuclear channel, model and scale are worked out from the slide unless you give them.

    \b
    qpcell detect slide.svs -o cells.geojson
    qpcell detect slides/ -o results/ --regions annotations/ --region-class Tumor
    """
    run_slides("detect", slides, output, formats=formats or (), overlay=overlay, **options)
