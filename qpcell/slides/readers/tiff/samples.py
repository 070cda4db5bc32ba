"""What the samples of a TIFF page mean."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from qpcell.errors import InputError
from qpcell.slides.colours import cmyk_to_rgb, looks_like_alpha, without_alpha
from qpcell.slides.readers.tiff.pixels import PagePixels


class Meaning(NamedTuple):
    convert: Callable[[np.ndarray], np.ndarray] | None
    channels: int
    is_rgb: bool


def interpret_samples(tiff: tifffile.TiffFile, series: Any, pixels: PagePixels) -> Meaning:
    page = series.keyframe
    samples, photometric = page.samplesperpixel, page.photometric
    if photometric == PHOTOMETRIC.SEPARATED and samples >= 4:
        return Meaning(cmyk_to_rgb, 3, True)
    # Scientific programs use a palette only to show intensities or labels; picture editors store colours in it.
    from_editor = not (tiff.is_ome or tiff.is_imagej or tiff.is_shaped)
    if photometric == PHOTOMETRIC.PALETTE and from_editor and page.colormap is not None:
        palette = np.ascontiguousarray(page.colormap.T >> (8 if page.colormap.max() > 255 else 0), np.uint8)
        if len(series) == 1 and not _is_ramp(palette):
            return Meaning(lambda indices: palette[indices[..., 0].astype(np.intp)], 3, True)
    # In ImageJ, "white is zero" is only a way of showing the values.
    if photometric == PHOTOMETRIC.MINISWHITE and not tiff.is_imagej and pixels.dtype.kind in "bu":
        white = pixels.dtype.type(2**page.bitspersample - 1)
        return Meaning(lambda values: values ^ white, samples, False)
    if photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB, PHOTOMETRIC.CFA):
        raise InputError(f"its colours are stored as {photometric.name}. Save it as RGB")
    is_colour = photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    if samples == (4 if is_colour else 2) and _has_alpha(page, pixels, is_colour):
        return Meaning(without_alpha, samples - 1, is_colour)
    return Meaning(None, samples, is_colour and samples == 3)


def _is_ramp(palette: np.ndarray) -> bool:
    """A look-up table that tints intensities changes smoothly; the palette of a colour picture jumps about."""
    return bool(np.abs(np.diff(palette.astype(int), axis=0)).sum(axis=0).max() <= 3 * 255)


def _has_alpha(page: Any, pixels: PagePixels, is_colour: bool) -> bool:
    declared = bool(page.extrasamples) and page.extrasamples[0] != EXTRASAMPLE.UNSPECIFIED
    # tifffile and OME writers tag any four channels as RGBA, so there the pixels must decide.
    if not is_colour or (declared and not (page.parent.is_shaped or page.parent.is_ome)):
        return declared
    columns, rows = pixels.grid
    tiles = (pixels.read_all_samples(int(columns * part), int(rows * part)) for part in (0, 0.25, 0.5))
    return any(tile is not None and looks_like_alpha(tile[: page.imagelength, : page.imagewidth, 3]) for tile in tiles)
