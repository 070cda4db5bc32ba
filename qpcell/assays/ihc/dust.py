"""Dust on the glass. It absorbs blue as DAB does, so on a small biopsy it would pass for many positive nuclei."""

from dataclasses import replace

import cv2
import numpy as np

from qpcell.pipeline.survey import Survey

_LARGEST_SPECK_UM2 = 10_000
_NEAR_TISSUE_UM = 50
# Haematoxylin and DAB each absorb one colour about twice as much as another, and by more than compression's errors.
_LEAST_COLOUR_RATIO, _LEAST_COLOUR = 1.4, 0.06


def without_dust(survey: Survey) -> Survey:
    """Take out of the tissue the specks that are small, grey and far from anything that is not."""
    tissue, pixels = survey.tissue, survey.appearance.overview.pixels
    pixel_um = survey.pixel_size_um * tissue.downsample / survey.view.downsample_x
    count, labels, stats, _ = cv2.connectedComponentsWithStats(tissue.mask.view(np.uint8))
    specks = stats[:, cv2.CC_STAT_AREA] * pixel_um**2 < _LARGEST_SPECK_UM2
    specks[0] = False
    if not specks.any() or specks[1:].all():
        return survey
    inside = specks[labels]
    rgb = survey.appearance.image(pixels[inside][None])[0].astype(np.float32)
    absorbed = (1 - rgb / np.median(rgb, axis=0).clip(1)).clip(0)
    most, least = absorbed.max(axis=1), absorbed.min(axis=1)
    stained = (most > _LEAST_COLOUR_RATIO * least) & (most - least > _LEAST_COLOUR)
    dust = specks & (np.bincount(labels[inside], stained, count) == 0)
    side = 2 * round(_NEAR_TISSUE_UM / pixel_um) + 1
    near = cv2.dilate((tissue.mask & ~dust[labels]).view(np.uint8), np.ones((side, side), np.uint8)) > 0
    dust[labels[near & inside]] = False
    return replace(survey, tissue=replace(tissue, mask=tissue.mask & ~dust[labels]))
