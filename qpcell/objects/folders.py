"""Which object file of a folder belongs to which slide."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from qpcell.destination import is_untouched
from qpcell.errors import InputError
from qpcell.objects.formats.registry import readable_suffix
from qpcell.objects.outputs import is_geojson
from qpcell.slides.folders import is_zarr
from qpcell.slides.locations import slide_name

Source = TypeVar("Source")


def objects_name(path: Path) -> str | None:
    """Return the name of the slide that an object file belongs to, or None if it is no object file."""
    suffix = readable_suffix(path)
    return suffix and slide_name(path.name[: -len(suffix)])


def is_folder_of_objects(path: Path) -> bool:
    """A Zarr store of labels is a folder too, but it is one file's worth."""
    return path.is_dir() and not readable_suffix(path) and not is_zarr(path)


def file_for(source: Source, name: str, *passed_over: Path | None, last: Iterable[Path] = ()) -> Source | Path:
    """Replace a folder by its file for a slide: `NAME.geojson`, or `NAME.svs.geojson` as QuPath names it.

    Any other source is returned as it is. Give the slide's own path as `passed_over`: it could pass for a label image.
    The files in `last` are taken only if there is no other.
    """
    if not isinstance(source, str | os.PathLike) or not is_folder_of_objects(folder := Path(source)):
        return source
    wanted, others = _folded(name), {path.resolve() for path in passed_over if path}
    # A batch asks this for every slide, so most of the folder is ruled out before any path is made.
    alike = [folder / each for each in os.listdir(folder) if _folded(each).startswith(wanted)]  # noqa: PTH208
    found = sorted(
        path for path in alike if _folded(objects_name(path) or "") == wanted and path.resolve() not in others
    )
    if any(map(is_geojson, found)):
        # A results folder has the scores, and other formats of the same objects, beside the GeoJSON.
        found = [path for path in found if is_geojson(path) or not (path.exists() and is_untouched(path))]
    reserve = {path.resolve() for path in last}
    found = [path for path in found if path.resolve() not in reserve] or found
    if len(found) > 1:
        raise InputError(f"{found[0].name} and {found[1].name} in {folder} both belong to {name}. Move one of them.")
    if not found:
        raise InputError(f"{folder} has no file for {name}. Add {name}.geojson to it.")
    return found[0]


def _folded(name: str) -> str:
    """Letter case does not count, nor how accents are encoded, which macOS changes."""
    return unicodedata.normalize("NFC", name).casefold()
