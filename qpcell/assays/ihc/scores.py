"""From counts to scores, by QuPath's formulas, and from scores to the bands of guidelines."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from qpcell.assays import intervals

INTENSITY_CLASSES = ("Negative", "1+", "2+", "3+", "Positive")
LEAST_CELLS = 500
"""For a hot spot or a band."""


def scores(counts: Sequence[int], *, graded: bool) -> dict[str, Any]:
    """Take the number of cells in each of `INTENSITY_CLASSES`, then of those in none. What cannot be given is None."""
    negative, weak, moderate, strong, ungraded, unscored = counts
    positive = weak + moderate + strong + ungraded
    scored, weighted = negative + positive, weak + 2 * moderate + 3 * strong
    share = positive / scored if scored else math.nan
    low, high = intervals.of_percentage(positive, scored)
    # QuPath divides its percentage by 100, and the rounding decides the class of exactly one and two thirds.
    proportion = sum(share * 100 / 100 >= limit for limit in (0.01, 0.1, 1 / 3, 2 / 3)) + 1 if positive else 0
    intensity = 1 + sum(weighted / positive > limit for limit in (5 / 3, 7 / 3)) if positive else 0
    by_grade = {
        "1+": weak,
        "2+": moderate,
        "3+": strong,
        "h_score": 100 * weighted / (scored - ungraded) if scored > ungraded else None,
        "allred_proportion": proportion if scored else None,
        "allred_intensity": intensity if scored else None,
        "allred_score": proportion + intensity if scored else None,
    }
    return {
        "cells": scored + unscored,
        "positive": positive,
        "negative": negative,
        "positive_percent": 100 * positive / scored if scored else None,
        "positive_percent_low": low if scored else None,
        "positive_percent_high": high if scored else None,
    } | (by_grade if graded else dict.fromkeys(by_grade))


@dataclass(frozen=True)
class Guideline:
    band: Callable[[float], str]
    note: str
    on_hot_spot: bool = False

    def judge(self, scores: dict[str, Any] | None) -> dict[str, Any]:
        """A band is uncertain if the interval reaches into another."""
        if not scores or scores["positive"] + scores["negative"] < LEAST_CELLS:
            return NO_BAND
        band, low, high = (self.band(scores[f"positive_percent{end}"]) for end in ("", "_low", "_high"))
        return {"band": band, "band_is_uncertain": low != high}


NO_BAND = {"band": None, "band_is_uncertain": None}

GUIDELINES: dict[tuple[str | None, str | None], Guideline] = {
    ("ki67", "breast"): Guideline(
        lambda percent: "low" if percent <= 5 else "intermediate" if percent < 30 else "high",
        "International Ki67 in Breast Cancer Working Group, on the global index: low is 5 % or less, and high is 30 % "
        "or more. It applies to ER-positive, HER2-negative, T1-2, N0-1 disease, and endorses no use of values between.",
    ),
    ("ki67", "neuroendocrine"): Guideline(
        lambda percent: "G1" if percent < 3 else "G2" if percent <= 20 else "G3",
        "WHO, digestive neuroendocrine tumours, on the hot spot: G1 is under 3 %, G2 is 3 to 20 %, and G3 is above. "
        "The mitotic count may give a higher grade. Lung tumours have other rules.",
        on_hot_spot=True,
    ),
    ("er", "breast"): Guideline(
        lambda percent: "negative" if percent < 1 else "low positive" if percent <= 10 else "positive",
        "ASCO/CAP: negative is under 1 %, and low positive is 1 to 10 %. Check the controls.",
    ),
    ("pr", "breast"): Guideline(
        lambda percent: "negative" if percent < 1 else "positive",
        "ASCO/CAP: negative is under 1 %. Check the controls.",
    ),
}
