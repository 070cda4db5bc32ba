"""Choosing features with the Jellyfish and Walrus hybrid (Chou and Truong, 2021; Trojovský and Dehghani, 2023)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Cost = Callable[[Values], float]
"""Of a point in the unit cube. Lower is better."""

_MEMBERS = 20
_SHRINKAGE = 0.05


def hybrid_search(cost: Cost, dimensions: int, evaluations: int, rng: np.random.Generator) -> Values:
    """In each round, every member makes one jellyfish move and then the walrus's three, keeping those that help."""
    swarm = np.empty((_MEMBERS, dimensions))
    swarm[0] = rng.random(dimensions)
    for member in range(1, _MEMBERS):
        swarm[member] = 4 * swarm[member - 1] * (1 - swarm[member - 1])
    costs = np.array([cost(each) for each in swarm])
    rounds = (evaluations - _MEMBERS) // (4 * _MEMBERS)

    def attempt(member: int, step: Values) -> None:
        moved = (swarm[member] + step) % 1  # what leaves the cube comes back from the opposite side
        if (value := cost(moved)) < costs[member]:
            swarm[member], costs[member] = moved, value

    for turn in range(1, rounds + 1):
        for member, x in enumerate(swarm):
            first, second = (member + rng.integers(1, _MEMBERS, 2)) % _MEMBERS
            r, times = rng.random((4, dimensions)), rng.integers(1, 3, (2, dimensions))
            control = abs((1 - turn / rounds) * (2 * rng.random() - 1))
            if control >= 0.5:
                attempt(member, r[0] * (swarm[costs.argmin()] - 3 * rng.random() * swarm.mean(axis=0)))
            elif rng.random() > 1 - control:
                attempt(member, 0.1 * r[0])
            else:
                attempt(member, r[0] * (swarm[first] - x) * (1 if costs[first] < costs[member] else -1))
            attempt(member, r[1] * (swarm[costs.argmin()] - times[0] * x))
            attempt(
                member, r[2] * (swarm[second] - times[1] * x if costs[second] < costs[member] else x - swarm[second])
            )
            attempt(member, (r[3] - 0.5) / turn)
    return swarm[costs.argmin()]


def random_search(cost: Cost, dimensions: int, evaluations: int, rng: np.random.Generator) -> Values:
    return min((rng.random(dimensions) for _ in range(evaluations)), key=cost)


def best_cut(scores: Values, truth: NDArray[np.bool_]) -> tuple[float, float]:
    """Return the best F1 of any threshold, and that threshold."""
    order = np.argsort(-scores)
    ranked = np.append(scores[order], scores.min() - 1)
    f1 = 2 * truth[order].cumsum() / (truth.sum() + np.arange(1, len(truth) + 1)) * (ranked[:-1] > ranked[1:])
    best = f1.argmax()
    return float(f1[best]), float(ranked[best : best + 2].mean())


class Discriminant:
    """Fisher's, with shrinkage. Any subset of the features is fitted from one covariance matrix, which is fast."""

    def __init__(self, features: Values, truth: NDArray[np.bool_]) -> None:
        self._spread = features.std(axis=0) + 1e-3
        figures, others = features[truth] / self._spread, features[~truth] / self._spread
        self._difference = figures.mean(axis=0) - others.mean(axis=0)
        self._covariance = (np.cov(figures.T) + np.cov(others.T)) / 2 + _SHRINKAGE * np.eye(features.shape[1])

    def weights(self, point: Values) -> Values:
        """A feature is chosen where the point is above 0.5."""
        chosen, weights = point > 0.5, np.zeros(len(point))
        weights[chosen] = np.linalg.solve(self._covariance[np.ix_(chosen, chosen)], self._difference[chosen])
        return weights / self._spread
