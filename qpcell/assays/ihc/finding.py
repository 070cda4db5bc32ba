"""Two faults of detection that bias a percentage upwards: dust passes for DAB, and pale negative nuclei are missed."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.detector import Detector, Image, Nuclei
from qpcell.pipeline.survey import Survey
from qpcell.stains.deconvolution import Stains

_LARGEST_SPECK_UM2 = 10_000
_NEAR_TISSUE_UM = 50
# Haematoxylin and DAB each absorb one colour about twice as much as another, and by more than compression's errors.
_LEAST_COLOUR_RATIO, _LEAST_COLOUR = 1.4, 0.06
_USUAL_COUNTERSTAIN_OD, _MOST_GAIN = 0.5, 3.0
_USUAL_GLASS = 245


def without_dust(survey: Survey) -> Survey:
    """Take out of the tissue the specks that are small, grey and far from anything that is not."""
    tissue, pixels = survey.tissue, survey.appearance.overview.pixels
    pixel_um = survey.pixel_size_um * tissue.downsample / survey.view.downsample_x
    count, image, stats, _ = cv2.connectedComponentsWithStats(tissue.mask.view(np.uint8))
    labels = np.asarray(image, np.int32)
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


def counterstain_gain(rgb: NDArray[np.uint8], stains: Stains) -> float:
    """Return the factor that brings a pale haematoxylin to the usual strength. Takes (pixel, 3) of tissue."""
    hematoxylin, dab, *_ = (each[0] for each in stains.separate(rgb[None]).values())
    # The darkest DAB is black, and unmixes as haematoxylin.
    blue = hematoxylin[(hematoxylin > np.maximum(2 * dab, 0.05)) & (rgb[:, 2] > 60)]
    if len(blue) < 100:
        return 1.0
    return round(float(np.clip(_USUAL_COUNTERSTAIN_OD / np.quantile(blue, 0.9), 1, _MOST_GAIN)), 2)


@dataclass(frozen=True, eq=False)
class Strengthened:
    """A detector that sees every optical density multiplied by `gain`. Measurements are not affected."""

    detector: Detector
    stains: Stains
    gain: float

    def __call__(self, image: Image) -> Nuclei:
        table = _USUAL_GLASS * (np.arange(256)[:, None] / np.array(self.stains.background)) ** self.gain
        return self.detector(np.asarray(cv2.LUT(image, table.clip(0, 255).round().astype(np.uint8)[None]), np.uint8))
