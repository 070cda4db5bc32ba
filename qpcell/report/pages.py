"""Writing a result's HTML page."""

import os
from pathlib import Path

from qpcell.evaluation.comparison import Comparison
from qpcell.evaluation.manual import Agreement
from qpcell.evaluation.reference import Consensus
from qpcell.report import agreement, comparison, consensus
from qpcell.report.frame import write_page


def write_report(
    result: Comparison | Consensus | Agreement, path: str | os.PathLike[str], *, overwrite: bool = False
) -> Path:
    """Write the result of `compare`, `consensus` or `agreement` as one HTML file that works offline."""
    match result:
        case Comparison():
            template, context = "comparison.html", comparison.page_context(result)
        case Consensus():
            template, context = "consensus.html", consensus.page_context(result)
        case Agreement():
            template, context = "agreement.html", agreement.page_context(result)
        case _:
            raise TypeError(f"There is no report for a {type(result).__name__}.")
    return write_page(Path(path), template, context, overwrite=overwrite)
