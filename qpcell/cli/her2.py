"""qpcell her2"""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from qpcell.cli.options import CorrectedObjects, Formats, KeepPoorQuality, ResultsFolder, Slides, pipeline_options
from qpcell.cli.qc import NO_CELLS
from qpcell.cli.slide_commands import run_slides

_PROBE = "COLOUR|CHANNEL"


@pipeline_options(without=NO_CELLS)
def her2(
    slides: Slides,
    output: ResultsFolder,
    all_tumour: Annotated[bool, Option("--all-tumour", help="The whole image is invasive tumour.")] = False,
    tumour_class: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Regions of this class are invasive tumour. Default: Tumor.")
    ] = None,
    her2: Annotated[
        str | None, Option(metavar=_PROBE, help="black, red, green or brown; in FISH, a channel. Default: guessed.")
    ] = None,
    cep17: Annotated[str | None, Option(metavar=_PROBE, help="The same for CEP17.")] = None,
    primaries: Annotated[
        Path | None, Option(metavar="FILE|FOLDER", help="Small annotations of the classes Nucleus, HER2 and CEP17.")
    ] = None,
    ihc: Annotated[str | None, Option(metavar="0|1+|2+|3+", help="This sample's IHC score, for groups 2 to 4.")] = None,
    recount: Annotated[
        int | None, Option(metavar="GROUP", help="The group that a second observer counted, for IHC 2+.")
    ] = None,
    guideline: Annotated[Literal["2013", "2018", "2023"], Option(help="The ASCO/CAP rules for the status.")] = "2023",
    min_area_um2: Annotated[
        float | None, Option("--min-area", metavar="UM2", help="Of a nucleus. Default: 12.")
    ] = None,
    max_area_um2: Annotated[float | None, Option("--max-area", metavar="UM2", help="Default: 400.")] = None,
    keep_poor_quality: KeepPoorQuality = False,
    objects: CorrectedObjects = None,
    formats: Formats = None,
    **options: Any,
) -> None:
    """Count HER2 and CEP17 signals in dual ISH or FISH, and give the ASCO/CAP group and status.

    A status needs regions of invasive tumour, or --all-tumour.

    \b
    qpcell her2 slide.ome.tif -o results/ --regions tumour.geojson --her2 black --ihc 2+
    qpcell her2 field.jpg -o results/ --all-tumour --her2 red --cep17 green
    """
    options |= {"all_tumour": all_tumour, "tumour_class": tumour_class, "her2": her2, "cep17": cep17}
    options |= {"primaries": primaries, "ihc": ihc, "recount": recount, "guideline": guideline, "objects": objects}
    options |= {"min_area_um2": min_area_um2, "max_area_um2": max_area_um2, "keep_poor_quality": keep_poor_quality}
    run_slides("her2", slides, output, formats=formats or (), **options)
