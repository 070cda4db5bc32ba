"""The model of a DNA histogram: for each stemline, two peaks with a plateau between them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qpcell.assays.ploidy.photometry import Floats

PHASES = ("G0/G1", "S", "G2/M")

_BIN = 0.004  # of the natural logarithm of the signal
_PEAK_WIDTHS = (0.015, 0.03, 0.06)
_PEAK_SIGNIFICANCE = 3.0
_G2_RATIOS = (1.75, 2.2)
# A peak this far below the tallest, or this much wider, is a heap of fragments.
_FRAGMENT_RATIO, _FRAGMENT_WIDTH = 0.3, 2.5
# A larger share at twice a stemline's content is a stemline of its own, not G2/M.
_MOST_G2_SHARE = 0.20
_LEAST_STEMLINE_SHARE = 0.04
_MOST_STEMLINES = 4


@dataclass(frozen=True)
class Cycle:
    """A stemline. `signal` is that of its G0/G1 peak, and `shares` are of all nuclei, by phase."""

    signal: float
    cv: float
    g2_ratio: float
    shares: tuple[float, ...]

    def below(self, signal: Floats) -> Floats:
        """Return (phase, value): the share of all nuclei that is in that phase and has less signal."""
        from scipy.special import ndtr

        g1, g2 = self.signal, self.signal * self.g2_ratio
        z1, z2 = (signal / g1 - 1) / self.cv, (signal / g2 - 1) / self.cv

        def ramp(z: Floats, peak: float) -> Floats:
            return peak * self.cv * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))

        return np.array(self.shares)[:, None] * [ndtr(z1), (ramp(z1, g1) - ramp(z2, g2)) / (g2 - g1), ndtr(z2)]


@dataclass(frozen=True)
class Histogram:
    cycles: tuple[Cycle, ...]
    """From the least DNA to the most. Debris and stray nuclei make up what their shares lack of 1."""

    @classmethod
    def fitted(cls, signal: Floats) -> Self:
        """Fit by maximum likelihood. Every stemline is a visible peak: the model never splits one."""
        if not len(signal):
            return cls(())
        logs = np.log(signal)
        counts, edges = np.histogram(logs, np.arange(logs.min() - 0.3, logs.max() + 0.3, _BIN))
        peaks = _peaks(counts, edges)
        if not peaks:
            return cls(())
        near = [logs[np.abs(logs - np.log(peak)) < 0.15] for peak in peaks]
        tallest = int(np.argmax([len(each) for each in near]))
        least_g2 = min(_G2_RATIOS[0], 2 * (1 - 2.5 * near[tallest].std()))  # the top of a wide peak is ill-defined
        middle = {peak: np.exp(np.median(each)) for peak, each in zip(peaks, near, strict=True)}
        peaks = [peak for peak in peaks if peak > _FRAGMENT_RATIO * peaks[tallest]]
        doubles = [min(peaks, key=lambda other: abs(other / peak - 2)) for peak in peaks]
        pairs = zip(peaks, doubles, strict=True)
        g2_of = {a: b for a, b in pairs if least_g2 <= middle[b] / middle[a] <= _G2_RATIOS[1]}
        promoted: set[float] = set()
        dropped: set[float] = set()
        while stems := _stemlines([peak for peak in peaks if peak not in dropped], g2_of, promoted):
            cycles = _fit(counts, np.exp(edges), stems, g2_of)
            modelled = sum(sum(cycle.shares) for cycle in cycles)
            weakest = int(np.argmin([cycle.shares[0] for cycle in cycles]))
            all_stand = cycles[weakest].shares[0] >= _LEAST_STEMLINE_SHARE and len(stems) <= _MOST_STEMLINES
            # A G2/M peak is a stemline if it is too large, or if it divides: it has a sizeable G2/M peak of its own.
            own = {
                g2_of[stem]
                for stem, cycle in zip(stems, cycles, strict=True)
                if stem in g2_of
                and (cycle.shares[2] > _MOST_G2_SHARE * modelled or (all_stand and g2_of.get(g2_of[stem]) in stems))
            }
            if own - promoted - dropped:
                promoted |= own
            elif cycles[0].cv > _FRAGMENT_WIDTH * max(cls(tuple(cycles)).main.cv, 0.03):
                dropped.add(stems[0])
            elif not all_stand:
                dropped.add(stems[weakest])
            else:
                return cls(tuple(cycles))
        return cls(())

    @property
    def main(self) -> Cycle:
        return max(self.cycles, key=lambda cycle: sum(cycle.shares))

    def phases(self, signal: Floats) -> NDArray[np.int64]:
        """Return the likeliest phase of each nucleus, or -1 where it lies outside every cycle."""
        if not self.cycles:
            return np.full(len(signal), -1)
        density = sum(cycle.below(signal * 1.001) - cycle.below(signal) for cycle in self.cycles)
        within = [
            (signal > c.signal * (1 - 3.5 * c.cv)) & (signal < c.signal * c.g2_ratio * (1 + 3.5 * c.cv))
            for c in self.cycles
        ]
        return np.where(np.any(within, axis=0), np.argmax(density, axis=0), -1)


def _stemlines(peaks: list[float], g2_of: dict[float, float], promoted: set[float]) -> list[float]:
    """Return the peaks that are not the G2/M of a lower stemline, or are `promoted` in spite of that."""
    stems: list[float] = []
    for peak in peaks:
        if peak in promoted or peak not in map(g2_of.get, stems):
            stems.append(peak)
    return stems


def _peaks(counts: NDArray[np.int64], edges: Floats) -> list[float]:
    """Return the signals at which the histogram stands out from its valleys by more than chance, in rising order."""
    from scipy.signal import find_peaks

    found: list[float] = []
    for width in _PEAK_WIDTHS:
        kernel = np.exp(-0.5 * (np.arange(-0.25, 0.25 + _BIN / 2, _BIN) / width) ** 2)
        smooth, variance = (np.convolve(counts, each, "same") for each in (kernel, kernel**2))
        tops, facts = find_peaks(smooth, prominence=0)
        valleys = np.where(
            smooth[facts["left_bases"]] > smooth[facts["right_bases"]], facts["left_bases"], facts["right_bases"]
        )
        chance = _PEAK_SIGNIFICANCE * np.sqrt(variance[tops] + variance[valleys])
        for place in edges[tops[facts["prominences"] > np.maximum(chance, 0.1 * smooth[tops])]] + _BIN / 2:
            found += [place] if all(abs(place - other) > max(2 * width, 0.06) for other in found) else []
    return np.exp(sorted(found)).tolist()


def _fit(counts: NDArray[np.int64], edges: Floats, stems: list[float], g2_of: dict[float, float]) -> list[Cycle]:
    from scipy.optimize import minimize

    # Whatever fits no cycle: fragments, which thin out towards the first peak, and strays anywhere.
    fragments = -np.diff(np.exp(-edges / (stems[0] / 4)))
    rest = np.stack([fragments / fragments.sum(), np.full(len(counts), 1 / len(counts))])
    # Where a stemline lies on another's G2/M peak, the two cannot be told apart, and it takes them all.
    allowed = np.array([*(on for stem in stems for on in (True, True, g2_of.get(stem) not in stems)), True, True])
    filled = counts > 0

    def solved(shapes: Floats) -> tuple[float, Floats]:
        cycles = [
            Cycle(stem * a, b, c, (1, 1, 1)) for stem, (a, b, c) in zip(stems, shapes.reshape(-1, 3), strict=True)
        ]
        parts = np.vstack([*(np.diff(cycle.below(edges)).clip(0) for cycle in cycles), rest])[:, filled]
        shares = allowed / allowed.sum()
        for _ in range(60):
            shares = shares * (parts @ (counts[filled] / (shares @ parts + 1e-300))) / counts.sum()
        return -float(counts[filled] @ np.log(shares @ parts + 1e-300)) / counts.sum(), shares

    ratios = [g2_of.get(stem, 2 * stem) / stem for stem in stems]
    start = np.array([(1, 0.04, ratio) for ratio in ratios]).ravel()
    bounds = [each for ratio in ratios for each in [(0.92, 1.08), (0.004, 0.2), (0.96 * ratio, 1.04 * ratio)]]
    shapes = minimize(lambda each: solved(each)[0], start, method="SLSQP", bounds=bounds, options={"ftol": 1e-7}).x
    shares = solved(shapes)[1][:-2].reshape(-1, 3).tolist()
    return [
        Cycle(stem * a, b, c, tuple(each))
        for stem, (a, b, c), each in zip(stems, shapes.reshape(-1, 3).tolist(), shares, strict=True)
    ]
