"""qpcell compare"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import qpcell
from qpcell.cli.mark_commands import DETECTORS, MATCHING, PAIRING, checked_page
from qpcell.cli.messages import progress_display, say, show
from qpcell.cli.options import Json, passes_on


@passes_on(
    sweep=Annotated[
        bool, Option("--sweep", help="Also score each model at 9 thresholds and 11 diameters. Ten times as slow.")
    ],
    **DETECTORS,
    **MATCHING,
    **PAIRING,
)
def compare(
    truth: Annotated[Path, Option(metavar="FILE|FOLDER", help="True points, outlines or label images.")],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="DIR", help="Gets comparison.html, and DETECTOR/NAME.geojson for QuPath."),
    ],
    slides: Annotated[list[str] | None, Argument(metavar="SLIDE", help="Slide files, or folders of them.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Find out which detector is right on your slides.

    Gives each detector's scores with intervals and tests, its time, and a page with plots and pictures.

    \b
    qpcell compare fields/ --truth marks/ --model brightfield --model watershed -o comparison/
    """
    from qpcell.report.comparison import ranking

    page = checked_page(output / "comparison.html", [truth, slides], options)
    with progress_display("compare") as progress:
        result = qpcell.compare(slides or (), truth, output, progress=progress, **options)
    qpcell.write_report(result, page, overwrite=options.get("overwrite", False))
    say(f"Wrote {page}")
    show(result.to_dict(), ranking(result), as_json)
