"""Which objects belong to which slide."""

import logging
from dataclasses import dataclass
from pathlib import Path

from qpcell.errors import InputError, UsageError
from qpcell.evaluation.sources import Source, image_name, listed, open_slides, open_source
from qpcell.objects.folders import objects_name
from qpcell.slides.locations import Location, has_slide_suffix

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pair:
    name: str
    slide: Location
    source: Source


def find_pairs(data: Path, objects: Path | None = None) -> list[Pair]:
    """Pair by name. Without `objects`, they are in `labels/` or `points/` beside `images/`, or beside the slides."""
    if not data.exists():
        raise InputError(f"{data} does not exist. Check the name.")
    images = data / "images" if (data / "images").is_dir() else data
    slides = open_slides([images]).images
    is_one_slide = images in slides.values()
    folder = images.parent if is_one_slide else images

    if objects is not None and objects.resolve() != folder.resolve():
        sources = [open_source(objects, "objects")]
        if sources[0].is_single and len(slides) > 1:
            raise UsageError(f"{objects} cannot belong to all {len(slides)} slides. Give --objects a folder.")
    else:
        folders = [data / name for name in ("labels", "points") if (data / name).is_dir()]
        sources = [open_source(each, "objects") for each in folders] or [_beside(folder, set(slides))]

    pairs = []
    for name, slide in slides.items():
        if source := next((each for each in sources if each.entry(name) is not None), None):
            pairs.append(Pair(name, slide, source))
    if not pairs:
        raise InputError(f"Found no objects for {listed(slides)}. Add {min(slides)}.geojson, or give --objects.")
    if unpaired := sorted(slides.keys() - {pair.name for pair in pairs}):
        logger.warning("Left out, as no objects have their name: %s.", listed(unpaired))
    return pairs


def _beside(folder: Path, names: set[str]) -> Source:
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        is_partner = objects_name(path) and not has_slide_suffix(path) and image_name(path.name) in names
        if is_partner and (other := found.setdefault(image_name(path.name), path)) is not path:
            raise InputError(f"{other.name} and {path.name} belong to one slide. Keep only the corrected one.")
    return Source(folder.name, found)
