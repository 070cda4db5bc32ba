"""qpcell consensus"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import qpcell
from qpcell.cli.mark_commands import DETECTORS, PAIRING, checked_page
from qpcell.cli.messages import progress_display, say, show
from qpcell.cli.options import Json, passes_on


@passes_on(
    slides=Annotated[
        list[str] | None, Option("--slide", metavar="SLIDE|FOLDER", help="For --model, and the pixel size. Repeatable.")
    ],
    min_votes=Annotated[int | None, Option(metavar="N", help="Votes that a point needs. Default: more than half.")],
    **DETECTORS,
    **PAIRING,
)
def consensus(
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="A .geojson or .csv file, or a folder for several images.")
    ],
    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILE", help="A file or folder for each annotator, or one CSV with a 'rater' column."),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Build one reference from several annotators or detectors.

    Annotators vote on which points are nuclei, and detectors say where exactly they are; either kind can do both. A
    FILE that qpcell detected counts as a detector. Beside the points go those to review, and a page with each
    source's score, bias and offsets.

    \b
    qpcell consensus first.geojson second.geojson third.csv -o reference.geojson
    qpcell consensus clicks.csv --slide field.tif --model brightfield --model watershed -o refined.geojson
    """
    from qpcell.evaluation.reference import beside, review_output
    from qpcell.report.consensus import contributors, headline

    page = checked_page(beside(output, "html", "consensus.html"), [files], options)
    with progress_display("consensus") as progress:
        result = qpcell.consensus(files or (), output, progress=progress, **options)
    qpcell.write_report(result, page, overwrite=options.get("overwrite", False))
    say(f"Wrote {output}, {review_output(output)} and {page}")
    show(result.to_dict(), f"{headline(result)}\n\n{contributors(result)}", as_json)
