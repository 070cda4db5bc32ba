import numpy as np
import pytest
import shapely
import tifffile
import zarr
from PIL import Image
from scipy import ndimage
from skimage import data as pictures

from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.labels import reader
from qpcell.objects.formats.labels.reader import from_array
from qpcell.objects.geometry import Geometries
from qpcell.objects.reading import read_objects
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.slides.opening import open_slide


def example():
    """A square with a hole, and an object in two parts that touches the image's corner."""
    labels = np.zeros((20, 30), np.uint16)
    labels[2:8, 3:9], labels[4:6, 5:7] = 7, 0
    labels[10:12, 10:13] = labels[18:, 27:] = 300
    return labels


EXAMPLE_SHAPES = [
    shapely.box(3, 2, 9, 8) - shapely.box(5, 4, 7, 6),
    shapely.box(10, 10, 13, 12) | shapely.box(27, 18, 30, 20),
]


def pixel_union(mask):
    rows, columns = np.nonzero(mask)
    return shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1))


def objects_of(shapes, slide=None, **columns):
    columns.setdefault("object_type", ObjectType.DETECTION)
    return Objects.of(ObjectTable.of(Geometries.from_shapely(shapes), **columns), slide and {"slide": slide})


def save_zarr(path, labels):
    zarr.create_array(path, data=labels, chunks=(8, 8))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.tif", tifffile.imwrite),
        ("A.TIFF", lambda path, labels: tifffile.imwrite(path, labels.astype(np.float32), rowsperstrip=3)),
        ("a.ome.tif", lambda path, labels: tifffile.imwrite(path, labels.astype(np.int32), tile=(16, 16))),
        ("big-endian.tif", lambda path, labels: tifffile.imwrite(path, labels, byteorder=">")),
        ("é.png", lambda path, labels: Image.fromarray(labels).save(path)),
        ("a.npy", lambda path, labels: np.save(path, labels.astype(np.uint64))),
        ("a.zarr", save_zarr),
    ],
)
def test_every_container_gives_the_same_detections(tmp_path, name, save):
    save(tmp_path / name, example())
    objects = read_objects(tmp_path / name)
    assert shapely.equals(objects.to_shapely(), EXAMPLE_SHAPES).all()
    assert objects.table().measurements["Label"].tolist() == [7, 300]
    assert set(objects.table().types) == {ObjectType.DETECTION}
    assert objects.provenance["slide"] == {"width": 30, "height": 20, "pixel_size_um": None, "pixel_size_xy_um": None}


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_palette_only_colours_the_labels(tmp_path, name):
    picture = Image.fromarray(example().clip(0, 9).astype(np.uint8))
    picture.putpalette(np.random.default_rng(0).integers(0, 256, 768).tolist())
    picture.save(tmp_path / name)
    assert read_objects(tmp_path / name).table().measurements["Label"].tolist() == [7, 9]


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "RGBA", "LA"])
def test_a_binary_mask_gives_its_pieces(tmp_path, mode):
    Image.fromarray(example() > 0).convert(mode).save(tmp_path / "mask.png")
    assert shapely.area(read_objects(tmp_path / "mask.png").to_shapely()).tolist() == [32, 6, 6]


@pytest.fixture(params=["whole", "in bands"])
def _banding(request, monkeypatch):
    if request.param == "in bands":
        monkeypatch.setattr(reader, "_PIXELS_AT_ONCE", 50)
        monkeypatch.setattr(reader, "_BLOCK_WIDTH_PX", 16)
        monkeypatch.setattr(reader, "_CORNERS_AT_ONCE", 10)


@pytest.mark.usefixtures("_banding")
@pytest.mark.parametrize("seed", range(12))
def test_outlines_are_valid_and_cover_exactly_their_pixels(tmp_path, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 2, 3, 2**40], rng.integers(1, 36, 2), p=[0.25, 0.65, 0.05, 0.05])
    tifffile.imwrite(tmp_path / "a.tif", labels, **({"tile": (16, 16)} if seed % 2 else {"rowsperstrip": 1}))
    table = read_objects(tmp_path / "a.tif").table()
    shapes = table.geometry.to_shapely()
    assert sorted(table.measurements["Label"]) == sorted(set(labels.flat) - {0})
    assert shapely.is_valid(shapes).all()
    assert shapely.equals(shapes, [pixel_union(labels == each) for each in table.measurements["Label"]]).all()


@pytest.mark.usefixtures("_banding")
@pytest.mark.parametrize("seed", range(12))
def test_the_pieces_of_a_mask_are_its_connected_components(tmp_path, seed):
    mask = np.random.default_rng(seed).random((40, 37)) < 0.45 + seed * 0.03
    tifffile.imwrite(
        tmp_path / "a.tif", mask * np.uint8(255), **({"tile": (16, 16)} if seed % 2 else {"rowsperstrip": 1})
    )
    shapes = read_objects(tmp_path / "a.tif").to_shapely()
    components, count = ndimage.label(mask)
    x, y = shapely.get_coordinates(shapely.point_on_surface(shapes)).astype(int).T
    assert sorted(components[y, x]) == list(range(1, count + 1))
    assert shapely.is_valid(shapes).all()
    assert shapely.equals(shapes, [pixel_union(components == each) for each in components[y, x]]).all()


def test_each_of_nested_rings_keeps_its_own_hole():
    distance = np.maximum(*np.abs(np.mgrid[-7:8, -7:8]))
    assert shapely.area(from_array(distance % 2 == 1).to_shapely()).tolist() == [56, 40, 24, 8]


def test_an_empty_image_has_no_objects():
    assert len(from_array(np.zeros((5, 5), int))) == 0


def test_a_stack_gives_objects_on_each_plane(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", np.stack([example(), example() * 0, example()]), metadata={"axes": "ZYX"})
    assert read_objects(tmp_path / "a.ome.tif").table().planes[:, 1].tolist() == [0, 0, 2, 2]


def test_a_small_mask_is_scaled_to_its_slide(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", example())
    shapes = read_objects(tmp_path / "a.tif", slide=np.zeros((80, 120, 3), np.uint8)).to_shapely()
    assert shapes[0].bounds == (12, 8, 36, 32)
    with pytest.raises(InputError, match="not the shape of"):
        read_objects(tmp_path / "a.tif", slide=np.zeros((120, 120, 3), np.uint8))


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (pictures.immunohistochemistry, "colour picture"),
        (lambda: pictures.immunohistochemistry()[..., 0], "photograph"),
        (pictures.camera, "photograph"),
        (lambda: example() / 2, "fractions"),
        (lambda: -example().astype(int), "negative"),
        (lambda: np.dstack([example(), example() // 2]), "2 different channels"),
    ],
)
def test_other_images_are_refused(pixels, cause):
    with pytest.raises(InputError, match=cause):
        from_array(pixels())


def test_a_pickled_array_is_not_loaded(tmp_path):
    np.save(tmp_path / "a_seg.npy", {"masks": example()})
    with pytest.raises(InputError, match="plain array"):
        read_objects(tmp_path / "a_seg.npy")


def test_the_labels_of_an_ome_zarr_image_are_found(tmp_path):
    zarr.create_group(tmp_path / "a.zarr" / "labels", zarr_format=2)
    from_array(example()).write(tmp_path / "a.zarr" / "labels" / "nuclei", "ome.zarr")
    assert shapely.equals(read_objects(tmp_path / "a.zarr").to_shapely(), EXAMPLE_SHAPES).all()
    from_array(example() > 7).write(tmp_path / "a.zarr" / "labels" / "cells", "ome.zarr")
    with pytest.raises(InputError, match="2 label images"):
        read_objects(tmp_path / "a.zarr")
    assert len(read_objects(tmp_path / "a.zarr" / "labels" / "nuclei")) == 2


def levels_of(path):
    if path.is_dir():
        group = zarr.open_group(path, mode="r")
        return [group[each["path"]][:] for each in group.attrs["multiscales"][0]["datasets"]]
    with tifffile.TiffFile(path) as file:
        return [level.asarray() for level in file.series[0].levels]


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
def test_written_pixels_are_those_whose_centres_are_inside(tmp_path, name):
    rng = np.random.default_rng(1)
    centres = [*rng.uniform(0, (2300, 700), (30, 2)), (512, 512), (2299, 699), (0, 0)]
    shapes = shapely.difference(
        shapely.buffer(shapely.points(centres), 40.3), shapely.buffer(shapely.points(centres), 9)
    )
    shapes = shapely.transform(shapes, lambda xy: xy.round(2))
    table = objects_of(shapes).table()
    slide = {"width": 2300, "height": 700, "pixel_size_xy_um": [0.25, 0.5]}
    Objects(lambda: [table[:11], table[11:]], {"slide": slide}).write(tmp_path / name)

    expected, on_edge = np.zeros((700, 2300), int), np.zeros((700, 2300), bool)
    for label, (shape, (x, y)) in enumerate(zip(shapes, np.array(centres, int), strict=True), 1):
        window = np.s_[max(y - 50, 0) : min(y + 50, 700), max(x - 50, 0) : min(x + 50, 2300)]
        pixels = shapely.points(*np.mgrid[window][::-1] + 0.5)
        expected[window][shapely.contains_xy(shape, *np.mgrid[window][::-1] + 0.5)] = label
        on_edge[window] |= shapely.dwithin(shapely.boundary(shape), pixels, 1e-6)
    full, small = levels_of(tmp_path / name)
    assert np.array_equal(full[~on_edge], expected[~on_edge])
    assert np.array_equal(small, full[::4, ::4])
    with open_slide(tmp_path / name) as image:
        assert image.pixel_size_xy_um == (0.25, 0.5)


@pytest.mark.parametrize("name", ["a.ome.tif", "a.ome.zarr"])
def test_with_no_slide_the_image_ends_with_the_objects_and_has_no_pixel_size(tmp_path, name):
    objects_of(EXAMPLE_SHAPES).write(tmp_path / name)
    assert np.array_equal(levels_of(tmp_path / name)[0], (example() > 0).astype(int) + (example() > 7))
    with open_slide(tmp_path / name) as image:
        assert image.describe()["tagged_pixel_size_xy_um"] is None
    assert shapely.equals(read_objects(tmp_path / name).to_shapely(), EXAMPLE_SHAPES).all()


def test_labels_past_16_bits_do_not_wrap(tmp_path):
    labels = np.arange(1, 260 * 260 + 1).reshape(260, 260).repeat(2, axis=1)
    from_array(labels).write(tmp_path / "a.tif")
    assert np.array_equal(tifffile.imread(tmp_path / "a.tif"), labels)


def test_annotations_do_not_hide_cells(tmp_path):
    shapes = [shapely.box(1, 1, 3, 3), shapely.box(0, 0, 4, 4)]
    objects_of(shapes, object_type=[ObjectType.CELL, ObjectType.ANNOTATION]).write(tmp_path / "a.tif")
    assert tifffile.imread(tmp_path / "a.tif").tolist() == [[0, 0, 0], [0, 1, 1], [0, 1, 1]]


def test_the_same_objects_give_the_same_bytes(tmp_path):
    first, second = (objects_of(EXAMPLE_SHAPES).write(tmp_path / name) for name in ("a.tif", "b.tif"))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        (objects_of([shapely.Point(1, 2)]), "has an area"),
        (objects_of(EXAMPLE_SHAPES, plane=[(-1, 0, 0), (-1, 1, 0)]), "several z or t planes"),
        (objects_of([shapely.box(0, 0, 1e9, 5)]), "past the limit"),
    ],
)
def test_what_a_label_image_cannot_hold_is_refused(tmp_path, objects, cause):
    with pytest.raises(InputError, match=cause):
        objects.write(tmp_path / "a.ome.tif")
    assert not any(tmp_path.iterdir())


def test_real_labels_survive_tracing_and_painting(data, tmp_path):
    folders = sorted(data.glob("*/*/labels"))
    assert folders
    for folder in folders:
        path = min(folder.iterdir())
        objects = read_objects(path)
        painted = tifffile.imread(objects.write(tmp_path / "a.tif"))
        values = np.insert(objects.table().measurements["Label"], 0, 0)
        assert np.array_equal(values[painted], np.asarray(Image.open(path))), path
