"""qpcell evaluate"""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from qpcell.cli import options

Matching = Annotated[
    Literal["iou", "optimal", "optimal-box", "greedy", "greedy-box", "inside"] | None,
    Option(
        help="How objects are paired: by overlap; by the distance between centroids, or between box centres; or by "
        "a point lying in an outline. Default: iou for two sets of outlines, else optimal."
    ),
]
MinIou = Annotated[float, Option(metavar="0..1", help="The overlap that makes two outlines a hit.")]
MaxDistance = Annotated[
    float | None,
    Option(
        metavar="UM",
        help="How far apart two marks of one nucleus may be. Default: 5, or with no pixel size half the usual "
        "spacing of the marks, up to 30 px.",
    ),
]
MaxDistancePx = Annotated[float | None, Option(metavar="PX", help="The same, in pixels.")]
SkipUnpaired = Annotated[bool, Option("--skip-unpaired", help="Name and leave out what lacks a partner, and go on.")]
Models = Annotated[
    list[str] | None, Option("--model", metavar="NAME|FILE.onnx", help="A detector to run on the slides. Repeatable.")
]
Detections = Annotated[
    list[Path] | None, Option(metavar="FILE|FOLDER", help="A detector's results, from any program. Repeatable.")
]


def evaluate(
    predicted: Annotated[Path, Argument(metavar="PREDICTED", help="A file, or a folder with one for each image.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="The same. Files in folders are paired by name.")],
    slides: Annotated[
        list[str] | None,
        Option("--slide", metavar="SLIDE|FOLDER", help="Gives the pixel size; NDPA files need it. Repeatable."),
    ] = None,
    matching: Matching = None,
    min_iou: MinIou = 0.5,
    max_distance: MaxDistance = None,
    max_distance_px: MaxDistancePx = None,
    pixel_size: options.PixelSize = None,
    regions: options.Regions = None,
    skip_unpaired: SkipUnpaired = False,
    review: Annotated[
        Path | None, Option(metavar="FILE|FOLDER", help="Write hits, misses and false alarms as classes for QuPath.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Score points, outlines or label images against the truth.

    Of a cell, the nucleus is compared. If the truth's marks lie in regions that its file holds, only those are scored.

    \b
    qpcell evaluate cells.geojson truth.geojson
    qpcell evaluate results/ points/ --max-distance 4 --json
    """
    from qpcell.evaluation.scoring import evaluate as score
    from qpcell.report.evaluation import evaluation_tables
    from qpcell.report.tables import as_text

    result = score(
        predicted,
        truth,
        slides=slides or (),
        matching=matching,
        min_iou=min_iou,
        max_distance_um=max_distance,
        max_distance_px=max_distance_px,
        pixel_size_um=pixel_size,
        regions=regions,
        skip_unpaired=skip_unpaired,
        review=review,
        overwrite=overwrite,
    )
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else as_text(evaluation_tables(result)))
