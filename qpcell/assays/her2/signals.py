"""Finding one probe's signals in nuclei: single dots, touching dots and clusters."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.assays.her2.colour import Plane

X, Y, RADIUS, COPIES, HEIGHT, ALONE, OWNER = range(7)
"""The columns of an array of signals. The radius is that at half height, ALONE marks a dot that touches no other, and
OWNER is the number of its nucleus."""

Mask = NDArray[np.bool_]
Point = tuple[int, int]

_USUAL_SIGMA_UM = 0.2
_WIDEST_CLUSTER_UM = 4.0
_HALF_HEIGHT = math.sqrt(2 * math.log(2))
_SMOOTHING = 0.5
_LEAST_IN_NOISE = 5.0
_PLAIN_IN_NOISE = 18.0
_LEAST_OF_TYPICAL = (0.14, 0.27)
"""The faintest signal, as a share of the typical one, on a clean ground and on a grainy one."""
_CLUSTER_COPIES = 3.5
_LUMPY_CLUSTER_DOTS = 2.5
"""A blob with three peaks is no single large signal, so with either probe it need only cover this many dots."""
_MOST_COPIES_PER_AREA = 3.0
_ROUND = 1.3
_FEWEST_DOTS = 8
_AROUND = np.ones((3, 3), np.uint8)


class _Blob(NamedTuple):
    """Connected pixels that rise above the ground. Its core is the part over half of its top."""

    label: int
    left: int
    top: int
    right: int
    bottom: int
    height: float
    area: int
    strong_area: int
    """The pixels that are higher than a typical dot, and than 0.4 of the blob's own height."""
    x: float
    y: float
    radius: float
    elongation: float
    """These four are the core's, with the centre measured from the blob's corner."""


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
    """The summed amount of a typical dot."""
    noise: float = 0.0

    @classmethod
    def fitted_to(cls, nuclei: Sequence[tuple[Plane, Mask]], pixel_size_um: float, cluster_dots: float) -> Self:
        """Learn from the dots that stand alone. The second round looks at the size that the first one found."""
        dot = cls(pixel_size_um, cluster_dots, _HALF_HEIGHT * max(_USUAL_SIGMA_UM / pixel_size_um, 1.2))
        for _ in range(2 if nuclei else 0):
            spreads = [np.median(np.abs(dot._filtered(amount)[1][inside])) / 0.6745 for amount, inside in nuclei]
            dot = replace(dot, noise=float(np.quantile(spreads, 0.3)))
            found = dot.find(nuclei)
            found = found[found[:, ALONE] > 0]
            if len(found) < _FEWEST_DOTS:
                break
            # Specks may outnumber the signals, but they do not outweigh them.
            typical = np.quantile(found[:, HEIGHT], 0.5, weights=found[:, HEIGHT], method="inverted_cdf")
            radii, heights = found[found[:, HEIGHT] > 0.4 * typical][:, [RADIUS, HEIGHT]].T
            mass = np.median(heights * radii**2) * math.pi / math.log(2)
            dot = replace(dot, radius_px=max(float(np.median(radii)), 1), height=float(np.median(heights)), mass=mass)
        return dot

    def find(self, nuclei: Sequence[tuple[Plane, Mask]]) -> NDArray[np.float64]:
        """Return the signals whose centre is inside their nucleus, in the pixels of its own patch.

        The patches lie one below another on a sheet, with a blank row between them, so that each step is taken once.
        """
        tops = [0, *accumulate(len(amount) + 1 for amount, _ in nuclei)]
        shape = tops[-1], max(amount.shape[1] for amount, _ in nuclei)
        excess, is_peak, inside = np.zeros(shape, np.float32), np.zeros(shape, bool), np.zeros(shape, bool)
        faintest = float(np.clip(_PLAIN_IN_NOISE * self.noise, *np.multiply(_LEAST_OF_TYPICAL, self.height)))
        level = max(faintest, 1.5 * _LEAST_IN_NOISE * self.noise, 1e-12)
        least_sharp = max(_LEAST_IN_NOISE * self.noise, 0.4 * level)
        cluster = np.ones([round(_WIDEST_CLUSTER_UM / self.pixel_size_um) | 1] * 2, np.uint8)
        reach = np.ones([2 * max(1, round(0.6 * self.radius_px)) + 1] * 2, np.uint8)
        for top, (amount, mask) in zip(tops, nuclei, strict=False):
            place = np.s_[top : top + len(amount), : amount.shape[1]]
            smooth, sharp = self._filtered(amount)
            excess[place] = smooth - np.maximum(cv2.morphologyEx(smooth, cv2.MORPH_OPEN, cluster), 0)
            is_peak[place] = (sharp >= cv2.dilate(sharp, reach)) & (sharp > least_sharp)
            inside[place] = mask
        raised = excess > level
        _, labels = cv2.connectedComponents(raised.view(np.uint8))
        blobs = self._blobs(excess, labels, np.flatnonzero(raised))
        found = []
        for label, peaks in self._peaks(excess, labels, np.flatnonzero(is_peak & raised), inside).items():
            blob = blobs[label - 1]
            owner = bisect(tops, blob.top) - 1
            for x, y, *rest in self._split(blob, [(x - blob.left, y - blob.top) for x, y in peaks], excess, labels):
                # Whole numbers first, so that a place on the sheet cannot change how a centre is rounded.
                x, y = x + blob.left + 0.5, y + (blob.top - tops[owner]) + 0.5
                if inside[tops[owner] + int(y), int(x)]:
                    found.append((x, y, *rest, owner))
        return np.array(found).reshape(-1, OWNER + 1)

    def _peaks(self, excess: Plane, labels: np.ndarray, places: np.ndarray, inside: Mask) -> dict[int, list[Point]]:
        """Return the peaks, highest first, of each blob that has one inside its nucleus."""
        rows, columns = np.divmod(places, labels.shape[1])
        own = labels[rows, columns]
        peaks: dict[int, list[Point]] = {label: [] for label in own[inside[rows, columns]].tolist()}
        # Peaks that are nearer than dots can be told apart are grain, or the flat top of one dot.
        least_px = max(1.5, 1.4 * self.radius_px)
        order = np.lexsort((rows, columns, -excess[rows, columns]))
        for label, x, y in np.column_stack([own, columns, rows])[order].tolist():
            if label in peaks and all(math.dist((x, y), each) >= least_px for each in peaks[label]):
                peaks[label].append((x, y))
        return peaks

    def _blobs(self, excess: Plane, labels: np.ndarray, places: np.ndarray) -> list[_Blob]:
        """Measure the blobs, in the order of their labels, from the flat places of all their pixels."""
        places = places[np.argsort(labels.take(places), kind="stable")]
        blob, values, (y, x) = labels.take(places) - 1, excess.take(places), np.divmod(places, labels.shape[1])
        starts = np.flatnonzero(np.diff(blob, prepend=-1))
        left, top = (np.minimum.reduceat(each, starts) for each in (x, y))
        right, bottom, height = (np.maximum.reduceat(each, starts) for each in (x + 1, y + 1, values))
        strong_area = np.bincount(blob, values > np.maximum(self.height, 0.4 * height)[blob])

        core = values > height[blob] / 2
        x, y, within = (x - left[blob])[core], (y - top[blob])[core], blob[core]
        area = np.bincount(within)
        mx, my, xx, yy, xy = (np.bincount(within, each) / area for each in (x, y, x * x, y * y, x * y))
        xx, yy, xy = xx - mx**2, yy - my**2, xy - mx * my
        mean, difference = (xx + yy) / 2 + 0.25, np.hypot((xx - yy) / 2, xy)
        shape = mx, my, np.sqrt(area / np.pi), np.sqrt((mean + difference) / (mean - difference))
        columns = blob[starts] + 1, left, top, right, bottom, height, np.bincount(blob), strong_area, *shape
        return list(map(_Blob, *(each.tolist() for each in columns)))

    def _split(self, blob: _Blob, peaks: list[Point], excess: Plane, labels: np.ndarray) -> list[tuple[float, ...]]:
        """A blob is a cluster if it holds more than its peaks; else one dot if it is round; else its peaks.

        Points are measured from the blob's corner.
        """
        centre, is_round = (blob.x, blob.y), blob.elongation <= _ROUND
        # Haze is wide and a dot in sharp focus is strong, but only a cluster is both.
        strong = blob.strong_area / (math.pi * self.radius_px**2)
        least = self.cluster_dots * (1.5 if is_round and len(peaks) == 1 else 1)
        if strong >= (least if len(peaks) < 3 else _LUMPY_CLUSTER_DOTS):
            window = np.s_[blob.top : blob.bottom, blob.left : blob.right]
            own = excess[window] * (labels[window] == blob.label)
            near = cv2.dilate((own > 0.6 * self.height).view(np.uint8), _AROUND, iterations=round(self.radius_px / 2))
            copies = min((own * near).sum() / self.mass / 0.9, _MOST_COPIES_PER_AREA * strong)
            if copies >= max(_CLUSTER_COPIES, 1.25 * len(peaks)):
                return [(*centre, math.sqrt(blob.area / math.pi), round(copies), blob.height, False)]
        # Three dots that touch make a round blob too.
        if len(peaks) == 1 or (
            is_round and len(peaks) != 3 and all(math.dist(peak, centre) < blob.radius for peak in peaks)
        ):
            return [(*centre, blob.radius, 1, blob.height, blob.elongation < _ROUND**2)]
        return [(x, y, self.radius_px, 1, excess[blob.top + y, blob.left + x], False) for x, y in peaks]

    def _filtered(self, amount: Plane) -> tuple[np.ndarray, np.ndarray]:
        """Return the amount without its noise, and without its surroundings too, which parts dots that touch."""
        sigma_px = self.radius_px / _HALF_HEIGHT
        smooth = cv2.GaussianBlur(amount, (0, 0), _SMOOTHING * sigma_px)
        return smooth, smooth - cv2.GaussianBlur(smooth, (0, 0), 1.2 * sigma_px)
