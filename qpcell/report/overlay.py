"""A picture of objects over their slide."""

import os
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.destination import check_destination, written_whole
from qpcell.errors import UsageError
from qpcell.objects.classification import Color
from qpcell.objects.geometry import Geometries
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.table import ObjectTable, decoded
from qpcell.slides.opening import SlideSource, open_slide, paths_of
from qpcell.slides.resampling import Resampled
from qpcell.slides.slide import Slide
from qpcell.stains.recognition import is_brightfield, named_nuclear_channel, white_level

Window = tuple[float, float, float, float]
"""x, y, width and height in full-resolution pixels."""

_NUCLEUS_COLOR, _CELL_COLOR = (0, 230, 0), (255, 200, 0)
_SUBPIXEL_BITS = 4
_SMALLEST_OUTLINE_PX = 5
_MOST_ZOOM = 4


def overlay(
    slide: SlideSource,
    objects: ObjectSource,
    path: str | os.PathLike[str] | None = None,
    *,
    window: Window | None = None,
    longest_side_px: int = 4096,
) -> NDArray[np.uint8]:
    """Return an RGB picture of the slide, or a window of it, with the objects drawn on; and save it as PNG or JPEG.

    Objects take their class's colour; with none, nuclei are green and cells yellow. Those too small to outline at
    this size are dots. A small image is enlarged, so that its outlines do not hide it.
    """
    if longest_side_px < 1 or (window is not None and min(window[2:]) <= 0):
        raise UsageError("A picture's longest side, and its window's width and height, must be above 0.")
    with open_slide(slide) as image:
        source = read_objects(objects, slide=image)
        if path is not None:
            check_picture_path(Path(path), [*source.sources, *paths_of(image)])
        x, y, width, height = window or (0, 0, image.width, image.height)
        side = max(width, height)
        downsample = side / longest_side_px if side > longest_side_px else 1 / min(longest_side_px // side, _MOST_ZOOM)
        left, top = round(x / downsample), round(y / downsample)
        size = max(1, round(width / downsample)), max(1, round(height / downsample))
        pixels = Resampled(image, downsample, downsample).read(left, top, *size)
        picture = display_rgb(image, pixels, source.provenance.get("settings", {}).get("channel"))
        for table in source.batches():
            draw(picture, table[table.in_plane(image.z, image.t)], downsample, (left, top))
    if path is not None:
        with written_whole(Path(path)) as partial:
            cv2.imencode(Path(path).suffix.lower(), picture[..., ::-1])[1].tofile(partial)
    return picture


def check_picture_path(path: Path, inputs: list[Path]) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UsageError(f"The name {path} does not say which kind of picture to write. End it with .png or .jpg.")
    check_destination(path, inputs)


def display_rgb(slide: Slide, pixels: np.ndarray, nuclear_channel: str | None = None) -> NDArray[np.uint8]:
    """Show brightfield and colour images as they are, and fluorescence as its nuclear channel in grey."""
    step = max(1, max(pixels.shape) // 256)
    sample = pixels[::step, ::step]
    if pixels.shape[2] == 3 and (slide.is_rgb or is_brightfield(sample)):
        return np.asarray(cv2.convertScaleAbs(pixels, alpha=255 / white_level(sample)), np.uint8)
    names = slide.channel_names
    channel = names.index(nuclear_channel) if nuclear_channel in names else named_nuclear_channel(names) or 0
    low, high = np.quantile(sample[..., channel].astype(np.float32), [0.01, 0.999])
    grey = (pixels[..., channel].astype(np.float32) - low) * (255 / max(high - low, 1e-30))
    return np.repeat(grey.clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)


def draw(picture: NDArray[np.uint8], table: ObjectTable, downsample: float, corner: tuple[int, int]) -> None:
    """Draw on a picture whose first pixel is `corner` of the slide at `downsample`."""
    shift = -np.array(corner) - 0.5
    has_nucleus = np.zeros(len(table), bool) if table.nucleus is None else ~table.nucleus.is_empty
    colors = decoded([each.color[:3] for each in table.classes], table.class_codes)
    for code in np.unique(table.class_codes):
        rows = table.class_codes == code
        color = colors[rows.argmax()]
        cells, inner = table.geometry[rows & has_nucleus], table.geometry[rows & ~has_nucleus]
        if table.nucleus is not None:
            inner = Geometries.concat([inner, table.nucleus[rows & has_nucleus]])
        _outline(
            picture, cells.moved(1 / downsample, shift), color or _CELL_COLOR, 3 * _SMALLEST_OUTLINE_PX, dots=False
        )
        _outline(picture, inner.moved(1 / downsample, shift), color or _NUCLEUS_COLOR, _SMALLEST_OUTLINE_PX, dots=True)


def _outline(picture: NDArray[np.uint8], shapes: Geometries, color: Color, smallest_px: float, *, dots: bool) -> None:
    bounds = shapes.bounds()
    low, high = bounds[:, :2], bounds[:, 2:]
    visible = (high > -0.5).all(axis=1) & (low < np.array(picture.shape[1::-1]) - 0.5).all(axis=1)
    small = shapes.is_area & ((high - low).max(axis=1) < smallest_px)
    if dots:
        x, y = ((low + high)[visible & small] / 2).round().clip(0, np.array(picture.shape[1::-1]) - 1).astype(int).T
        picture[y, x] = color
    shapes = shapes[visible & ~small]
    xy = np.rint(shapes.xy.clip(-1e7, 1e7) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
    rings = np.split(xy, shapes.ring_offsets[1:-1]) if len(shapes) else []
    cv2.polylines(picture, rings, False, color, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    for point in xy[shapes.ring_offsets[:-1][np.diff(shapes.ring_offsets) == 1]].tolist():
        cv2.circle(picture, point, 3 << _SUBPIXEL_BITS, color, -1, cv2.LINE_AA, _SUBPIXEL_BITS)
