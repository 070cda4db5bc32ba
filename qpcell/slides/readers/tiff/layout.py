"""Which pages of a TIFF are which image, level and plane."""

import math
import struct
from typing import Any

import numpy as np
import tifffile

from qpcell.errors import InputError
from qpcell.slides.reader import Size

_TRUNCATED = "the file is cut short. Copy or export it again"
_LONG_TAGS = {"ImageDescription", "XResolution", "YResolution", "ColorMap", "JPEGTables", "InterColorProfile"}
_NDPI_MAGNIFICATION = 65421
# More pages than this with no word on what they are make a stack, not the channels of one image.
_MOST_UNNAMED_CHANNELS = 100


def size(series: Any) -> Size:
    return series.keyframe.imagewidth, series.keyframe.imagelength


def check_directories(tiff: tifffile.TiffFile) -> None:
    """tifffile passes over what lies beyond the end of a file, which may be a channel or a level."""
    handle, format = tiff.filehandle, tiff.tiff
    if not len(tiff.pages):
        raise InputError(_TRUNCATED)
    handle.seek(tiff.pages.next_page_offset or 0)
    pointer = handle.read(format.offsetsize)
    if len(pointer) < format.offsetsize or struct.unpack(format.offsetformat, pointer)[0] >= handle.size:
        raise InputError(_TRUNCATED)


def find_pyramids(tiff: tifffile.TiffFile) -> list[list[Any]]:
    """The images of a file, each as its levels from the largest."""
    found = tiff.series
    if not found:
        raise InputError("it holds no image")
    for series in found:
        for level in series.levels:
            _check_tags(level.keyframe)
            _check_pixels(level.keyframe)
    if found[0].kind not in ("generic", "shaped", "ndpi"):
        return [_by_size(series.levels) for series in found]

    # tifffile joins levels only while each is the same whole factor smaller, and scanners are less regular than that.
    is_svs = tiff.pages.first.is_svs
    pyramids: list[list[Any]] = []
    for series in found:
        for level in series.levels:
            page = level.keyframe
            scanned = page.is_tiled or page.tags.valueof(_NDPI_MAGNIFICATION, 0) > 0
            may_be_level = scanned or (level is not series and not is_svs)
            pyramid = next((each for each in pyramids if may_be_level and _is_level_of(level, each)), None)
            if pyramid is None:
                pyramids.append([level])
            else:
                pyramid.append(level)
    return [_by_size(pyramid) for pyramid in pyramids]


def has_a_page_per_row(series: Any) -> bool:
    """tifffile saves an array of [height, width, channels] this way when it is not told that those are channels."""
    return series.kind == "shaped" and series.axes in ("QYX", "YXC") and series.shape[2] * 4 <= min(series.shape[:2])


def _check_pixels(page: Any, shift_bytes: int = 0) -> None:
    offsets, counts = page.dataoffsets, page.databytecounts
    if len(offsets) != len(counts) or any(offset >= page.parent.filehandle.size for offset in page.subifds or ()):
        raise InputError(_TRUNCATED)
    if max(map(sum, zip(offsets, counts, strict=True)), default=0) + shift_bytes > page.parent.filehandle.size:
        raise InputError(_TRUNCATED)


class Stack:
    """The axes along which the pages of a series are stacked."""

    def __init__(self, series: Any) -> None:
        page = series.keyframe
        if page.imagedepth > 1:
            raise InputError("it is stored as a volume. Save it with one page for each plane")
        shape, axes = list(series.shape), list(series.axes)
        in_page = 1
        while in_page < page.size:
            in_page *= shape.pop()
            axes.pop()
        # Pages with no word on what they are: channels if they are grey and few, otherwise z planes.
        for index in reversed(range(len(axes))):
            if axes[index] not in "CZT":
                grey = page.samplesperpixel == 1 and shape[index] <= _MOST_UNNAMED_CHANNELS
                axes[index] = next((axis for axis in ("CZT" if grey else "ZT") if axis not in axes), "?")
        self._shape, self._axes = shape, axes
        sizes = dict(zip(axes, shape, strict=True))
        self.channels, self.z_count, self.t_count = (sizes.get(axis, 1) for axis in "CZT")

    def pages(self, level: Any, z: int, t: int) -> list[tuple[Any, int]]:
        """Each channel's page, and how far its pixels lie after those that the page points to."""
        pages = []
        for channel in range(self.channels):
            position = [{"C": channel, "Z": z, "T": t}.get(axis, 0) for axis in self._axes]
            index = int(np.ravel_multi_index(position, self._shape)) if position else 0
            # ImageJ describes only the first page of a large stack, and puts the other planes straight after it.
            page, shift_bytes = (
                (level.keyframe, index * level.keyframe.nbytes) if level.is_truncated else (level[index], 0)
            )
            if page is None:
                raise InputError(f"channel {channel} is missing. If the image is in several files, keep them together")
            _check_pixels(page, shift_bytes)
            pages.append((page, shift_bytes))
        return pages


def _check_tags(page: Any) -> None:
    """Some programs write these values last. Private tags are let be: editing a file often leaves them dangling."""
    handle, format = page.parent.filehandle, page.parent.tiff
    if page.is_ndpi or handle.closed:  # NDPI has tags of its own shape
        return
    handle.seek(page.offset)
    for index in range(struct.unpack(format.tagnoformat, handle.read(format.tagnosize))[0]):
        offset = page.offset + format.tagnosize + index * format.tagsize
        tag = tifffile.TiffTag.fromfile(page.parent, offset=offset, validate=False)
        if tag.name in _LONG_TAGS and tag.valueoffset + tag.valuebytecount > handle.size:
            raise InputError(_TRUNCATED)


def _by_size(levels: list[Any]) -> list[Any]:
    return sorted(levels, key=size, reverse=True)


def _is_level_of(level: Any, pyramid: list[Any]) -> bool:
    (full_width, full_height), (width, height) = size(pyramid[0]), size(level)
    same_pixels = (
        level.dtype == pyramid[0].dtype and level.size * full_width * full_height == pyramid[0].size * width * height
    )
    same_shape = abs(width * full_height - height * full_width) <= 2 * math.hypot(full_width, full_height)
    return same_pixels and same_shape and width < full_width and size(level) not in map(size, pyramid)
