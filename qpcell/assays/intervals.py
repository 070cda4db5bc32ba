"""95 % intervals. They cover the chance of which cells were counted, not errors of staining or detection."""

import math
from statistics import NormalDist

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)


def of_percentage(count: float, total: float) -> Interval:
    """Wilson's interval, which holds near 0 and 100 %. NaN for no total."""
    if not total:
        return math.nan, math.nan
    centre, spread = count + _Z**2 / 2, _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    low, high = (100 * (centre + sign * spread) / (total + _Z**2) for sign in (-1, 1))
    return low if count else 0.0, high if count < total else 100.0


def of_count(count: int) -> Interval:
    """Garwood's exact interval for a Poisson count."""
    from scipy.special import gammaincinv

    return float(gammaincinv(count, 0.025)) if count else 0.0, float(gammaincinv(count + 1, 0.975))
