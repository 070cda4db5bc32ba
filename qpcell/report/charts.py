"""Charts as data. `templates/parts.html` draws them as inline SVG, which prints sharply and keeps names as text."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's colours, which colour-blind readers can tell apart."""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    @classmethod
    def around(cls, title: str, *values: ArrayLike) -> Self:
        """Make an axis that holds every finite value, and ends on round numbers."""
        every = np.concatenate([np.ravel(each) for each in values]).astype(np.float64)
        every = every[np.isfinite(every)]
        low, high = (float(every.min()), float(every.max())) if len(every) else (0, 1)
        if math.isclose(low, high, abs_tol=1e-9):
            low, high = low - max(1, abs(low) / 10), high + max(1, abs(high) / 10)
        power = 10.0 ** math.floor(math.log10((high - low) / 6))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 6.000001 >= high - low)
        ticks = np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1) * step
        return cls(title, ticks[0], ticks[-1], [(tick, f"{tick:,.9g}") for tick in ticks.tolist()])

    @classmethod
    def of_names(cls, names: Sequence[str]) -> Self:
        """Make an axis with name i at position i, the first on top."""
        return cls("", len(names) - 0.4, -0.6, list(enumerate(names)))

    def share(self, values: ArrayLike) -> np.ndarray:
        return (np.asarray(values, np.float64) - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Layer:
    kind: str
    """The style in `frame.css`: dots, line, guide or bars."""
    points: str
    color: str
    label: str
    size: float = 0


@dataclass
class Chart:
    """Axes with layers on them. Sizes are those of the plotting area, in CSS pixels. Points with a NaN are skipped."""

    caption: str
    x: Axis
    y: Axis
    width: int = 340
    height: int = 240
    layers: list[Layer] = field(default_factory=list)

    @property
    def left_margin(self) -> int:
        return 7 * max(len(text) for _, text in self.y.ticks) + (32 if self.y.title else 12)

    def dots(self, x: ArrayLike, y: ArrayLike, *, color: str = PALETTE[0], label: str = "", size: float = 6) -> Self:
        """Draw see-through dots, so that a pile of them shows darker."""
        self.layers.append(Layer("dots", " ".join(self._places(x, y)), color, label, size))
        return self

    def line(self, x: ArrayLike, y: ArrayLike, *, color: str = PALETTE[0], label: str = "") -> Self:
        self.layers.append(Layer("line", " ".join(self._places(x, y)), color, label))
        return self

    def guide(self, x: ArrayLike, y: ArrayLike, *, color: str = "#555", label: str = "") -> Self:
        """Draw a dashed line, such as a cut-off: `guide(0.2, [chart.y.low, chart.y.high])`."""
        self.layers.append(Layer("guide", " ".join(self._places(x, y)), color, label))
        return self

    def histogram(self, counts: ArrayLike, edges: ArrayLike, *, color: str = PALETTE[0], label: str = "") -> Self:
        """Draw what `numpy.histogram` returns."""
        steps = self._places(np.repeat(edges, 2), np.pad(np.repeat(counts, 2), 1))
        self.layers.append(Layer("bars", " ".join(steps), color, label))
        return self

    def _places(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        across, down = np.broadcast_arrays(self.x.share(x) * self.width, (1 - self.y.share(y)) * self.height)
        places = np.column_stack([across.ravel(), down.ravel()])
        return [f"{left:.1f},{top:.1f}" for left, top in places[np.isfinite(places).all(axis=1)].tolist()]
