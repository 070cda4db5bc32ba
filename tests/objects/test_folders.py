import unicodedata

import numpy as np
import pytest
import tifffile

from qpcell import InputError, Objects, objects, open_slide, read_objects
from qpcell.objects.regions import Regions
from tests.objects.samples import feature, polygon, saved, square

DRAWN = [feature(polygon(square(side=30)), objectType="annotation", name="Drawn")]
CELLS = [feature(name="in"), feature(polygon(square(99)), name="out")]


def regions_of(slide_path, folder):
    with open_slide(slide_path) as slide:
        return Regions.read(folder, slide=slide).names


def slide_at(path):
    """It would pass for a label image."""
    tifffile.imwrite(path, np.pad(np.full((20, 20), 200, np.uint8), 15))
    return path


def test_a_slide_is_not_taken_for_its_own_regions(tmp_path):
    slide = slide_at(tmp_path / "a.ome.tif")
    with pytest.raises(InputError, match="no file for a"):
        regions_of(slide, tmp_path)
    saved(tmp_path, DRAWN, "a.geojson")
    assert regions_of(slide, tmp_path) == ("Drawn",)


def test_objects_are_not_taken_for_their_own_regions(tmp_path):
    cells = saved(tmp_path, CELLS, "a.geojson")
    saved(tmp_path, DRAWN, "a.json")
    assert objects.filter(cells, regions=tmp_path).table().extra("name").tolist() == ["in"]


def test_an_operation_does_not_take_its_slide_for_the_regions(tmp_path):
    slide, cells = slide_at(tmp_path / "a.tif"), Objects.of(read_objects(CELLS).table(), {"slide": {"name": "a"}})
    with pytest.raises(InputError, match="no file for a"):
        objects.filter(cells, regions=tmp_path, slide=slide)
    saved(tmp_path, DRAWN, "a.geojson")
    assert objects.filter(cells, regions=tmp_path, slide=slide).table().extra("name").tolist() == ["in"]


def test_objects_serve_as_their_own_regions_if_the_folder_has_no_others(tmp_path):
    export = saved(tmp_path, [*CELLS, *DRAWN], "a.geojson")
    read_objects([feature()]).write(tmp_path / "a.json")  # as an assay leaves its scores
    assert objects.filter(export, regions=tmp_path).table().extra("name").tolist() == ["in", "Drawn"]


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_match_however_they_are_encoded(tmp_path, forms):
    slide_name, file_name = (unicodedata.normalize(form, "Präparat") for form in forms)
    saved(tmp_path, DRAWN, f"{file_name}.geojson")
    assert regions_of(slide_at(tmp_path / f"{slide_name}.tif"), tmp_path) == ("Drawn",)


def test_what_qpcell_wrote_beside_the_geojson_is_no_rival_but_a_persons_file_is(tmp_path):
    slide = slide_at(tmp_path / "a.tif")
    saved(tmp_path, DRAWN, "a.geojson")
    read_objects([feature()]).write(tmp_path / "a.csv")
    assert regions_of(slide, tmp_path) == ("Drawn",)
    saved(tmp_path, DRAWN, "a.json")
    with pytest.raises(InputError, match=r"a\.geojson and a\.json .* both belong"):
        regions_of(slide, tmp_path)


def test_a_folder_is_no_object_file(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        read_objects(tmp_path)
