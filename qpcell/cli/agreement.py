"""qpcell agreement"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from qpcell.cli import evaluate, options


def agreement(
    summary: Annotated[Path, Argument(metavar="SUMMARY.csv", help="A table of scores, one row for each slide.")],
    score: Annotated[str, Option(metavar="COLUMN", help="The score to check.")],
    counts: Annotated[
        Path | None, Argument(metavar="[MANUAL.csv]", help="The manual values, unless the first table has them.")
    ] = None,
    manual: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The manual values. Repeatable. Default: the score's name.")
    ] = None,
    key: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN", help="What pairs the tables' rows. Repeatable. Default: 'slide', or the first column."
        ),
    ] = None,
    cutoffs: Annotated[
        list[float] | None, Option("--cutoff", metavar="VALUE", help="Where a band starts, for kappa. Repeatable.")
    ] = None,
    skip_unpaired: evaluate.SkipUnpaired = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PAGE.html", help="Write a page with the Bland-Altman plot.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Check a score against manual counts: correlation, limits of agreement and kappa.

    \b
    qpcell agreement summary.csv counts.csv --score positive_percent --manual "Ki-67" --cutoff 20 -o agreement.html
    """
    from qpcell.evaluation.manual import agreement as measure
    from qpcell.report.agreement import measures
    from qpcell.report.frame import check_page
    from qpcell.report.pages import write_report

    if output:
        check_page(output, [summary, counts or summary], overwrite=overwrite)
    result = measure(
        summary,
        counts,
        score=score,
        manual=manual or (),
        key=key or (),
        cutoffs=cutoffs or (),
        skip_unpaired=skip_unpaired,
    )
    if output:
        write_report(result, output, overwrite=overwrite)
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else measures(result))
