"""Fine-tuning. The work needs PyTorch, so it is done by `qpcell_export`, which is loaded only when called."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from qpcell.extras import needs_extra
from qpcell.pipeline.options import Options, PathLike

if TYPE_CHECKING:
    from qpcell_export.fine_tuning.run import FineTuning

STEPS = 600


def train(
    data: PathLike,
    output: PathLike,
    *,
    objects: PathLike | None = None,
    steps: int | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> FineTuning:
    """Teach a model with corrected cells, write it to `output`, and return its held-out scores before and after.

    `data` is a slide or a folder of slides, with their objects beside them or in `objects`; or a folder with `images/`
    and `labels/` or `points/`. `model` is the one to start from. The options that say how to open a slide and which
    regions count are those of `detect`.
    """
    with needs_extra("train", "Training"):
        from qpcell_export.fine_tuning.run import fine_tune

    steps = STEPS if steps is None else steps
    return fine_tune(Path(data), Path(output), None if objects is None else Path(objects), steps, seed, options)
