import numpy as np
import pytest
import shapely

import qpcell
from tests import tissue

RING = shapely.Point(200, 230).buffer(150) - shapely.Point(180, 230).buffer(60)
BAND = shapely.box(250, -20, 600, 200)


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return tissue.save_slide(tmp_path_factory.mktemp("slide") / "colon.ome.tif", tissue.real_tissue())


@pytest.fixture(scope="module")
def everything(slide):
    return qpcell.detect(slide).table()


@pytest.mark.parametrize(
    ("regions", "options", "area"),
    [
        ([(RING, None)], {}, RING),
        ([(RING, "Tumor"), (BAND, "Stroma")], {}, RING | BAND),
        ([(RING, "Tumor: Core"), (BAND, "Stroma")], {"region_class": "tumor"}, RING),
        ([(RING, "Tumor"), (BAND, "Necrosis")], {"exclude_class": "Necrosis"}, RING - BAND),
        ([(RING, "Tumor"), (BAND, "Ignore*")], {}, RING - BAND),
        ([(BAND, "Necrosis")], {"exclude_class": ["Necrosis"]}, shapely.box(0, 0, 512, 512) - BAND),
    ],
)
def test_regions_choose_among_the_very_same_cells(tmp_path, slide, everything, regions, options, area):
    found = qpcell.detect(slide, regions=tissue.save_regions(tmp_path / "r.geojson", *regions), **options).table()
    expected = everything[shapely.intersects(area, shapely.centroid(everything.geometry.to_shapely()))]
    np.testing.assert_array_equal(found.ids, expected.ids)
    assert shapely.hausdorff_distance(found.geometry.to_shapely(), expected.geometry.to_shapely()).max() <= 0.5


def test_rows_name_the_smallest_region_that_holds_them(tmp_path, slide):
    regions = tissue.save_regions(
        tmp_path / "r.geojson", (shapely.box(0, 0, 90, 90), "Tumor"), (RING.envelope, "Stroma")
    )
    cells = qpcell.detect(slide, regions=regions)
    in_tumour = shapely.intersects(shapely.box(0, 0, 90, 90), shapely.centroid(cells.to_shapely()))
    assert cells.to_pandas()["region"].tolist() == np.where(in_tumour, "Tumor", "Stroma").tolist()


@pytest.mark.parametrize("name", ["colon.geojson", "Colon.ome.tif.geojson"])
def test_a_folder_is_matched_by_name(tmp_path, slide, name):
    tissue.save_regions(tmp_path / "colon2.geojson", (RING, None))
    with pytest.raises(qpcell.InputError, match="no file for colon"):
        qpcell.detect(slide, regions=tmp_path)
    tissue.save_regions(tmp_path / name, (BAND, None))
    assert shapely.intersects(BAND, qpcell.detect(slide, regions=tmp_path).to_shapely()).all()


@pytest.mark.parametrize(
    ("regions", "options", "message"),
    [
        ([], {}, "no region with an area"),
        ([(shapely.Point(5, 5), None)], {}, "no region with an area"),
        ([(shapely.box(900, 900, 990, 990), None)], {}, "off the slide"),
        ([(RING, "Stroma")], {"region_class": "Tumor"}, "its classes are Stroma"),
        ([(RING, "Ignore*")], {}, "no region to work in"),
    ],
)
def test_unusable_regions_never_mean_the_whole_slide(tmp_path, slide, regions, options, message):
    with pytest.raises(qpcell.InputError, match=message):
        qpcell.detect(slide, regions=tissue.save_regions(tmp_path / "r.geojson", *regions), **options)
