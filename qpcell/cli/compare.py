"""qpcell compare"""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from qpcell.cli import evaluate, options
from qpcell.cli.messages import progress_display, say


def compare(
    truth: Annotated[Path, Option(metavar="FILE|FOLDER", help="True points, outlines or label images.")],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="DIR", help="Gets comparison.html, and DETECTOR/NAME.geojson for QuPath."),
    ],
    slides: Annotated[list[str] | None, Argument(metavar="[SLIDE...]", help="Slide files, or folders of them.")] = None,
    models: evaluate.Models = None,
    detections: evaluate.Detections = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Also score each model at 9 thresholds and 11 diameters. Ten times as slow.")
    ] = False,
    matching: evaluate.Matching = None,
    min_iou: evaluate.MinIou = 0.5,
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
    """Find out which detector is right on your slides.

    Gives each detector's scores with intervals and tests, its time, and a page with plots and pictures.

    \b
    qpcell compare fields/ --truth marks/ --model brightfield --model watershed -o comparison/
    """
    from qpcell.evaluation.comparison import compare as compare_detectors
    from qpcell.evaluation.outputs import input_paths
    from qpcell.report.comparison import ranking
    from qpcell.report.frame import check_page
    from qpcell.report.pages import write_report

    page = output / "comparison.html"
    check_page(page, input_paths([truth, regions, *(slides or ()), *(detections or ())]), overwrite=overwrite)
    with progress_display("compare") as progress:
        result = compare_detectors(
            slides or (),
            truth,
            output,
            models=models or (),
            detections=detections or (),
            sweep=sweep,
            matching=matching,
            min_iou=min_iou,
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
    say(f"Wrote {write_report(result, page, overwrite=overwrite)}")
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else ranking(result))
