"""Names and pixel sizes, which each dialect of TIFF keeps in a place of its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import unescape
from typing import Any

import tifffile

from qpcell.slides import ome
from qpcell.slides.calibration import BELIEVABLE_UM, PixelSize, believable_range, pixel_size, to_um
from qpcell.slides.readers.tiff.layout import size

_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "µm"}


@dataclass(frozen=True)
class Tags:
    format: str
    pixel_size_um: PixelSize | None
    believable_um: tuple[float, float] = BELIEVABLE_UM
    channel_names: Sequence[str | None] = ()
    channel_colours: Sequence[str | None] = ()
    offset_from_centre_nm: tuple[float, float] | None = None


def series_name(tiff: tifffile.TiffFile, series: Any) -> str:
    page, first = series.keyframe, tiff.pages.first
    if series.kind in ("generic", "shaped") and not series.name:
        if named := re.search(r"^(label|macro)\b", page.description, re.IGNORECASE | re.MULTILINE):
            return named[1].lower()
        if page.index and not page.is_tiled and (first.is_svs or page.is_reduced or page.size * 8 < first.size * 3):
            return "thumbnail"
    # Some programs name an image by the full path of its source.
    return re.split(r"[/\\]", series.name)[-1]


def read_tags(tiff: tifffile.TiffFile, series: Any, index: int) -> Tags:
    page, first = series.keyframe, tiff.pages.first
    resolution = _resolution(page, _RESOLUTION_UNITS.get(page.resolutionunit))
    if images := ome.parse_images(tiff.ome_metadata):
        # tifffile leaves out the images that it cannot make sense of, and so may count differently.
        alike = [image for image in images if (image.width, image.height) == size(series)]
        image = images[index] if len(images) == len(tiff.series) and series.kind == "ome" else (alike or images)[0]
        physical = (image.pixel_size_um, believable_range(image.unit)) if image.pixel_size_um else resolution
        return Tags("OME-TIFF", *physical, image.channel_names, image.channel_colours)
    if first.is_svs:
        mpp = re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", first.description) if page.index == 0 else None
        return Tags("Aperio SVS", *((pixel_size(to_um(mpp[1], "µm"), None), BELIEVABLE_UM) if mpp else resolution))
    if first.is_ndpi:
        offset = page.tags.valueof(65422), page.tags.valueof(65423)
        signed = None if None in offset else (_signed(offset[0]), _signed(offset[1]))
        return Tags("Hamamatsu NDPI", *resolution, offset_from_centre_nm=signed)
    if first.is_qpi:
        return Tags("Akoya QPTIFF", *resolution, [_qptiff_channel(each.description) for each in series.pages])
    if imagej := tiff.imagej_metadata:
        if to_um(1, imagej.get("unit")):
            resolution = _resolution(page, imagej["unit"])
        labels = imagej.get("Labels", [])
        # Bio-Formats labels planes "c:1/3 - title", which names no channel.
        names = [None if re.match(r"[czt]:\d+/", label) else label.partition("\n")[0] for label in labels]
        return Tags(
            "ImageJ TIFF", *resolution, names[: imagej.get("channels", len(names))] if isinstance(labels, list) else ()
        )
    return Tags("TIFF", *resolution)


def _resolution(page: Any, unit: str | None) -> tuple[PixelSize | None, tuple[float, float]]:
    sides_um = []
    for tag in "XResolution", "YResolution":
        value = page.tags.valueof(tag, 0)
        pixels, length = value[:2] if isinstance(value, tuple) else (value, 1)
        sides_um.append(to_um(length / pixels, unit) if pixels else None)
    return pixel_size(*sides_um), believable_range(unit)


def _qptiff_channel(xml: str) -> str | None:
    """The marker if there is one, otherwise the dye. The XML declares an encoding that it is not in."""
    found = re.search(r"<Biomarker>(?:\s*<Name>)?([^<]*\w[^<]*)<", xml) or re.search(r"<Name>([^<]+)</Name>", xml)
    return unescape(found[1]) if found else None


def _signed(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31
