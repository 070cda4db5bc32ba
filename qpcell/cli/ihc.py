"""qpcell ihc"""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from qpcell.cli.options import CorrectedObjects, Formats, KeepPoorQuality, ResultsFolder, Slides, pipeline_options
from qpcell.cli.slide_commands import run_slides


@pipeline_options()
def ihc(
    slides: Slides,
    output: ResultsFolder,
    marker: Annotated[
        Literal["ki67", "er", "pr", "p53"] | None, Option(case_sensitive=False, help="Names the result.")
    ] = None,
    tumour_type: Annotated[
        Literal["breast", "neuroendocrine"] | None,
        Option(case_sensitive=False, help="Gives the guideline band, with a marker and tumour regions."),
    ] = None,
    tumour_class: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="The class of regions or cells that is tumour. Repeatable. Default: Tumor."),
    ] = None,
    compartment: Annotated[
        Literal["nucleus", "cytoplasm", "cell"] | None, Option(help="Where the marker is. Default: nucleus.")
    ] = None,
    marker_channel: Annotated[
        str | None, Option(metavar="NAME|INDEX", help="The marker's channel in a fluorescence image, from 0.")
    ] = None,
    thresholds: Annotated[
        list[float] | None,
        Option(
            "--threshold",
            metavar="VALUE",
            help="A fixed cut-off on the plain mean, as in QuPath. Give three for grades. Default: from the slide.",
        ),
    ] = None,
    grades: Annotated[bool | None, Option("--grades/--no-grades", help="1+, 2+ and 3+, or just Positive.")] = None,
    tma: Annotated[bool | None, Option("--tma", help="Find the cores of a tissue microarray, and score each.")] = None,
    settings: Annotated[
        Path | None, Option(metavar="FILE.json", help="Reuse the settings of an earlier run: give its NAME.json.")
    ] = None,
    keep_poor_quality: KeepPoorQuality = False,
    objects: CorrectedObjects = None,
    formats: Formats = None,
    **options: Any,
) -> None:
    """Score Ki-67, ER, PR, p53 or another marker: positive %, hot spot, H-score and Allred.

    Each slide gets NAME.geojson for QuPath, NAME.json and the report NAME.html.

    \b
    qpcell ihc slide.svs -o results/ --marker ki67 --tumour-type breast --regions tumour.geojson
    qpcell ihc slide.svs -o checked/ --settings results/slide.json --objects corrected.geojson
    """
    run_slides(
        "ihc",
        slides,
        output,
        marker=marker,
        tumour_type=tumour_type,
        tumour_class=tumour_class,
        compartment=compartment,
        marker_channel=marker_channel,
        thresholds=thresholds,
        grades=grades,
        tma=tma,
        settings=settings,
        keep_poor_quality=keep_poor_quality,
        objects=objects,
        formats=formats or (),
        **options,
    )
