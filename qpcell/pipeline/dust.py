"""Dust on the glass, which costs time to search and passes for nuclei."""

from dataclasses import replace

import cv2
import numpy as np

from qpcell.pipeline.appearance import Appearance
from qpcell.pipeline.overview import TissueMask

_LARGEST_SPECK_UM2 = 10_000
_NEAR_TISSUE_UM = 50
# A stain absorbs one colour about twice as much as another, and by more than compression's errors.
_LEAST_COLOUR_RATIO, _LEAST_COLOUR = 1.4, 0.06


def without_dust(tissue: TissueMask, appearance: Appearance, pixel_size_um: float) -> TissueMask:
    """Take out of a brightfield slide's tissue the specks that are small, grey and far from anything that is not."""
    pixels, step_um = appearance.overview.pixels, pixel_size_um * tissue.downsample
    if appearance.is_fluorescence or tissue.mask.mean() > 0.5 or np.array_equal(pixels[..., 0], pixels[..., -1]):
        return tissue
    count, image, stats, _ = cv2.connectedComponentsWithStats(tissue.mask.view(np.uint8))
    labels = np.asarray(image, np.int32)
    specks = stats[:, cv2.CC_STAT_AREA] * step_um**2 < _LARGEST_SPECK_UM2
    specks[0] = False
    if not specks.any():
        return tissue
    inside = specks[labels]
    rgb = appearance.image(pixels[inside][None])[0].astype(np.float32)
    absorbed = (1 - rgb / np.median(rgb, axis=0).clip(1)).clip(0)
    most, least = absorbed.max(axis=1), absorbed.min(axis=1)
    stained = (most > _LEAST_COLOUR_RATIO * least) & (most - least > _LEAST_COLOUR)
    dust = specks & (np.bincount(labels[inside], stained, count) == 0)
    side = 2 * round(_NEAR_TISSUE_UM / step_um) + 1
    near = cv2.dilate((tissue.mask & ~dust[labels]).view(np.uint8), np.ones((side, side), np.uint8)) > 0
    dust[labels[near & inside]] = False
    return replace(tissue, mask=tissue.mask & ~dust[labels])
