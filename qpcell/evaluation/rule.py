"""When a prediction counts as a hit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from scipy.spatial import KDTree

from qpcell.errors import InputError, UsageError
from qpcell.evaluation.marks import Marks
from qpcell.evaluation.matching import Matching, match_inside, match_points
from qpcell.slides.calibration import given_pixel_size
from qpcell.slides.slide import Slide

Method = Literal["iou", "optimal", "optimal-box", "greedy", "greedy-box", "inside"]

DEFAULT_DISTANCE_UM = 5.0
_LARGEST_DEFAULT_PX = 30.0


@dataclass(frozen=True)
class Limit:
    """How far apart two marks of one nucleus may be, and the unit that distances are reported in."""

    px: float
    pixel_size_um: float | None

    @property
    def unit(self) -> str:
        return "µm" if self.pixel_size_um else "px"

    @property
    def units_per_px(self) -> float:
        return self.pixel_size_um or 1.0

    @property
    def in_units(self) -> float:
        return round(self.px * self.units_per_px, 9)


@dataclass(frozen=True)
class Rule:
    """With no `matching`, two sets of outlines match by IoU, unless a distance is given, and all else optimally."""

    matching: Method | None = None
    min_iou: float = 0.5
    max_distance_um: float | None = None
    max_distance_px: float | None = None
    pixel_size_um: float | None = None

    def __post_init__(self) -> None:
        if self.matching not in (None, *get_args(Method)):
            raise UsageError(f'There is no matching "{self.matching}". Choose from: {", ".join(get_args(Method))}.')
        if not 0 < self.min_iou <= 1:
            raise UsageError(f"--min-iou must be above 0 and at most 1, not {self.min_iou}.")
        if len(self._distances) > 1:
            raise UsageError("Give --max-distance or --max-distance-px, not both.")
        if not all(0 < distance < math.inf for distance in self._distances):
            raise UsageError(f"The largest distance must be above 0, not {self._distances[0]}.")
        if self._distances and self.matching == "iou":
            raise UsageError("Matching by IoU has no use for a distance. Leave out one or the other.")
        if self.pixel_size_um is not None:
            given_pixel_size(self.pixel_size_um)

    @property
    def _distances(self) -> list[float]:
        return [each for each in (self.max_distance_um, self.max_distance_px) if each is not None]

    def on(self, slide: Slide | None) -> Rule:
        return replace(self, pixel_size_um=self.pixel_size_um or (slide.pixel_size_um if slide else None))

    def method_for(self, predicted: Marks, truth: Marks) -> Method:
        outlined = predicted.are_outlines and truth.are_outlines
        if self.matching == "iou" and not outlined:
            raise InputError(
                "Matching by IoU needs outlines on both sides, but there are points. Use --matching optimal."
            )
        return self.matching or ("iou" if outlined and not self._distances else "optimal")

    def limit_for(self, references: Sequence[Marks], others: Sequence[Marks] = ()) -> Limit:
        """With no distance and no pixel size, the limit is half the usual spacing of the `references`' marks."""
        sizes = (self.pixel_size_um, *(marks.pixel_size_um for marks in (*others, *references)))
        pixel_size_um = next(filter(None, sizes), None)
        if self.max_distance_px:
            return Limit(self.max_distance_px, pixel_size_um)
        if pixel_size_um:
            return Limit((self.max_distance_um or DEFAULT_DISTANCE_UM) / pixel_size_um, pixel_size_um)
        if self.max_distance_um:
            raise UsageError(
                "--max-distance is in µm, and no pixel size is known. Add --pixel-size, or use --max-distance-px."
            )
        spacings = np.concatenate([_spacings(marks) for marks in references])
        half = float(np.median(spacings)) / 2 if len(spacings) else math.inf
        return Limit(max(1, round(min(half, _LARGEST_DEFAULT_PX), 1)), None)


def match_by_distance(predicted: Marks, truth: Marks, method: Method, limit: Limit) -> Matching:
    if method != "inside":
        ours, theirs = (side.box_centres() if method.endswith("box") else side.xy for side in (predicted, truth))
        return match_points(ours, theirs, limit.px, greedy=method.startswith("greedy"))
    if predicted.are_outlines:
        return match_inside(predicted.shapes, predicted.xy, truth.xy)
    if truth.are_outlines:
        return match_inside(truth.shapes, truth.xy, predicted.xy).swapped()
    raise InputError("--matching inside needs outlines on one side, but both have points. Use --matching optimal.")


def _spacings(marks: Marks) -> np.ndarray:
    """The distance to the nearest other mark, for a sample of the marks. A double click is not a neighbour."""
    sample = marks.xy[:: len(marks) // 20_000 + 1]
    distances = KDTree(marks.xy, balanced_tree=False).query(sample, k=[2])[0].ravel()
    return distances[distances > 1]
