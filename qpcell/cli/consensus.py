"""qpcell consensus"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from qpcell.cli import evaluate, options
from qpcell.cli.messages import progress_display, say


def consensus(
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="A .geojson or .csv file, or a folder for several images.")
    ],
    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILE...", help="A file or folder for each annotator, or one CSV with a 'rater' column."),
    ] = None,
    detections: evaluate.Detections = None,
    models: evaluate.Models = None,
    slides: Annotated[
        list[str] | None, Option("--slide", metavar="SLIDE|FOLDER", help="For --model, and the pixel size. Repeatable.")
    ] = None,
    min_votes: Annotated[
        int | None, Option(metavar="N", help="Votes that a point needs. Default: more than half.")
    ] = None,
    max_distance: evaluate.MaxDistance = None,
    max_distance_px: evaluate.MaxDistancePx = None,
    pixel_size: options.PixelSize = None,
    stain: options.Stain = None,
    channel: options.Channel = None,
    regions: options.Regions = None,
    skip_unpaired: evaluate.SkipUnpaired = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Build one reference from several annotators or detectors.

    Annotators vote on which points are nuclei, and detectors say where exactly they are; either kind can do both. A
    FILE that qpcell detected counts as a detector. Beside the points go those to review, and a page with each
    source's score, bias and offsets.

    \b
    qpcell consensus first.geojson second.geojson third.csv -o reference.geojson
    qpcell consensus clicks.csv --slide field.tif --model brightfield --model watershed -o refined.geojson
    """
    from qpcell.evaluation.outputs import input_paths
    from qpcell.evaluation.reference import beside
    from qpcell.evaluation.reference import consensus as build
    from qpcell.report.consensus import contributors, headline
    from qpcell.report.frame import check_page
    from qpcell.report.pages import write_report

    page = beside(output, "html", "consensus.html")
    check_page(page, input_paths([regions, *(files or ()), *(detections or ()), *(slides or ())]), overwrite=overwrite)
    with progress_display("consensus") as progress:
        result = build(
            files or (),
            output,
            detections=detections or (),
            slides=slides or (),
            models=models or (),
            min_votes=min_votes,
            max_distance_um=max_distance,
            max_distance_px=max_distance_px,
            pixel_size_um=pixel_size,
            stain=stain,
            channel=channel,
            regions=regions,
            skip_unpaired=skip_unpaired,
            overwrite=overwrite,
            progress=progress,
        )
    write_report(result, page, overwrite=overwrite)
    say(f"Wrote {output}, {beside(output, 'review.geojson', 'review')} and {page}")
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else f"{headline(result)}\n\n{contributors(result)}")
