"""qpcell qc"""

from typing import Any

from qpcell.cli.options import Formats, ResultsFolder, Slides, pipeline_options
from qpcell.cli.slide_commands import run_slides

NO_CELLS = ("nuclei_only", "expansion_um", "no_measurements", "measurements", "stain_vectors", "full_resolution")


@pipeline_options(without=(*NO_CELLS, "model", "device"))
def qc(slides: Slides, output: ResultsFolder, formats: Formats = None, **options: Any) -> None:
    """Find blur, noise, folds and pen marks, and say how much of the tissue they spoil.

    Writes a report, and annotations for QuPath. The assays make the same check, and leave out what it rejects.

    \b
    qpcell qc slides/ -o quality/
    """
    run_slides("qc", slides, output, formats=formats or (), **options)
