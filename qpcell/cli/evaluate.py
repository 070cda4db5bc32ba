"""qpcell evaluate"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import qpcell
from qpcell.cli.mark_commands import MATCHING, PAIRING
from qpcell.cli.messages import show
from qpcell.cli.options import Json, passes_on


@passes_on(
    slides=Annotated[
        list[str] | None,
        Option("--slide", metavar="SLIDE|FOLDER", help="Gives the pixel size; NDPA files need it. Repeatable."),
    ],
    review=Annotated[
        Path | None, Option(metavar="FILE|FOLDER", help="Write hits, misses and false alarms as classes for QuPath.")
    ],
    **MATCHING,
    **PAIRING,
)
def evaluate(
    predicted: Annotated[Path, Argument(metavar="PREDICTED", help="A file, or a folder with one for each image.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="The same. Files in folders are paired by name.")],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score points, outlines or label images against the truth.

    Of a cell, the nucleus is compared. If the truth's marks lie in regions that its file holds, only those are scored.

    \b
    qpcell evaluate cells.geojson truth.geojson
    qpcell evaluate results/ points/ --max-distance 4 --json
    """
    from qpcell.report.evaluation import evaluation_tables
    from qpcell.report.tables import as_text

    result = qpcell.evaluate(predicted, truth, **options)
    show(result.to_dict(), as_text(evaluation_tables(result)), as_json)
