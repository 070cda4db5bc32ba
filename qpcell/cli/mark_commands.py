"""What `evaluate`, `compare`, `consensus` and `agreement` share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from qpcell.cli.options import only

SkipUnpaired = Annotated[bool, Option("--skip-unpaired", help="Name and leave out what lacks a partner, and go on.")]

MATCHING = {
    "matching": Annotated[
        Literal["iou", "optimal", "optimal-box", "greedy", "greedy-box", "inside"] | None,
        Option(
            help="How objects are paired: by overlap; by the distance between centroids, or between box centres; or "
            "by a point lying in an outline. Default: iou for two sets of outlines, else optimal."
        ),
    ],
    "min_iou": Annotated[
        float | None, Option(metavar="0..1", help="The overlap that makes two outlines a hit. Default: 0.5.")
    ],
}
PAIRING = {
    "max_distance_um": Annotated[
        float | None,
        Option(
            "--max-distance",
            metavar="UM",
            help="How far apart two marks of one nucleus may be. Default: 5, or with no pixel size half the usual "
            "spacing of the marks, up to 30 px.",
        ),
    ],
    "max_distance_px": Annotated[float | None, Option(metavar="PX", help="That distance in pixels.")],
    "skip_unpaired": SkipUnpaired,
    **only("pixel_size_um", "regions", "overwrite"),
}
DETECTORS = {
    "models": Annotated[
        list[str] | None,
        Option("--model", metavar="NAME|FILE.onnx", help="A detector to run on the slides. Repeatable."),
    ],
    "detections": Annotated[
        list[Path] | None, Option(metavar="FILE|FOLDER", help="A detector's results, from any program. Repeatable.")
    ],
    **only("stain", "channel", "workers", "device"),
}


def checked_page(page: Path, arguments: list[Any], options: dict[str, Any]) -> Path:
    """Fail before any work if the page would replace an input, or a file of the user's."""
    from qpcell.evaluation.outputs import input_paths
    from qpcell.pipeline.options import several
    from qpcell.report.frame import check_page

    inputs = [*arguments, *map(options.get, ("slides", "detections", "regions"))]
    check_page(
        page, input_paths(path for each in inputs for path in several(each)), overwrite=options.get("overwrite", False)
    )
    return page
