"""Files, folders and tables of marks, each as images by name."""

from __future__ import annotations

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qpcell.errors import InputError, UsageError
from qpcell.evaluation.marks import Marks
from qpcell.objects.collection import Objects
from qpcell.objects.folders import is_folder_of_objects, objects_name
from qpcell.objects.formats.spreadsheet import Sheet, column_key
from qpcell.objects.geometry import Geometries
from qpcell.objects.reading import placed, read_as_saved
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.options import several
from qpcell.slides.folders import find_slides
from qpcell.slides.locations import Location, file_name, slide_name
from qpcell.slides.slide import Slide

MarkSource = Any
"""A folder, a dictionary from image names to sources, an (n, 2) array of x and y, or what `read_objects` takes."""

_IMAGE_COLUMNS = ("image", "slide", "image name", "file", "file name")
_RATER_COLUMNS = ("rater", "annotator", "observer")
_SPLITTING_KEYS = set(map(column_key, _IMAGE_COLUMNS + _RATER_COLUMNS))
_RESULT_SUFFIXES = (".geojson", ".geojson.gz")


@dataclass(frozen=True)
class Source:
    """One annotator's or detector's images, by name."""

    name: str
    images: Mapping[str, Any]
    is_single: bool = False
    """One image, which pairs with another single image whatever their names."""
    is_table: bool = False
    """A table has no other way to show an image with no marks than to have no rows for it."""

    def entry(self, image: str) -> Any:
        return next(iter(self.images.values())) if self.is_single else self.images.get(image)

    def objects(self, image: str, slide: Slide | None = None, pixel_size_um: Any = None) -> Objects:
        """`pixel_size_um` places a table in µm if the slide cannot."""
        found = self.entry(image)
        if found is None:
            return Objects.of(ObjectTable.concat([]))
        if isinstance(found, np.ndarray | list | tuple) and np.shape(found)[1:] == (2,):
            if not np.isfinite(found).all():
                raise InputError(f"{self.name} has a point that is not a number. Remove it.")
            return Objects.of(ObjectTable.of(Geometries.from_points(found)))
        return placed(read_as_saved(found, slide), (slide and slide.pixel_size_xy_um) or pixel_size_um)

    def marks(self, image: str, slide: Slide | None, pixel_size_um: Any, *, any_size: bool = False) -> Marks:
        name = self.name if self.is_single else f"{self.name}, {image}"
        return Marks.of(self.objects(image, slide, pixel_size_um), name, any_size=any_size)


def open_sources(source: MarkSource, name: str, passed_over: Collection[Path] = ()) -> list[Source]:
    """Return a source for each rater in a table, or else one.

    `name` serves for objects in memory. In a folder, the files whose real paths are in `passed_over` do not count.
    """
    if isinstance(source, Mapping) and "type" not in source:
        return [Source(name, source)]
    if not isinstance(source, str | os.PathLike):
        return [Source(name, {name: source}, is_single=True)]
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the name.")
    if is_folder_of_objects(path):
        return [Source(file_name(path), _files_in(path, passed_over))]
    if path.suffix.lower() in (".csv", ".tsv") and (raters := _split_table(path)):
        return raters
    return [Source(file_name(path), {image_name(path.name): path}, is_single=True)]


def open_source(source: MarkSource, name: str, passed_over: Collection[Path] = ()) -> Source:
    first, *others = open_sources(source, name, passed_over)
    if others:
        raise InputError(
            f"{source} holds {len(others) + 1} raters' marks. Give one rater's, or use 'qpcell consensus'."
        )
    return first


def several_sources(sources: MarkSource | Iterable[MarkSource]) -> list[MarkSource]:
    """Take one source, or any number of them."""
    return [sources] if isinstance(sources, Mapping | Objects | np.ndarray) else several(sources)


def open_slides(locations: Sequence[Location]) -> Source:
    slides: dict[str, Location] = {}
    for slide in find_slides(locations):
        if (other := slides.setdefault(image_name(file_name(slide)), slide)) is not slide:
            raise UsageError(f"The slides {other} and {slide} have the same name. Rename or leave out one of them.")
    return Source("The set of slides", slides, is_single=len(slides) == 1)


def distinct_names(named: Sequence[Any]) -> list[str]:
    """Return the `name` of each, numbered where several share one."""
    totals, seen = Counter(each.name for each in named), Counter[str]()
    names = []
    for each in named:
        seen[each.name] += 1
        names.append(f"{each.name} ({seen[each.name]})" if totals[each.name] > 1 else each.name)
    return names


def image_name(text: str) -> str:
    """Reduce "a.svs.geojson" or "a.ome.tif" to "a". Other text, like the case number "2024/17", stays whole."""
    if "." in text and (name := objects_name(Path(text)) or slide_name(text)) != file_name(text):
        text = name
    return unicodedata.normalize("NFC", text)


def listed(names: Collection[str], most: int = 5) -> str:
    shown = ", ".join(f'"{name}"' for name in list(names)[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def _files_in(folder: Path, passed_over: Collection[Path]) -> dict[str, Path]:
    found = defaultdict(list)
    for path in sorted(folder.iterdir()):
        is_marks = objects_name(path) and path.name[0] != "." and path.name != "summary.csv"
        if is_marks and path.resolve() not in passed_over:
            found[image_name(path.name)].append(path)
    if not found:
        raise InputError(f"The folder {folder} holds no object files. Give the folder that has one for each image.")
    for image, paths in found.items():
        # qpcell's own results keep other formats of the same objects beside the GeoJSON.
        found[image] = [path for path in paths if path.name.lower().endswith(_RESULT_SUFFIXES)] or paths
        if len(found[image]) > 1:
            raise InputError(f"{folder} has {listed([path.name for path in paths])} for one image. Keep one of them.")
    return {image: paths[0] for image, paths in found.items()}


def _split_table(path: Path) -> list[Source]:
    """Return nothing for a table with no column of images or raters."""
    try:
        sheet = Sheet(path, lambda keys: len(keys) > 2 and bool({*keys} & _SPLITTING_KEYS), "")
    except InputError:
        return []
    image_at, rater_at = sheet.find(*_IMAGE_COLUMNS), sheet.find(*_RATER_COLUMNS)
    rows: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    names: dict[str, str] = {}
    count = 0
    for block in sheet.blocks():
        raters, images = ([path.name] * len(block) if at is None else block.texts(at) for at in (rater_at, image_at))
        for at, texts in ((rater_at, raters), (image_at, images)):
            if at is not None and "" in texts and any(texts):
                raise block.error(texts.index(""), at, "leaves the row's mark unassigned. Fill in every row")
        names |= {image: image_name(image or path.name) for image in set(images)}
        for row, (rater, image) in enumerate(zip(raters, images, strict=True), count):
            rows[rater][names[image]].append(row)
        count += len(block)
    if alike := [name for name, texts in Counter(names.values()).items() if texts > 1]:
        spellings = [text for text, name in names.items() if name == alike[0]]
        raise InputError(
            f"In {path}, {listed(spellings)} may be one image or several. Give each image one name of its own."
        )
    objects = read_as_saved(path)
    table = objects.table()
    is_single = len({image for images in rows.values() for image in images}) == 1
    return [
        Source(
            rater if len(rows) > 1 else path.name,
            {image: Objects.of(table[np.array(at)], objects.provenance, [path]) for image, at in images.items()},
            is_single=is_single,
            is_table=True,
        )
        for rater, images in sorted(rows.items())
    ]
