"""Heat maps with a peak on each nucleus, merged as in the Ki-67 study. Each nucleus is drawn as a small disc."""

from dataclasses import replace

import cv2
import numpy as np

from qpcell.detectors.detector import Nuclei
from qpcell.detectors.duplicates import near_pairs, overlap_test
from qpcell.detectors.onnx.card import Card
from qpcell.detectors.onnx.decoder import Candidates, Decoder, MisfitError, Outputs, ellipses, probabilities

_SMOOTHING = 0.1
"""The Gaussian's deviation, in least diameters."""
_NEIGHBOURS = np.ones((3, 3), np.uint8)


def _candidates(outputs: Outputs, card: Card) -> Candidates:
    maps, cell_px = outputs.maps()
    if [len(each) for each in maps] != [len(card.classes) or 1]:
        raise MisfitError
    planes = probabilities(maps[0], card)
    heat = cv2.GaussianBlur(planes.max(axis=0), (0, 0), _SMOOTHING * card.min_diameter_px / cell_px)
    # Of a flat top only the rim counts, so that a saturated map does not make a candidate of every pixel.
    is_peak = (heat == cv2.dilate(heat, _NEIGHBOURS)) & (heat > cv2.erode(heat, _NEIGHBOURS))
    rows, columns = np.nonzero(is_peak & (heat >= card.threshold))
    xy = (np.column_stack([columns, rows]) + 0.5) * cell_px
    return Candidates(xy, heat[rows, columns], np.empty((len(xy), 0)), planes[: len(card.classes), rows, columns].T)


def _nuclei(peaks: Candidates, card: Card) -> Nuclei:
    """The highest peak within the least diameter stays, at the mean position of the peaks that near."""
    first, second = near_pairs(peaks.xy, card.min_diameter_px)
    own, other = np.concatenate([first, second]), np.concatenate([second, first])
    count = np.bincount(own, minlength=len(peaks.xy)) + 1
    shift = [np.bincount(own, axis[other] - axis[own], len(axis)) / count for axis in peaks.xy.T]
    # On a binary grid, a centre is exactly the same point in every tile that sees it.
    merged = replace(peaks, xy=peaks.xy + np.rint(np.column_stack(shift) * 64) / 64)
    merged = merged[overlap_test(peaks.xy, peaks.confidence, card.min_diameter_px)]
    return merged.outlined(ellipses(merged.xy, np.full_like(merged.xy, card.min_diameter_px)))


DECODER = Decoder(
    "one map [1, 1, rows, columns], with a plane for each class if classes are named",
    _candidates,
    _nuclei,
    {"min_diameter_um": 5.0},
)
