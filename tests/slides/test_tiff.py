import struct
import tracemalloc

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from qpcell.errors import InputError
from qpcell.slides.opening import open_slide
from qpcell.slides.readers.tiff import pixels as tiff_pixels
from tests.slides.builders import describe, difference, noise, overwrite, read_all, shrink, tissue, write_svs


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def set_tag(path, name, value, page=0):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages[page].tags[name].overwrite(value)


def pieces(path, page=0):
    with tifffile.TiffFile(path) as tiff:
        return list(tiff.pages[page].dataoffsets), list(tiff.pages[page].databytecounts)


@pytest.mark.parametrize(
    "storage", [{"tile": (64, 48)}, {"tile": (16, 256)}, {"rowsperstrip": 7}, {"rowsperstrip": 300}]
)
@pytest.mark.parametrize("compression", [None, "lzw", "zstd"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", ["<u1", ">u2"])
def test_every_way_of_storing_colour(path, storage, compression, planar, dtype):
    pixels = noise(270, 1100, 3, dtype=dtype[1:])
    stored = np.moveaxis(pixels, -1, 0) if planar else pixels
    tifffile.imwrite(path, stored, photometric="rgb", compression=compression, byteorder=dtype[0], **storage)
    with open_slide(path) as slide:
        assert slide.is_rgb
        assert np.array_equal(slide.read(0, 0, 1100, 270), pixels)
        assert np.array_equal(slide.read(1000, 99, 77, 60, channels=[2, 0]), pixels[99:159, 1000:1077, [2, 0]])


@pytest.mark.parametrize("compression", ["zlib", "lzw", "packbits"])
@pytest.mark.parametrize(("dtype", "predictor"), [("<u1", False), (">u2", True), ("<f4", True), (">f4", True)])
@pytest.mark.parametrize("rows", [200, 700])
def test_huge_strips_are_unpacked_in_pieces(path, monkeypatch, compression, dtype, predictor, rows):
    monkeypatch.setattr(tiff_pixels, "_LARGEST_WHOLE_STRIP_BYTES", 1000)
    pixels = noise(700, 1700, dtype=dtype[1:])
    pixels[300:400] = 1
    tifffile.imwrite(path, pixels, compression=compression, predictor=predictor, rowsperstrip=rows, byteorder=dtype[0])
    with open_slide(path) as slide:
        assert np.array_equal(slide.read(1500, 600, 100, 100)[..., 0], pixels[600:, 1500:1600])
        assert np.array_equal(slide.read(0, 0, 1700, 700)[..., 0], pixels)


def test_one_lzw_strip_from_libtiff(path, monkeypatch):
    monkeypatch.setattr(tiff_pixels, "_LARGEST_WHOLE_STRIP_BYTES", 1000)
    Image.fromarray(tissue(900, 900)).save(path, compression="tiff_lzw", strip_size=1 << 30)
    assert len(pieces(path)[0]) == 1
    assert np.array_equal(read_all(path), tissue(900, 900))


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"compression": "zlib", "rowsperstrip": 16}])
def test_an_untiled_image_is_never_held_whole(path, options):
    pixels = np.broadcast_to(np.arange(12_000, dtype=np.uint16)[:, None], (12_000, 6000))
    tifffile.imwrite(path, pixels, **{"rowsperstrip": 12_000} | options)
    tracemalloc.start()
    with open_slide(path) as slide:
        assert slide.read(5000, 11_990, 1, 2).ravel().tolist() == [11_990, 11_991]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.nbytes / 3


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "jpeg"},
        {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}},
        {"compression": "jpeg2000"},
        {"compression": "webp"},
        {"compression": "jpegxl"},
    ],
)
def test_lossy_codecs_keep_their_colours(path, options):
    tifffile.imwrite(path, tissue(), tile=(64, 64), **options)
    assert difference(read_all(path), tissue()) < 2


def test_subsampled_jpeg_wrongly_tagged_as_rgb(path):
    tifffile.imwrite(path, tissue(), tile=(64, 64), compression="jpeg")
    set_tag(path, "PhotometricInterpretation", 2)
    for offset in pieces(path)[0]:
        overwrite(path, offset + 6, b"none")  # in place of "JFIF"
    assert difference(read_all(path), tissue()) < 2


@pytest.mark.parametrize("compression", [None, 33003])
def test_ycbcr_that_no_codec_converts(path, compression):
    ycbcr = np.asarray(Image.fromarray(tissue(64, 64)).convert("YCbCr"))
    data = iter([imagecodecs.jpeg2k_encode(ycbcr, codecformat="j2k", mct=False)]) if compression else ycbcr
    photometric = "rgb" if compression else "ycbcr"
    tifffile.imwrite(
        path,
        data,
        shape=ycbcr.shape,
        dtype="u1",
        tile=(64, 64),
        compression=compression,
        photometric=photometric,
        subsampling=(1, 1),
    )
    assert difference(read_all(path), tissue(64, 64)) < 1.5


@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "P"])
def test_colour_modes_read_as_rgb(path, mode):
    picture = Image.fromarray(tissue())
    picture = picture.quantize() if mode == "P" else picture.convert(mode)
    picture.save(path)
    assert describe(path)["is_rgb"]
    assert np.array_equal(read_all(path), picture.convert("RGB"))


def test_four_channels_tagged_as_rgba_are_told_from_alpha(path):
    pixels = noise(40, 50, 4, dtype="uint16")
    tifffile.imwrite(path, pixels, photometric="rgb")
    assert np.array_equal(read_all(path), pixels)
    pixels[..., 3] = 65535
    tifffile.imwrite(path, pixels, photometric="rgb")
    assert np.array_equal(read_all(path), pixels[..., :3])


def test_white_is_zero_and_look_up_tables(path):
    grey = noise(40, 50, 1)
    tifffile.imwrite(path, grey[..., 0], photometric="miniswhite")
    assert np.array_equal(read_all(path), 255 - grey)
    tifffile.imwrite(path, grey[..., 0], colormap=np.outer([0, 0, 257], np.arange(256)).astype(np.uint16))
    assert np.array_equal(read_all(path), grey)
    tifffile.imwrite(path, grey[..., 0] > 99, photometric="minisblack")
    assert np.array_equal(read_all(path), grey > 99)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("channels", [2, 5])
def test_arrays_saved_without_metadata(path, channels, channels_last):
    pixels = noise(120, 90, channels, dtype="uint16")
    tifffile.imwrite(path, pixels if channels_last else np.moveaxis(pixels, -1, 0))
    assert np.array_equal(read_all(path), pixels)


@pytest.mark.parametrize("options", [{"ome": True}, {"imagej": True}, {"imagej": True, "truncate": True}, {}])
def test_z_and_t_can_be_chosen(path, options):
    stack = noise(2, 3, 5, 30, 40, dtype="uint16")
    tifffile.imwrite(path, stack, metadata={"axes": "TZCYX"}, **options)
    assert np.array_equal(read_all(path, t=1, z=2), np.moveaxis(stack[1, 2], 0, -1))
    with pytest.raises(InputError, match=r"no z plane 3\. Choose from 0 to 2"):
        open_slide(path, z=3)


@pytest.mark.parametrize(
    ("names", "is_rgb"), [(None, True), (["Red", "Green", "Blue"], True), (["DAPI", "CD3", "CK"], False)]
)
def test_three_channels_are_colour_unless_named_otherwise(path, names, is_rgb):
    metadata = {"axes": "CYX"} | ({"Channel": {"Name": names}} if names else {})
    tifffile.imwrite(path, noise(3, 30, 40), ome=True, photometric="minisblack", metadata=metadata)
    assert describe(path)["is_rgb"] is is_rgb


def test_channel_names_are_unique(path):
    tifffile.imwrite(path, noise(2, 30, 40), ome=True, metadata={"axes": "CYX", "Channel": {"Name": ["DAPI", "DAPI"]}})
    assert describe(path)["channel_names"] == ["DAPI", "DAPI (2)"]
    tifffile.imwrite(path, noise(2, 30, 40), imagej=True, metadata={"axes": "CYX", "Labels": ["Hoechst", "CD8"]})
    assert describe(path)["channel_names"] == ["Hoechst", "CD8"]


def ome_size(x, y, unit):
    sizes = {"PhysicalSizeX": x, "PhysicalSizeY": y, "PhysicalSizeXUnit": unit, "PhysicalSizeYUnit": unit}
    return {"ome": True, "metadata": sizes}


@pytest.mark.parametrize(
    ("options", "believed", "tagged"),
    [
        (ome_size(250, 500, "nm"), [0.25, 0.5], [0.25, 0.5]),
        (ome_size(0.0005, 0.0005, "mm"), [0.5, 0.5], [0.5, 0.5]),
        (ome_size(0.0005, 0.0005, "µm"), None, [0.0005, 0.0005]),
        (ome_size(352.8, 352.8, "µm"), None, [352.8, 352.8]),
        (ome_size(1, 1, "pixel"), None, None),
        ({"resolution": (40000, 20000), "resolutionunit": "CENTIMETER"}, [0.25, 0.5], [0.25, 0.5]),
        ({"resolution": (50800, 50800), "resolutionunit": "INCH"}, [0.5, 0.5], [0.5, 0.5]),
        ({"resolution": (1000, 1000), "resolutionunit": "INCH"}, None, [25.4, 25.4]),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "microns"}}, [0.25, 0.25], [0.25, 0.25]),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel"}}, None, None),
    ],
)
def test_pixel_sizes(path, options, believed, tagged):
    tifffile.imwrite(path, noise(30, 40), **options)
    facts = describe(path)
    assert (facts["pixel_size_xy_um"], facts["tagged_pixel_size_xy_um"]) == (believed, tagged)


@pytest.mark.parametrize("thumbnail", [False, True])
def test_svs_levels_may_be_irregular_and_are_never_the_label(path, thumbnail):
    facts = describe(write_svs(path, tissue(600, 800), (4, 16, 32), thumbnail))
    assert facts["level_sizes"] == [[800, 600], [200, 150], [50, 37], [25, 18]]
    assert facts["pixel_size_um"] == 0.252
    assert "Roe" not in str(facts)


def test_a_tile_missing_from_a_coarse_svs_level_is_made_from_the_finer(path):
    write_svs(path, tissue(600, 800), thumbnail=False)
    set_tag(path, "TileByteCounts", [0, *pieces(path, 1)[1][1:]], page=1)
    assert difference(read_all(path, level=1), shrink(tissue(600, 800), 4)) < 3


def test_the_default_series_is_the_first_scan(path):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for name, side, um in (
            ("label image", 300, 9),
            ("", 20, 5),
            ("C:\\scans\\macrophages", 100, 0.5),
            ("b", 120, 0.25),
        ):
            tiff.write(noise(side, side), metadata={"Name": name, "PhysicalSizeX": um})
    assert (describe(path)["series"], describe(path)["pixel_size_um"]) == (2, 0.5)
    assert describe(path)["series_names"][2] == "macrophages"
    assert describe(path, series="b") == describe(path, series="3") == describe(path, series=3)
    assert describe(path, series="b")["pixel_size_um"] == 0.25
    with pytest.raises(InputError, match=r"no series 4. Choose from 0 \(label image\)"):
        open_slide(path, series=4)


@pytest.mark.parametrize("master", [None, "0.ome.tif", "set.companion.ome"])
def test_an_ome_tiff_in_several_files(tmp_path, master):
    planes = noise(2, 30, 40)
    start = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    image = (
        '<Image><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="40" SizeY="30" SizeC="2" SizeZ="1" SizeT="1" '
        'PhysicalSizeX="0.3"><Channel Name="DAPI"/><Channel Name="CD3"/>'
        + "".join(
            f'<TiffData FirstC="{c}" IFD="0"><UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
            for c in (0, 1)
        )
        + "</Pixels></Image></OME>"
    )
    (tmp_path / "set.companion.ome").write_text(start.format(9) + image)
    for c in 0, 1:
        body = image if master in (None, f"{c}.ome.tif") else f'<BinaryOnly MetadataFile="{master}"/></OME>'
        tifffile.imwrite(tmp_path / f"{c}.ome.tif", planes[c], description=start.format(c) + body, metadata=None)
    assert np.array_equal(read_all(tmp_path / "1.ome.tif"), np.moveaxis(planes, 0, -1))
    assert describe(tmp_path / "1.ome.tif")["channel_names"] == ["DAPI", "CD3"]
    (tmp_path / "0.ome.tif").unlink()
    with pytest.raises(InputError, match="missing"):
        open_slide(tmp_path / "1.ome.tif")


@pytest.mark.parametrize(("colour", "background"), [((230, 150, 200), 255), ((0, 0, 200), 0)])
def test_unscanned_tiles_read_as_the_background(path, colour, background):
    tile = np.full((64, 64, 3), colour, np.uint8)
    tifffile.imwrite(path, iter([tile, None]), shape=(64, 128, 3), dtype="uint8", tile=(64, 64), compression="zlib")
    pixels = read_all(path)
    assert np.array_equal(pixels[:, :64], tile)
    assert (pixels[:, 64:] == background).all()


@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000", "zlib", "lzw"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_corrupt_tile_is_an_error_that_names_the_place(path, compression, kept):
    tifffile.imwrite(path, noise(256, 384, 3) // 8, tile=(128, 128), compression=compression)
    offsets, counts = pieces(path)
    if kept:
        set_tag(path, "TileByteCounts", [*counts[:5], int(counts[5] * kept)])
    else:
        overwrite(path, offsets[5], bytes(counts[5]))
    with open_slide(path) as slide:
        slide.read(0, 0, 256, 256)
        with pytest.raises(InputError, match=r"Cannot read a at x 256, y 128 \(level 0\)"):
            slide.read(0, 0, 384, 256)


@pytest.mark.parametrize("filler", [b"\0", b"\xff", b"\x55"])
def test_damage_inside_a_jpeg_tile_is_not_decoded_as_grey(path, filler):
    tifffile.imwrite(path, noise(128, 128, 3), tile=(128, 128), compression="jpeg")
    [offset], [count] = pieces(path)
    overwrite(path, offset + count // 2, filler * (count // 4))
    with pytest.raises(InputError, match="x 0, y 0"):
        read_all(path)


def test_only_the_chosen_channels_are_decoded(path):
    tifffile.imwrite(path, noise(2, 64, 64), tile=(64, 64), compression="zlib")
    overwrite(path, pieces(path)[0][0], bytes(50))
    with open_slide(path) as slide:
        assert np.array_equal(slide.read(0, 0, 64, 64, channels=[1])[..., 0], noise(2, 64, 64)[1])


@pytest.mark.parametrize(
    "options", [{}, {"ome": True, "tile": (32, 32), "compression": "zlib"}, {"imagej": True}, {"metadata": None}]
)
def test_a_truncated_file_is_refused_at_opening(path, options):
    tifffile.imwrite(path, noise(2, 90, 90), **options)
    data = path.read_bytes()
    for part in np.linspace(0.0005, 0.97, 25):
        path.write_bytes(data[: int(len(data) * part)])
        with pytest.raises(InputError, match=r"Cannot open a\.tif"):
            open_slide(path)


@pytest.mark.parametrize("options", [{}, {"tile": (16, 16)}, {"compression": "zlib"}])
@pytest.mark.parametrize("side", [900_000, 4_000_000_000])
def test_an_absurd_header_is_refused(path, options, side):
    tifffile.imwrite(path, noise(32, 32), metadata=None, **options)
    with tifffile.TiffFile(path) as tiff:
        places = [tag.valueoffset for tag in tiff.pages[0].tags if tag.code in (256, 257, 278)]
    for place in places:
        overwrite(path, place, struct.pack("<I", side))
    with pytest.raises(InputError):
        open_slide(path)
