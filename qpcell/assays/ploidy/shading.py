"""Uneven illumination, estimated from the nuclei themselves."""

import numpy as np
from numpy.typing import NDArray

from qpcell.assays.ploidy.photometry import Floats

_LEAST_NUCLEI = 100
_MOST_ANCHORS = 4000
_PARTNERS = 12
# Two nuclei whose signals differ by much more than this are taken to differ in DNA.
_SAME_CONTENT = 0.07


def illumination(
    xy: Floats, signal: Floats, background: Floats, usable: NDArray[np.bool_], group: np.ndarray
) -> Floats:
    """Return the relative brightness of the light at each nucleus, with a geometric mean of 1.

    Only pairs of like nuclei of one `group` are compared, near ones first. So a smooth trend is found, while a
    step between two populations that lie apart is left alone. The model is a polynomial in position, plus the
    neighbours' background, which follows a scanner's repeating vignette.
    """
    from scipy.spatial import KDTree

    rows = np.flatnonzero(usable)
    if len(rows) < _LEAST_NUCLEI:
        return np.ones(len(xy))
    around = background[rows][KDTree(xy[rows]).query(xy, k=5)[1][:, 1:]].mean(axis=1)
    degree = 2 if len(rows) < 4 * _LEAST_NUCLEI else 4
    x, y = ((xy - xy[rows].mean(axis=0)) / np.ptp(xy[rows], axis=0).max()).T
    terms = np.column_stack([around, *(x**i * y**j for i in range(degree + 1) for j in range(degree + 1 - i) if i + j)])
    terms = (terms - terms[rows].mean(axis=0)) / np.maximum(terms[rows].std(axis=0), 1e-9)

    anchors = rows[:: -(-len(rows) // _MOST_ANCHORS)]
    values, known, tree = np.log(signal[anchors]), terms[anchors], KDTree(xy[anchors])
    weights = np.zeros(terms.shape[1])
    for reach in np.geomspace(_PARTNERS, len(anchors) / 3, 5):
        ranks = np.unique(np.linspace(2, reach, _PARTNERS).astype(int))
        first, second = np.repeat(np.arange(len(anchors)), len(ranks)), tree.query(xy[anchors], k=ranks)[1].ravel()
        alike = group[anchors[first]] == group[anchors[second]]
        steps, slopes = (values[first] - values[second])[alike], (known[first] - known[second])[alike]
        for _ in range(8):
            trusted = slopes.T * _agreement(steps - slopes @ weights)
            weights = np.linalg.solve(trusted @ slopes + 0.3 * np.eye(len(weights)), trusted @ steps)
    before, after = (_agreement(differences).mean() for differences in (steps, steps - slopes @ weights))
    if after < before * (1 + 3 * len(weights) / len(anchors)):  # no more than fitting noise would gain
        return np.ones(len(xy))
    trend = terms @ weights
    return np.exp(trend.clip(trend[rows].min(), trend[rows].max()))


def _agreement(differences: Floats) -> Floats:
    return np.exp(-0.5 * (differences / _SAME_CONTENT) ** 2)
