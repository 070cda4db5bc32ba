"""Running one command on many slides."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from qpcell.errors import QpcellError, UsageError
from qpcell.objects.regions import is_folder_of_objects
from qpcell.pipeline.detection import detect
from qpcell.pipeline.options import Settings
from qpcell.pipeline.outputs import output_paths
from qpcell.pipeline.progress import Progress
from qpcell.report.overlay import check_picture_path
from qpcell.report.overlay import overlay as draw_overlay
from qpcell.slides.locations import Location
from qpcell.slides.opening import find_slides, open_slide, slide_name


@dataclass(frozen=True)
class Outcome:
    name: str
    seconds: float
    headline: str = ""
    files: tuple[Path, ...] = ()
    error: QpcellError | None = None


def each_outcome(
    slides: Sequence[Location],
    output: Path,
    command: str,
    display: Callable[[str], AbstractContextManager[Progress]],
    options: dict[str, Any],
) -> Iterator[Outcome]:
    """Yield each slide's outcome as it finishes. A slide that fails does not stop the rest."""
    found = find_slides(slides)
    for option in ("regions", "objects"):
        if len(found) > 1 and options.get(option) and not is_folder_of_objects(Path(options[option])):
            raise UsageError(
                f"One file of {option} cannot serve several slides. Give a folder with NAME.geojson for each."
            )
    if len(found) > 1 and options.get("overlay"):
        raise UsageError("--overlay draws one slide. Run the slides one by one, or leave it out.")
    for location, paths in zip(found, output_paths(found, output, options.get("formats", ())), strict=True):
        start, name = time.perf_counter(), slide_name(location)
        try:
            with display(name) as progress:
                if command == "detect":
                    headline, files = _detect(location, paths, progress=progress, **options)
                else:
                    result = getattr(import_module("qpcell"), command)(location, output, progress=progress, **options)
                    headline, files = result.headline, result.files
        except UsageError:
            raise
        except QpcellError as error:
            yield Outcome(name, time.perf_counter() - start, error=error)
        else:
            yield Outcome(name, time.perf_counter() - start, headline, files)


def _detect(
    location: Location, paths: list[Path], formats: Sequence[str] = (), overlay: Path | None = None, **options: Any
) -> tuple[str, tuple[Path, ...]]:
    with open_slide(location, **Settings(options).opening) as slide:  # type: ignore[arg-type]
        if overlay:
            check_picture_path(overlay, [*filter(None, [slide.path, options.get("regions")])])
        cells = detect(slide, paths, **options | {"series": None})
        if overlay:
            draw_overlay(slide, cells, overlay)
    return f"{len(cells):,} {'nuclei' if options.get('nuclei_only') else 'cells'}", (*paths, *filter(None, [overlay]))
