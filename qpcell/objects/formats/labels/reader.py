"""Reading label images and binary masks as detections.

A first pass checks the pixels and finds where each label ends. The second traces objects as they end, so memory is
set by the image's width.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.labels.tracing import CORNER, find_corners, joined, trace
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.slides.opening import SlideSource, open_slide
from qpcell.slides.reader import MAX_TILE_BYTES
from qpcell.slides.slide import Slide

_PIXELS_AT_ONCE = 1 << 21
_BLOCK_WIDTH_PX = 4096
_CORNERS_AT_ONCE = 200_000
_MASK_VALUES = (1, 255, 65535)
_REMEDY = "Give an image with one channel, 0 for background and a whole number for each object."

Corners = NDArray[np.void]


def read(path: Path, slide: SlideSource | None) -> Objects:
    return _read(_source(path), str(path), slide)


def from_array(labels: np.ndarray, slide: SlideSource | None = None) -> Objects:
    return _read(labels, "The array", slide)


def _source(path: Path) -> Path | np.ndarray:
    if path.suffix.lower() == ".npy":
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except Exception:  # numpy parses the header with Python's own parser, which has many errors
            raise InputError(f"{path} does not hold a plain array. Save the labels alone, with numpy.save.") from None
    if path.is_file():
        try:
            indices = _palette_indices(path)
        except Exception:  # `open_slide` says what is wrong
            return path
        return path if indices is None else indices
    if (path / "labels").is_dir():
        found = sorted(each for each in (path / "labels").iterdir() if each.is_dir())
        if len(found) > 1:
            raise InputError(f"{path} holds {len(found)} label images. Name one, such as {found[0]}.")
        return found[0] if found else path
    return path


def _palette_indices(path: Path) -> np.ndarray | None:
    """Where a slide would show a palette's colours, return the indices instead: those are the labels."""
    if path.suffix.lower() == ".png":
        from PIL.PngImagePlugin import PngImageFile

        with PngImageFile(path) as picture:
            is_small = picture.width * picture.height <= MAX_TILE_BYTES
            return np.asarray(picture) if picture.mode == "P" and is_small else None
    with tifffile.TiffFile(path) as file:
        if file.pages.first.photometric != tifffile.PHOTOMETRIC.PALETTE:
            return None
        with open_slide(path) as image:
            return file.asarray(out="memmap") if image.is_rgb else None


@dataclass(frozen=True)
class _Census:
    labels: NDArray[np.int64]
    last_rows: NDArray[np.int64]
    """The bottom of the last band that holds each label."""
    corners: list[tuple[int, Corners]] | None
    """The bands of a small image, which then need not be read again."""

    @property
    def is_binary(self) -> bool:
        return len(self.labels) == 1 and self.labels[0] in _MASK_VALUES


def _read(source: Path | np.ndarray, name: str, slide: SlideSource | None) -> Objects:
    with open_slide(source) as image:
        facts = image.describe()
    planes = [(z, t) for t in range(facts["t_count"]) for z in range(facts["z_count"])]
    scale = (1.0, 1.0)
    if slide is not None:
        with open_slide(slide) as opened:
            scale = _scale(facts["width"], facts["height"], opened, name)
            facts = opened.describe()
    censuses = []
    for z, t in planes:
        with open_slide(source, z=z, t=t) as image:
            censuses.append(_take_census(image, name, keep_corners=len(planes) == 1))
    is_binary = all(each.is_binary or not len(each.labels) for each in censuses)

    def batches() -> Iterator[ObjectTable]:
        for (z, t), census in zip(planes, censuses, strict=True):
            with open_slide(source, z=z, t=t) as image:
                bands = iter(census.corners or _bands(image, name))
                for outlines, labels in _pieces(bands) if is_binary else _instances(bands, census):
                    yield ObjectTable.of(
                        outlines if scale == (1, 1) else outlines.moved(scale, 0),
                        object_type=ObjectType.DETECTION,
                        plane=(-1, z, t),
                        measurements=None if labels is None else {"Label": labels},
                    )

    provenance = {
        "slide": {key: facts[key] for key in ("width", "height", "pixel_size_um", "pixel_size_xy_um")},
        "labels": "binary" if is_binary else "instances",
    }
    return Objects(batches, provenance, None if is_binary else sum(len(each.labels) for each in censuses))


def _scale(width: int, height: int, slide: Slide, name: str) -> tuple[float, float]:
    """Masks are often saved at a lower resolution than their slide. Either side may have been rounded."""
    if abs(width * slide.height - height * slide.width) > slide.width + slide.height:
        raise InputError(
            f"{name} is {width} × {height} px, which is not the shape of {slide.name}, "
            f"{slide.width} × {slide.height} px. Give a mask of the whole slide, at any resolution."
        )
    return slide.width / width, slide.height / height


def _take_census(image: Slide, name: str, *, keep_corners: bool) -> _Census:
    seen, rows = [], []
    kept: list[tuple[int, Corners]] | None = [] if keep_corners else None
    total = 0
    for bottom, corners in _bands(image, name):
        seen.append(np.unique(corners["label"]))
        rows.append(np.full(len(seen[-1]), bottom))
        total += len(corners)
        kept = [*kept, (bottom, corners)] if kept is not None and total < 10 * _CORNERS_AT_ONCE else None
    labels, last = np.unique(np.concatenate(seen)[::-1], return_index=True)
    return _Census(labels, np.concatenate(rows)[::-1][last], kept)


def _bands(image: Slide, name: str) -> Iterator[tuple[int, Corners]]:
    """Yield, from top to bottom, a grid row and the corners above it that have not been yielded yet."""
    tile_width, tile_height = image.tile_size_px
    # Whole tiles or strips, so that none is decoded twice.
    width = min(image.width, tile_width * max(1, _BLOCK_WIDTH_PX // tile_width))
    height = max(1, _PIXELS_AT_ONCE // width)
    if tile_width < image.width or tile_height < height:
        height = tile_height * max(1, height // tile_height)
    above = np.zeros(image.width + 2, np.int64)
    for y in range(0, image.height, height):
        found, last_row = [], np.zeros_like(above)
        left: NDArray[np.integer] | int = 0
        for x in range(0, image.width, width):
            pixels = _labels(image.read(x, y, min(width, image.width - x), min(height, image.height - y)), name)
            rows, columns = pixels.shape
            # One more row and column before the block, and background after the image's own edges.
            framed = np.zeros(
                (rows + 1 + (y + rows == image.height), columns + 1 + (x + columns == image.width)), pixels.dtype
            )
            framed[1 : rows + 1, 1 : columns + 1] = pixels
            framed[0], framed[1 : rows + 1, 0] = above[x : x + framed.shape[1]], left
            last_row[x + 1 : x + columns + 1], left = pixels[-1], pixels[:, -1]
            found.append(find_corners(framed, x, y))
            _refuse_photograph(pixels, len(found[-1]), name)
        above = last_row
        yield y + rows + (y + rows == image.height), np.concatenate(found)


def _labels(pixels: np.ndarray, name: str) -> NDArray[np.integer]:
    channels = pixels.shape[2]
    # Painting programs save a grey mask as RGB.
    if channels > 1 and (pixels[..., 1:] != pixels[..., :1]).any():
        kind = "is a colour picture" if channels == 3 else f"has {channels} different channels"
        raise InputError(f"{name} {kind}, not a label image. {_REMEDY}")
    labels = pixels[..., 0]
    if labels.dtype.kind != "u" and labels.min() < 0:
        raise InputError(f"{name} has negative values, so it is not a label image. {_REMEDY}")
    if labels.dtype.kind == "f" or labels.dtype == np.uint64:
        if labels.max() > 2**53 or (labels % 1).any():
            raise InputError(f"{name} has fractions or huge values, so it is not a label image. {_REMEDY}")
        return labels.astype(np.int64)
    return labels


def _refuse_photograph(labels: NDArray[np.integer], corner_count: int, name: str) -> None:
    """In a grey photograph, most changes of value last one pixel. Labels rarely squeeze one between two others."""
    if corner_count < 1000:
        return
    rows = labels[:: -(-len(labels) // 128)]
    changes = rows[:, 1:] != rows[:, :-1]
    inner = changes & (rows[:, 1:] != 0) & (rows[:, :-1] != 0)
    if np.count_nonzero(inner[:, 1:] & inner[:, :-1]) > max(200, 0.3 * np.count_nonzero(changes)):
        raise InputError(f"{name} looks like a photograph or has JPEG noise, so it is not a label image. {_REMEDY}")


def _due(bands: Iterator[tuple[int, Corners]], waiting: list[Corners]) -> Iterator[tuple[int, Corners]]:
    """Yield the corners so far whenever enough are new. The caller puts unfinished ones back in `waiting`."""
    new = bottom = 0
    for bottom, corners in bands:
        # Waiting for as many new corners as old ones keeps a huge object from being handled once for each band.
        waiting.append(corners)
        new += len(corners)
        if new >= max(_CORNERS_AT_ONCE, sum(map(len, waiting)) - new):
            together, new = np.concatenate(waiting), 0
            waiting.clear()
            yield bottom, together
    if new:
        yield bottom, np.concatenate(waiting)


def _instances(bands: Iterator[tuple[int, Corners]], census: _Census) -> Iterator[tuple[Geometries, np.ndarray]]:
    waiting: list[Corners] = []
    for bottom, corners in _due(bands, waiting):
        ended = census.last_rows[np.searchsorted(census.labels, corners["label"])] <= bottom
        waiting.append(corners[~ended])
        if ended.any():
            corners = corners[ended]
            parts, sources = trace(corners)
            yield joined(parts, corners["label"][sources[parts.vertex_offsets[:-1]]])


def _pieces(bands: Iterator[tuple[int, Corners]]) -> Iterator[tuple[Geometries, None]]:
    """Trace a binary mask as if it ended at each band, and hold back the pieces that this cuts."""
    waiting: list[Corners] = []
    for bottom, corners in _due(bands, waiting):
        # A column with an odd number of corners has an edge that goes on; those edges pair up from left to right.
        columns = np.flatnonzero(np.bincount(corners["x"]) % 2)
        cut = np.empty(len(columns), CORNER)
        cut["label"], cut["x"], cut["y"], cut["turn"] = (
            corners["label"][0],
            columns,
            bottom,
            np.arange(1, len(cut) + 1) % 2,
        )
        parts, sources = trace(np.concatenate([corners, cut]))
        is_cut = np.maximum.reduceat(sources, parts.vertex_offsets[:-1]) >= len(corners)
        held = np.unique(sources[np.repeat(is_cut, np.diff(parts.vertex_offsets))])
        waiting.append(corners[held[held < len(corners)]])
        yield parts[~is_cut], None
