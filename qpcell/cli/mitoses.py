"""qpcell mitoses"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from qpcell.cli.options import CorrectedObjects, Formats, KeepPoorQuality, ResultsFolder, Slides, pipeline_options
from qpcell.cli.qc import NO_CELLS
from qpcell.cli.slide_commands import run_slides


@pipeline_options(without=(*NO_CELLS, "channel"))
def mitoses(
    slides: Slides,
    output: ResultsFolder,
    objects: CorrectedObjects = None,
    threshold: Annotated[float, Option(metavar="P", help="The least probability that counts as a mitosis.")] = 0.5,
    model: Annotated[Path | None, Option(metavar="FILE.onnx", help="A mitosis model in place of the bundled.")] = None,
    keep_poor_quality: KeepPoorQuality = False,
    formats: Formats = None,
    **options: Any,
) -> None:
    """Find mitotic figures on H&E and the densest 2 mm², and give the Nottingham mitotic score after a review.

    Accept or reject the candidates in the report, save the review, and give that file to --objects.

    \b
    qpcell mitoses slide.svs -o results/ --regions tumour.geojson
    qpcell mitoses slide.svs -o reviewed/ --objects slide.reviewed.geojson
    """
    own = {"objects": objects, "threshold": threshold, "model": model, "keep_poor_quality": keep_poor_quality}
    given = {name: value for name, value in own.items() if value is not None}
    run_slides("mitoses", slides, output, formats=formats or (), **given, **options)
