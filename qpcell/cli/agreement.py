"""qpcell agreement"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import qpcell
from qpcell.cli.mark_commands import SkipUnpaired
from qpcell.cli.messages import show
from qpcell.cli.options import Json, Overwrite, passes_on


@passes_on(
    manual=Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The manual values. Repeatable. Default: the score's name.")
    ],
    key=Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="What pairs the tables' rows. Repeatable. Default: 'slide', or the first column."
        ),
    ],
    cutoffs=Annotated[
        list[float] | None, Option("--cutoff", metavar="VALUE", help="Where a band starts, for kappa. Repeatable.")
    ],
    skip_unpaired=SkipUnpaired,
)
def agreement(
    summary: Annotated[Path, Argument(metavar="SUMMARY.csv", help="A table of scores, one row for each slide.")],
    score: Annotated[str, Option(metavar="COLUMN", help="The score to check.")],
    counts: Annotated[
        Path | None, Argument(metavar="MANUAL.csv", help="The manual values, unless the first table has them.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PAGE.html", help="Write a page with the Bland-Altman plot.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Check a score against manual counts.

    Gives correlation, limits of agreement and kappa.

    \b
    qpcell agreement summary.csv counts.csv --score positive_percent --manual "Ki-67" --cutoff 20 -o agreement.html
    """
    from qpcell.report.agreement import measures
    from qpcell.report.frame import check_page

    if output:
        check_page(output, [summary, counts or summary], overwrite=overwrite)
    result = qpcell.agreement(summary, counts, score=score, **options)
    if output:
        qpcell.write_report(result, output, overwrite=overwrite)
    show(result.to_dict(), measures(result), as_json)
