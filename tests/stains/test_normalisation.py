import numpy as np
import pytest

import qpcell
from qpcell.stains.normalisation import Colours

OURS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
THEIRS = np.array([[0.50, 0.78, 0.38], [0.22, 0.80, 0.56]]) * [[1.3], [0.7]]


def stained(vectors, seed=0):
    rng = np.random.default_rng(seed)
    amounts = rng.uniform(0.3, 0.9, (80, 80, 2)) * np.array([[1, 0], [0, 1], [1, 1]])[rng.integers(3, size=(80, 80))]
    return (255 * 10 ** -(amounts @ vectors)).round().astype(np.uint8)


def error(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("seed", range(3))
def test_macenko_gives_tissue_as_the_other_laboratory_would_have_stained_it(seed):
    ours, wanted = stained(OURS, seed), stained(THEIRS, seed)
    assert error(ours, wanted) > 25
    assert error(qpcell.normalise_stains(ours, stained(THEIRS, seed + 10)), wanted) < 1.5


def test_reinhard_gives_the_means_and_deviations_of_the_reference():
    def moments(image):
        cones = [[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]]
        long, middle, short = np.log10(np.dot(cones, image.reshape(-1, 3).T))
        planes = np.array([long + middle + short, long + middle - 2 * short, long - middle])
        return [*planes.mean(axis=1), *planes.std(axis=1)]

    changed = qpcell.normalise_stains(stained(OURS), stained(THEIRS, 1), "reinhard")
    assert moments(changed) == pytest.approx(moments(stained(THEIRS, 1)), abs=0.005)


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
def test_glass_does_not_count(method):
    tissue = stained(OURS)
    assert Colours.of(np.vstack([tissue, np.full_like(tissue, 248)]), method) == Colours.of(tissue, method)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.full((50, 50, 3), 255, np.uint8), "too little tissue"),
        (stained(OURS[[0, 0]] / 2), "two stains"),
        (stained(OURS) / 255, "8-bit RGB"),
    ],
)
def test_what_cannot_be_normalised_is_refused(image, message):
    with pytest.raises(qpcell.InputError, match=message):
        qpcell.normalise_stains(image, stained(OURS))


def test_pixels_at_the_cameras_black_do_not_turn_the_stains():
    image = stained(OURS)
    image[:6] = 60, 0, 70
    found = np.array(Colours.of(image, "macenko").axes)
    assert found / np.linalg.norm(found, axis=1, keepdims=True) == pytest.approx(OURS, abs=0.02)
