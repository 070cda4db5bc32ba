import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qpcell.objects.ragged import take_runs


@given(st.integers(0, 10_000), st.sampled_from([(), (3,)]), st.sampled_from([0, 1, 5, 2000]))
def test_runs_of_any_length_and_place_are_joined_in_order(seed, row_shape, runs):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, 60_000, (rng.integers(1, 300), *row_shape), np.uint16)
    starts = rng.integers(0, len(rows) + 1, runs)
    counts = np.minimum(rng.geometric(0.15, runs) - 1, len(rows) - starts)
    expected = [rows[:0], *(rows[start : start + count] for start, count in zip(starts, counts, strict=True))]
    np.testing.assert_array_equal(take_runs(rows, starts, counts), np.concatenate(expected))
