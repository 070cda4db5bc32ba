"""A slide in, every cell out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from qpcell.objects.collection import Objects
from qpcell.objects.formats.registry import format_of
from qpcell.pipeline.options import Options, PathLike, Settings, several
from qpcell.pipeline.run import Run
from qpcell.slides.opening import SlideSource


def detect(slide: SlideSource, output: PathLike | Sequence[PathLike] = (), **options: Unpack[Options]) -> Objects:
    """Find and measure every cell of a slide, given as a path, an open `Slide` or an array.

    The `Options` are those of `qpcell detect`. The stain, nuclear channel, model and scale are worked out unless
    given, and recorded in the result's `provenance`. The cells stay on disk for as long as the result lives.
    Naming an `output` file, or several, is faster than calling `write` afterwards: it fills while tiles still run.
    It also lets the same call go on from its last tiles after an interruption.
    """
    outputs = [Path(each) for each in several(output)]
    for path in outputs:
        format_of(path)
    with Run.opened("detect", slide, Settings(options)) as run:
        run.check_outputs(outputs)
        cells = run.over_tiles(run.find_cells, stream_to=outputs[0] if outputs else None)
        run.warn_if_empty(cells)
        for path in outputs[1:]:
            cells.write(path, overwrite=True)
    return cells
