"""Scores of one image, and of many."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from qpcell.evaluation.rule import Limit, Method
from qpcell.evaluation.scores import Counts, OutlineCounts, ratio
from qpcell.objects.classification import UNCLASSIFIED, ungraded

Confusion = Counter[tuple[str | None, str | None]]
"""Counts by (true class, predicted class). `None` stands for no partner."""


@dataclass(frozen=True)
class Cost:
    """Squared distances of the pairs, and the squared distance limit for each object left over."""

    pairs: float
    penalty: float
    unit: str

    @property
    def total(self) -> float:
        return self.pairs + self.penalty


@dataclass(frozen=True)
class ImageScore:
    name: str
    matching: Method
    counts: Counts
    """`OutlineCounts` where outlines were matched by IoU."""
    counts_by_iou: Mapping[float, Counts]
    confusion: Confusion
    limit: Limit
    cost: Cost | None
    outside_regions: int
    """Objects of either side that were not scored."""


@dataclass(frozen=True)
class Evaluation:
    """Scores pooled over images, so that each nucleus counts alike. One that does not apply, or is 0/0, is NaN."""

    images: tuple[ImageScore, ...]
    min_iou: float
    unpaired: tuple[str, ...] = ()
    """Images left out because only one side has them."""

    @cached_property
    def matching(self) -> Method:
        """An image with an empty side scores the same by any matching, so it has no say."""
        return max(self.images, key=lambda image: (has_both_sides(image), image.matching != "iou")).matching

    @cached_property
    def counts(self) -> Counts:
        parts = [image.counts for image in self.images]
        if all(isinstance(part, OutlineCounts) for part in parts) and self.matching == "iou":
            return sum(parts, OutlineCounts())
        return sum((Counts(part.hits, part.false_alarms, part.misses) for part in parts), Counts())

    @property
    def f1(self) -> float:
        return self.counts.f1

    @property
    def precision(self) -> float:
        return self.counts.precision

    @property
    def recall(self) -> float:
        return self.counts.recall

    @property
    def pq(self) -> float:
        return getattr(self.counts, "pq", math.nan)

    @property
    def aji(self) -> float:
        return getattr(self.counts, "aji", math.nan)

    @property
    def dice(self) -> float:
        return getattr(self.counts, "dice", math.nan)

    @property
    def f1_by_iou(self) -> dict[float, float]:
        levels = self.images[0].counts_by_iou if isinstance(self.counts, OutlineCounts) else {}
        return {iou: sum((image.counts_by_iou[iou] for image in self.images), Counts()).f1 for iou in levels}

    @property
    def cost(self) -> Cost | None:
        costs = [image.cost for image in self.images if image.cost]
        if self.matching == "iou" or len({cost.unit for cost in costs}) != 1:
            return None
        return Cost(sum(cost.pairs for cost in costs), sum(cost.penalty for cost in costs), costs[0].unit)

    @cached_property
    def confusion(self) -> Confusion:
        """Classes that differ only in letter case are one. So are the grades, if one side only says Positive."""
        sides = ({pair[side] or "" for image in self.images for pair in image.confusion} for side in (0, 1))
        renamed = ungraded if any(map(_is_only_positive, sides)) else str
        spellings: dict[str, str] = {}
        pooled = Confusion()
        for image in self.images:
            for pair, count in image.confusion.items():
                names = (name and renamed(name) for name in pair)
                truth, predicted = (name and spellings.setdefault(name.casefold(), name) for name in names)
                pooled[truth, predicted] += count
        return pooled

    @property
    def classes(self) -> dict[str, Counts]:
        """Counts in which a hit also needs the right class. Empty unless both sides have classes."""
        if not all(self.class_names(side) not in ([], [UNCLASSIFIED]) for side in (0, 1)):
            return {}
        counts = {}
        for name in sorted({*self.class_names(0), *self.class_names(1)}, key=str.casefold):
            hits = self.confusion[name, name]
            counts[name] = Counts(hits, self._total(1, name) - hits, self._total(0, name) - hits)
        return counts

    @property
    def found_by_class(self) -> dict[str, float]:
        """The share of each true class that was found, whatever class it was given."""
        return {name: 1 - self.confusion[name, None] / self._total(0, name) for name in self.class_names(0)}

    def class_names(self, side: int) -> list[str]:
        """Return the true classes (side 0) or the predicted ones (side 1)."""
        return sorted({name for pair in self.confusion if (name := pair[side])}, key=str.casefold)

    def mean_per_image(self, score: str) -> float:
        return _mean(getattr(image.counts, score, math.nan) for image in self.images)

    @property
    def mean_absolute_count_error_percent(self) -> float:
        return _mean(abs(count_error_percent(image.counts)) for image in self.images)

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        names = ["precision", "recall", "f1", *(["pq", "aji", "dice"] if self.f1_by_iou else [])]
        true_classes, predicted_classes = ([*self.class_names(side), None] for side in (0, 1))
        result = _scores(self.counts) | {
            "matching": self.matching,
            "min_iou": self.min_iou if self.matching == "iou" else None,
            "f1_by_iou": {f"{iou:g}": f1 for iou, f1 in self.f1_by_iou.items()} or None,
            "cost": self.cost and asdict(self.cost) | {"total": self.cost.total},
            "mean_per_image": {name: self.mean_per_image(name) for name in names}
            | {"absolute_count_error_percent": self.mean_absolute_count_error_percent},
            "classes": {name: _scores(counts) for name, counts in self.classes.items()},
            "found_by_class": self.found_by_class,
            "confusion": {
                "truth": true_classes,
                "predicted": predicted_classes,
                "counts": [[self.confusion[row, column] for column in predicted_classes] for row in true_classes],
            },
            "images": [self._image_dict(image) for image in self.images],
            "unpaired": self.unpaired,
        }
        return plain(result)

    def _image_dict(self, image: ImageScore) -> dict[str, Any]:
        distance = {"max_distance": image.limit.in_units, "unit": image.limit.unit} if self.matching != "iou" else {}
        return {"name": image.name} | _scores(image.counts) | distance | {"outside_regions": image.outside_regions}

    def _total(self, side: int, name: str) -> int:
        return sum(count for pair, count in self.confusion.items() if pair[side] == name)


def has_both_sides(image: ImageScore) -> bool:
    return image.counts.predicted > 0 and image.counts.truth > 0


def count_error_percent(counts: Counts) -> float:
    return 100 * ratio(counts.predicted - counts.truth, counts.truth)


def plain(value: Any) -> Any:
    """Return dataclasses and arrays as dictionaries and lists, with `None` for NaN."""
    return orjson.loads(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))


def _scores(counts: Counts) -> dict[str, Any]:
    names = ["f1", "precision", "recall", *(["pq", "aji", "dice"] if isinstance(counts, OutlineCounts) else [])]
    return {
        name: getattr(counts, name) for name in (*names, "hits", "false_alarms", "misses", "predicted", "truth")
    } | {
        "count_error": counts.predicted - counts.truth,
        "count_error_percent": count_error_percent(counts),
    }


def _is_only_positive(names: set[str]) -> bool:
    is_graded = any(ungraded(name) != name for name in names)
    return not is_graded and any(name.casefold().split(": ")[-1] == "positive" for name in names)


def _mean(values: Iterable[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return float(np.mean(known)) if known else math.nan
