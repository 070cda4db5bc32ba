"""qpcell ploidy"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from qpcell.cli.options import ASSAY, ResultsFolder, Slides, passes_on, pipeline
from qpcell.cli.slide_commands import run_slides


@passes_on(
    reference=Annotated[
        Path | None, Option(metavar="FILE|FOLDER", help="Annotations around diploid cells on the same slide.")
    ],
    reference_class=Annotated[
        str | None,
        Option(metavar="CLASS", help="The class of regions or objects that are diploid. Default: Reference."),
    ],
    control=Annotated[
        str | None, Option(metavar="SLIDE", help="A diploid slide, stained and scanned together with these.")
    ],
    lowest_peak_is_diploid=Annotated[
        bool, Option("--lowest-peak-is-diploid", help="You know that the sample holds diploid cells.")
    ],
    feulgen=Annotated[bool, Option("--feulgen", help="The slide is Feulgen, though it is not magenta.")],
    **ASSAY,
    **pipeline(without=("nuclei_only", "stain_vectors", "no_measurements")),
)
def ploidy(slides: Slides, output: ResultsFolder, **options: Any) -> None:
    """Measure DNA ploidy in whole nuclei.

    The stain is DAPI, Hoechst, propidium iodide or Feulgen. Without reference cells you get
    the histogram and its peak ratios, and no verdict.

    \b
    qpcell ploidy smear.ome.tif -o results/ --reference lymphocytes.geojson
    """
    run_slides("ploidy", slides, output, **options)
