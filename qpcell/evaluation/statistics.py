"""Intervals, tests and measures of agreement. What the data cannot support is NaN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from qpcell.evaluation.scores import Counts, ratio

Values = NDArray[np.float64]

_RESAMPLES = 2000
_Z = 1.96


@dataclass(frozen=True)
class Estimate:
    """A value with its 95 % confidence interval."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def bootstrap(images: Sequence[Counts], score: str) -> Estimate:
    """Return a pooled "f1", "precision" or "recall", with the percentile interval from resampling whole images."""
    value = getattr(sum(images[1:], images[0]), score)
    if len(images) < 2 or math.isnan(value):
        return Estimate(value)
    counts = np.array([(each.hits, each.false_alarms, each.misses) for each in images])
    draws = np.random.default_rng(0).multinomial(len(images), np.full(len(images), 1 / len(images)), _RESAMPLES)
    scores = [getattr(Counts(*pooled), score) for pooled in (draws @ counts).tolist()]
    return Estimate(value, *np.nanpercentile(scores, [2.5, 97.5]).tolist())


def mean_of(values: Values) -> Estimate:
    if len(values) < 2:
        return Estimate(*values.tolist())
    mean, margin = float(values.mean()), float(stats.t.ppf(0.975, len(values) - 1) * values.std(ddof=1))
    return Estimate(mean, mean - margin / math.sqrt(len(values)), mean + margin / math.sqrt(len(values)))


def wilcoxon(first: ArrayLike, second: ArrayLike) -> tuple[float, float]:
    """Return the two-sided p-values of the signed-rank and the rank-sum test, over the images that both have scored."""
    scores = np.array([first, second], np.float64)
    ours, theirs = scores[:, ~np.isnan(scores).any(axis=0)]
    if len(ours) < 2:
        return math.nan, math.nan
    differences = (ours - theirs)[ours != theirs]
    signed_rank = stats.wilcoxon(differences).pvalue if len(differences) > 1 else 1
    return float(signed_rank), float(stats.ranksums(ours, theirs).pvalue)


def holm(p_values: ArrayLike) -> Values:
    """Raise p-values to allow for making several comparisons."""
    adjusted = np.array(p_values, np.float64)
    order = np.argsort(adjusted)[: np.isfinite(adjusted).sum()]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


@dataclass(frozen=True)
class NumericAgreement:
    """Differences are the score minus the manual value."""

    pearson: Estimate
    spearman: float
    concordance: float
    """Lin's coefficient, which unlike Pearson's falls with any bias."""
    bias: Estimate
    lower_limit: Estimate
    upper_limit: Estimate
    """Bland and Altman's limits of agreement: the bias, less and plus 1.96 standard deviations."""
    mean_absolute_error: float


def numeric_agreement(score: Values, manual: Values) -> NumericAgreement:
    """Compare three or more pairs of values."""
    pearson, spearman = Estimate(), math.nan
    if np.ptp(score) and np.ptp(manual):
        fit = stats.pearsonr(score, manual)
        pearson = Estimate(float(fit.statistic), *map(float, fit.confidence_interval() if len(score) > 3 else ()))
        spearman = float(stats.spearmanr(score, manual).statistic)
    differences = score - manual
    bias, deviation, count = float(differences.mean()), float(differences.std(ddof=1)), len(differences)

    def at(deviations: float) -> Estimate:
        error = deviation * math.sqrt(1 / count + deviations**2 / (2 * (count - 1)))
        value, margin = bias + deviations * deviation, float(stats.t.ppf(0.975, count - 1)) * error
        return Estimate(value, value - margin, value + margin)

    concordance = ratio(2 * float(np.cov(score, manual, ddof=0)[0, 1]), float(score.var() + manual.var() + bias**2))
    return NumericAgreement(
        pearson, spearman, concordance, mean_of(differences), at(-_Z), at(_Z), float(np.abs(differences).mean())
    )


def kappa(table: NDArray[np.integer], positions: ArrayLike | None = None) -> Estimate:
    """Return Cohen's kappa of a square table of counts, with the interval of Fleiss, Cohen and Everitt (1969).

    Given the categories' `positions` on a scale, a disagreement weighs the square of its distance.
    """
    if np.count_nonzero(table.sum(axis=0) + table.sum(axis=1)) < 2:
        return Estimate()
    places = np.asarray(np.arange(len(table)) if positions is None else positions, np.float64)
    weights = np.eye(len(table)) if positions is None else 1 - ((places[:, None] - places) / np.ptp(places)) ** 2
    shares = table / table.sum()
    rows, columns = shares.sum(axis=1), shares.sum(axis=0)
    chance = rows @ weights @ columns
    value = float(((weights * shares).sum() - chance) / (1 - chance))
    influence = weights - ((weights @ columns)[:, None] + rows @ weights) * (1 - value)
    variance = ((shares * influence**2).sum() - (value - chance * (1 - value)) ** 2) / (table.sum() * (1 - chance) ** 2)
    margin = _Z * math.sqrt(max(variance, 0))
    return Estimate(value, max(value - margin, -1), min(value + margin, 1))
