import numpy as np
import pytest
import shapely

from qpcell.objects.geometry import Geometries
from qpcell.objects.validity import importable, star_shaped
from tests.objects.samples import BOWTIE, cells, square


def awkward(offset_px, count=600):
    """Rings from specks to cells, with rays of very unequal length, some out of order."""
    random = np.random.default_rng(offset_px)
    angles = np.arange(12) * np.pi / 6 + random.normal(0, 1, (count, 12)) * random.choice([0, 0.1, 0.5], (count, 1))
    radii = random.uniform(0.1, 1, (count, 12, 1)) * random.choice([0.03, 0.3, 3, 30], (count, 1, 1))
    rays = np.stack([np.cos(angles), np.sin(angles)], axis=2) * radii
    return Geometries.from_vertices(offset_px + random.random((count, 1, 2)) + rays)


def as_qupath_sees_it(shapes):
    cast = shapely.transform(shapes, lambda xy: xy.astype(np.float32).astype(float))
    return shapes, cast, shapely.transform(cast, lambda xy: xy.round(2))


@pytest.mark.parametrize("offset_px", [0, 70_000, 140_000, 499_000])
def test_every_result_is_valid_at_each_step_of_the_import(offset_px):
    given = awkward(offset_px)
    result, repaired, lost = importable(given)
    assert all(shapely.is_valid(stage).all() for stage in as_qupath_sees_it(result.to_shapely()))
    assert repaired.any()
    np.testing.assert_array_equal(result.xy, result.xy.round(2))
    np.testing.assert_array_equal(lost, result.is_empty)
    np.testing.assert_array_equal(result[~repaired & ~lost].xy, given[~repaired & ~lost].xy.round(2))
    assert shapely.area(given[lost].to_shapely()).max(initial=0) < 0.25


@pytest.mark.parametrize("offset_px", [0, 499_000])
def test_the_proof_never_passes_what_geos_would_fail_or_split(offset_px):
    proven = awkward(offset_px, 3000)
    shapes = proven[star_shaped(proven)].to_shapely()
    assert len(shapes) > 300
    assert all(shapely.is_valid(stage).all() for stage in as_qupath_sees_it(shapes))
    assert (shapely.get_num_geometries(shapely.set_precision(as_qupath_sees_it(shapes)[1], 0.01)) == 1).all()


def test_ordinary_cells_are_proven_in_either_winding():
    outlines = cells(100).geometry
    assert star_shaped(outlines).all()
    assert star_shaped(outlines.with_xy(outlines.xy[::-1])).all()


def test_a_ring_that_turns_twice_or_has_a_hole_is_not_star_shaped():
    angles = np.arange(5) * 4 * np.pi / 5
    pentagram = shapely.Polygon(np.stack([np.cos(angles), np.sin(angles)], axis=1) * 10)
    shapes = [pentagram, shapely.Polygon(square(), [square(1, 1, 2)]), shapely.Point(1, 1), shapely.Polygon(square())]
    assert star_shaped(Geometries.from_shapely(shapes)).tolist() == [False, False, False, True]


@pytest.mark.parametrize(("one_part", "area"), [(False, 50), (True, 25)])
def test_a_bowtie_keeps_both_halves_unless_it_is_a_cell(one_part, area):
    result = importable(Geometries.from_shapely([shapely.Polygon(BOWTIE)]), one_part=one_part)
    assert result.geometries.to_shapely()[0].area == area


def test_a_coordinate_that_is_no_number_loses_only_its_object():
    outlines = cells(3).geometry
    outlines.xy[40] = np.nan
    assert importable(outlines).lost.tolist() == [False, True, False]


def test_moving_checked_outlines_has_them_checked_again():
    checked = importable(cells(2).geometry).geometries
    assert importable(checked.with_xy(checked.xy * 0)).lost.all()
