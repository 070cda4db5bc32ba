"""What a decoder is given and returns, and the steps that several share.

A decoder works in two steps, so that a network with a fixed window needs nothing special: it lists the candidates
of each window, and then makes nuclei of the candidates of all windows together.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.detector import Nuclei
from qpcell.detectors.onnx.card import Card, DecoderName
from qpcell.objects.geometry import Geometries

Floats = NDArray[np.floating]

_ELLIPSE_VERTICES = 24
_OVERSHOOT = 0.5
"""Scores that were fitted by least squares stray outside 0..1, but not as far as logits do."""


class MisfitError(Exception):
    """The outputs are not what the decoder expects. With no message, it is their shapes."""


@dataclass(frozen=True, eq=False)
class Outputs:
    """A network's answer to one image."""

    arrays: Mapping[str, Floats]
    height: int
    width: int
    channels_last: bool
    """Of the input. It decides between readings of an output whose shape allows both."""

    def maps(self) -> tuple[list[Floats], int]:
        """Return each output as [plane, row, column], and the side of the maps' cells in pixels."""
        if not all(array.ndim in (3, 4) and len(array) == 1 and array.size for array in self.arrays.values()):
            raise MisfitError
        for last in (self.channels_last, not self.channels_last):
            maps = [a if a.ndim == 3 else np.moveaxis(a[0], -1 if last else 0, 0) for a in self.arrays.values()]
            cell_px = self.height // maps[0].shape[1]
            if all((m.shape[1] * cell_px, m.shape[2] * cell_px) == (self.height, self.width) for m in maps):
                return maps, cell_px
        raise MisfitError


@dataclass(frozen=True, eq=False)
class Candidates:
    """One row for each place where a network suggests a nucleus. A row that is given twice changes nothing."""

    xy: NDArray[np.float64]
    confidence: Floats
    sizes_px: Floats
    """Whatever the decoder needs to draw it, such as rays; perhaps no columns."""
    class_scores: Floats
    """One column for each of the card's classes."""

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.integer]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def moved(self, shift_px: Sequence[int]) -> Self:
        return replace(self, xy=self.xy + np.array(shift_px, float))

    def outlined(self, outlines: Geometries) -> Nuclei:
        class_codes = self.class_scores.argmax(axis=1) if self.class_scores.shape[1] else None
        return Nuclei(outlines, self.xy, self.confidence, class_codes)


@dataclass(frozen=True)
class Decoder:
    expects: str
    """The shapes of the outputs, for the message about a model that does not fit."""
    candidates: Callable[[Outputs, Card], Candidates]
    """Raises `MisfitError`."""
    nuclei: Callable[[Candidates, Card], Nuclei]
    defaults: Mapping[str, object] = field(default_factory=dict)
    """What is usual for such networks, for the fields that a side file leaves out."""

    @staticmethod
    def named(name: DecoderName) -> "Decoder":
        return import_module(f"{__package__}.{name}").DECODER


def probabilities(scores: Floats, card: Card) -> Floats:
    """Return scores from 0 to 1. Logits that were not declared are refused, since any threshold would be wrong."""
    if card.logits:
        return 0.5 + 0.5 * np.tanh(scores / 2)
    low, high = scores.min(), scores.max()
    if not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
        raise MisfitError(f'gives scores from {low:.3g} to {high:.3g}, not 0 to 1. For logits, set "logits": true')
    return scores.clip(0, 1)


def fans(centres_px: Floats, rays_px: Floats) -> NDArray[np.float64]:
    """Return [polygon, vertex, xy]. The first ray points right, and the next ones turn towards the bottom."""
    angles = np.arange(rays_px.shape[1]) * (2 * np.pi / rays_px.shape[1])
    return np.stack([centres_px[:, :1] + rays_px * np.cos(angles), centres_px[:, 1:] + rays_px * np.sin(angles)], -1)


def ellipses(centres_px: Floats, sizes_px: Floats) -> Geometries:
    """Return upright ellipses with these widths and heights."""
    circle = fans(np.zeros((1, 2)), np.full((1, _ELLIPSE_VERTICES), 0.5))
    return Geometries.from_vertices(centres_px[:, None] + sizes_px[:, None] * circle)
