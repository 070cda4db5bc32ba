"""Pale negative nuclei are easily missed, which would bias a percentage upwards."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.detector import Detector, Image, Nuclei
from qpcell.stains.deconvolution import Stains

_USUAL_COUNTERSTAIN_OD, _MOST_GAIN = 0.5, 3.0
_USUAL_GLASS = 245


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
