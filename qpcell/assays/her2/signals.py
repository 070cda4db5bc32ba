"""Finding one probe's signals in one nucleus: single dots, touching dots and clusters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.assays.her2.colour import Plane

X, Y, RADIUS, COPIES, HEIGHT, ALONE = range(6)
"""The columns of an array of signals. The radius is that at half height; ALONE marks a round dot that touches none."""

Mask = NDArray[np.bool_]

_USUAL_SIGMA_UM = 0.2
_WIDEST_CLUSTER_UM = 4.0
_HALF_HEIGHT = math.sqrt(2 * math.log(2))
_SMOOTHING = 0.5
_LEAST_IN_NOISE = 5.0
_PLAIN_IN_NOISE = 18.0
_LEAST_OF_TYPICAL = (0.14, 0.27)
"""The faintest signal, as a share of the typical one, on a clean ground and on a grainy one."""
_CLUSTER_COPIES = 3.5
_MOST_COPIES_PER_AREA = 3.0
_ROUND = 1.3
_FEWEST_DOTS = 8


@dataclass(frozen=True)
class Dot:
    """What one copy of a probe looks like on this slide."""

    pixel_size_um: float
    cluster_dots: float
    """A cluster covers at least as much as this many dots."""
    radius_px: float
    height: float = 0.0
    """0 if too few were seen to tell."""
    mass: float = math.inf
    """The summed amount of a dot that is in focus."""
    noise: float = 0.0

    @classmethod
    def fitted_to(cls, nuclei: Sequence[tuple[Plane, Mask]], pixel_size_um: float, cluster_dots: float) -> Self:
        """Learn from the dots that stand alone. The second round looks at the size that the first one found."""
        dot = cls(pixel_size_um, cluster_dots, _HALF_HEIGHT * max(_USUAL_SIGMA_UM / pixel_size_um, 1.2))
        for _ in range(2 if nuclei else 0):
            spreads = [np.median(np.abs(dot._filtered(amount)[1][inside])) / 0.6745 for amount, inside in nuclei]
            dot = replace(dot, noise=float(np.quantile(spreads, 0.3)))
            found = np.vstack([dot.find(*each) for each in nuclei])
            found = found[found[:, ALONE] > 0]
            if len(found) < _FEWEST_DOTS:
                break
            # Specks may outnumber the signals, but they do not outweigh them.
            typical = np.quantile(found[:, HEIGHT], 0.5, weights=found[:, HEIGHT], method="inverted_cdf")
            radii, heights = found[found[:, HEIGHT] > 0.4 * typical][:, [RADIUS, HEIGHT]].T
            mass = np.quantile(heights * radii**2, 0.7) * math.pi / math.log(2)
            dot = replace(dot, radius_px=max(float(np.median(radii)), 1), height=float(np.median(heights)), mass=mass)
        return dot

    def find(self, amount: Plane, inside: Mask) -> NDArray[np.float64]:
        """Return the signals whose centre is inside."""
        smooth, sharp = self._filtered(amount)
        side = round(_WIDEST_CLUSTER_UM / self.pixel_size_um) | 1
        ground = cv2.morphologyEx(smooth, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))
        excess = smooth - np.maximum(ground, 0)
        faintest = np.clip(_PLAIN_IN_NOISE * self.noise, *np.multiply(_LEAST_OF_TYPICAL, self.height))
        level = max(faintest, 1.5 * _LEAST_IN_NOISE * self.noise, 1e-12)
        reach = 2 * max(1, round(0.6 * self.radius_px)) + 1
        is_peak = (sharp >= cv2.dilate(sharp, np.ones((reach, reach), np.uint8))) & (excess > level)
        is_peak &= sharp > max(_LEAST_IN_NOISE * self.noise, 0.4 * level)
        _, labels, boxes, _ = cv2.connectedComponentsWithStats((excess > level).view(np.uint8))
        found = [np.empty((0, 6))]
        for label in np.unique(labels[is_peak & inside]):
            x, y, width, height, _ = boxes[label]
            window = np.s_[y : y + height, x : x + width]
            own = labels[window] == label
            found.append(self._split(excess[window] * own, is_peak[window] & own) + np.array([x, y, 0, 0, 0, 0]))
        signals = np.vstack(found)
        return signals[inside[signals[:, Y].astype(int), signals[:, X].astype(int)]]

    def _split(self, blob: np.ndarray, is_peak: Mask) -> NDArray[np.float64]:
        """A blob is one dot of any size if it is round, a cluster if it holds more than its peaks, else its peaks."""
        top = float(blob.max())
        core = np.argwhere(blob > top / 2)[:, ::-1] + 0.5
        area, centre = len(core), core.mean(axis=0)
        across, along = np.linalg.eigvalsh((core - centre).T @ (core - centre) / area) + 0.25
        is_round = along <= _ROUND**2 * across

        peaks = np.argwhere(is_peak)[np.argsort(-blob[is_peak], kind="stable"), ::-1] + 0.5
        # Peaks that are nearer than dots can be told apart are grain, or the flat top of one dot.
        apart = np.linalg.norm(peaks[:, None] - peaks, axis=2)
        peaks = peaks[~np.tril(apart < max(1.5, 1.4 * self.radius_px), -1).any(axis=1)]
        # Haze is wide and a dot in sharp focus is strong, but only a cluster is both.
        strong = np.count_nonzero(blob > max(self.height, 0.4 * top)) / (math.pi * self.radius_px**2)
        wide = strong >= self.cluster_dots * (1.5 if is_round and len(peaks) == 1 else 1)
        copies = min(blob[blob > self.height / 2].sum() / self.mass / 0.72, _MOST_COPIES_PER_AREA * strong)
        if wide and copies >= max(_CLUSTER_COPIES, 1.25 * len(peaks)):
            return np.array([[*centre, math.sqrt(np.count_nonzero(blob) / math.pi), round(copies), top, 0]])
        on_top = np.hypot(*(peaks - centre).T) < math.sqrt(area / math.pi)
        if len(peaks) == 1 or (is_round and on_top.all() and len(peaks) != 3):
            return np.array([[*centre, math.sqrt(area / math.pi), 1, top, is_round]])
        heights = blob[peaks[:, 1].astype(int), peaks[:, 0].astype(int)]
        return np.column_stack([peaks, np.outer(np.ones(len(peaks)), [self.radius_px, 1]), heights, 0 * heights])

    def _filtered(self, amount: Plane) -> tuple[np.ndarray, np.ndarray]:
        """Return the amount without its noise, and without its surroundings too, which parts dots that touch."""
        sigma_px = self.radius_px / _HALF_HEIGHT
        smooth = cv2.GaussianBlur(amount, (0, 0), _SMOOTHING * sigma_px)
        return smooth, smooth - cv2.GaussianBlur(smooth, (0, 0), 1.2 * sigma_px)
