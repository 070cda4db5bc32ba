import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from qpcell.errors import InputError
from qpcell.evaluation.matching import match_inside, match_points
from qpcell.objects.geometry import Geometries


def total_cost(matching, limit):
    assert len(set(matching.predicted)) == len(set(matching.truth)) == len(matching.values)
    left_over = matching.predicted_count + matching.truth_count - 2 * len(matching.values)
    return (matching.values**2).sum() + left_over * limit**2


def dense_cost(predicted, truth, limit):
    """Solve the square problem in which every point may instead pay the penalty."""
    distances = cdist(predicted, truth)
    rows, columns = distances.shape
    costs = np.block(
        [
            [np.where(distances <= limit, distances**2, np.inf), np.full((rows, rows), limit**2)],
            [np.full((columns, columns), limit**2), np.zeros((columns, rows))],
        ]
    )
    return costs[linear_sum_assignment(costs)].sum()


@pytest.mark.parametrize("counts", [(0, 30), (170, 260)], ids=["few", "many"])
@given(seed=st.integers(0, 2**32), limit=st.integers(2, 12), tied=st.booleans())
def test_optimal_matching_costs_what_the_dense_solution_costs(counts, seed, limit, tied):
    rng = np.random.default_rng(seed)
    predicted, truth = (rng.uniform(0, 25, (count, 2)).round(0 if tied else 9) for count in rng.integers(*counts, 2))
    assert total_cost(match_points(predicted, truth, limit), limit) == pytest.approx(
        dense_cost(predicted, truth, limit)
    )


def test_optimal_matching_is_exact_on_one_large_cluster():
    predicted, truth = np.random.default_rng(0).uniform(0, 280, (2, 800, 2))
    assert total_cost(match_points(predicted, truth, 20), 20) == pytest.approx(dense_cost(predicted, truth, 20), 1e-9)


def test_a_grid_of_ties_is_matched_in_full():
    grid = np.indices((30, 30)).reshape(2, -1).T * 10.0
    assert len(match_points(grid, grid + 5, 8).truth) == 900


def test_greedy_takes_the_closest_pair_first_where_optimal_finds_two():
    predicted, truth = [(3, 0), (8, 0)], [(0, 0), (5, 0)]
    greedy = match_points(predicted, truth, 4, greedy=True)
    assert (greedy.predicted.tolist(), greedy.truth.tolist(), greedy.values.tolist()) == ([0], [1], [2])
    assert match_points(predicted, truth, 4).values.tolist() == [3, 3]


def test_an_outline_takes_only_the_first_point_inside_it():
    boxes = Geometries.from_shapely(shapely.box([0, 20], 0, [10, 30], 10))
    matching = match_inside(boxes, np.array([(5.0, 5), (25, 5)]), np.array([(15.0, 5), (2, 1), (5, 5)]))
    assert (matching.predicted.tolist(), matching.truth.tolist(), matching.values.tolist()) == ([0], [1], [5])


def test_a_limit_that_pairs_everything_with_everything_is_refused():
    xy = np.random.default_rng(0).uniform(0, 1000, (20_000, 2))
    with pytest.raises(InputError, match="smaller distance"):
        match_points(xy, xy, 5000)
