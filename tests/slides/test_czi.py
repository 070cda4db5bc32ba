import struct

import numpy as np
import pytest

from qpcell.errors import InputError
from qpcell.slides.opening import open_slide
from tests.slides.builders import describe, noise, read_all, tissue

czi = pytest.importorskip("pylibCZIrw.czi")


def test_scenes_channels_and_planes(tmp_path):
    path, stack = tmp_path / "é.czi", noise(2, 2, 2, 60, 80, 1, dtype="uint16")
    with czi.create_czi(str(path)) as file:
        for scene, z, channel in np.ndindex(2, 2, 2):
            file.write(stack[scene, z, channel], (-500 + 900 * scene, 70), {"C": channel, "Z": z}, scene=scene)
        file.write_metadata(channel_names={0: "DAPI", 1: "CD3"}, scale_x=0.25e-6, scale_y=0.3e-6)
    assert np.array_equal(read_all(path, series=1, z=1), np.dstack(stack[1, 1]))
    facts = describe(path)
    assert (facts["channel_names"], facts["pixel_size_xy_um"]) == (["DAPI", "CD3"], [0.25, 0.3])


def test_a_colour_mosaic_has_white_gaps(tmp_path):
    expected = tissue(100, 1300)
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        for x in 0, 700:
            file.write(expected[:, x : x + 600, ::-1].copy(), (x - 40, 5))
    expected[:, 600:700] = 255
    assert np.array_equal(read_all(tmp_path / "a.czi"), expected)


@pytest.mark.parametrize("step", [2, 3])
def test_pyramid_levels(tmp_path, step):
    path, small = tmp_path / "a.czi", noise(50, 1100, 1)
    with czi.create_czi(str(path)) as file:
        file.write(np.zeros((50 * step, 1100 * step, 1), np.uint8))
        file.write(small)
    # The library writes no pyramids, so the second block's extent is stretched afterwards.
    data = path.read_bytes()
    for axis, side in (b"X", 1100), (b"Y", 50):
        data = data.replace(*(struct.pack("<4siifi", axis, 0, extent, 0, side) for extent in (side, side * step)))
    path.write_bytes(data)
    assert describe(path)["level_sizes"] == [[1100 * step, 50 * step], [1100, 50]]
    assert np.array_equal(read_all(path, level=1), small)
    assert not read_all(path).any()


def test_a_truncated_file(tmp_path):
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        file.write(tissue())
    (tmp_path / "a.czi").write_bytes((tmp_path / "a.czi").read_bytes()[:100_000])
    with pytest.raises(InputError, match=r"Cannot open a\.czi"):
        open_slide(tmp_path / "a.czi")
