import cmath

import numpy as np
import pytest
import shapely
from skimage.draw import disk

import qpcell
from qpcell.detectors.onnx.model import OnnxModel
from tests.detectors.onnx_graphs import darkness_model, linear_model, spots

STARDIST = {"decoder": "stardist", "normalisation": "unit"}


def in_order(xy):
    return np.array(sorted(map(tuple, xy))).reshape(-1, 2)


def star(column, row, rays):
    """StarDist's own rule: row + d sin, column + d cos, from the pixel's middle."""
    ends = [cmath.rect(ray, 2 * cmath.pi * index / len(rays)) for index, ray in enumerate(rays)]
    return shapely.Polygon([(column + 0.5 + end.real, row + 0.5 + end.imag) for end in ends])


@pytest.mark.parametrize("channels_last", [(False, False), (True, True), (False, True)])
@pytest.mark.parametrize(("grid", "count", "split"), [(1, 8, "joined"), (2, 32, "apart"), (4, 17, "reversed")])
def test_stardist_outline_follows_its_rays_in_every_layout(tmp_path, channels_last, grid, count, split):
    rays = np.linspace(4, 11, count)
    parts = {"joined": None, "apart": [[0], range(1, count + 1)], "reversed": [range(1, count + 1), [0]]}[split]
    weights = [[1, 0, 0]] + [[0, 0, 0]] * count
    path = linear_model(
        tmp_path / "m.onnx", weights, [0, *rays], STARDIST, grid=grid, channels_last=channels_last, split=parts
    )
    image = np.zeros((64, 64, 3), np.uint8)  # with 32 rays on a grid of 2, the distances are a cube
    image[20, 36, 0] = 204
    nuclei = OnnxModel(path).detect(image)
    (outline,) = nuclei.outlines.to_shapely()
    assert outline.equals_exact(star(36, 20, rays), 1e-5)
    assert nuclei.confidence == pytest.approx([0.8])


@pytest.mark.parametrize(("seed", "max_overlap"), [(0, 0.4), (1, 0.1), (2, 0.7)])
def test_stardist_suppression_equals_the_greedy_rule_by_brute_force(tmp_path, seed, max_overlap):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (64, 96, 3), np.uint8)
    weights = np.vstack([[0.999, 0.001, 0], np.column_stack([np.zeros(12), rng.uniform(2, 6, (12, 2))])])
    card = STARDIST | {"threshold": 0.85, "max_overlap": max_overlap}
    path = linear_model(tmp_path / "m.onnx", weights, [0] + [1] * 12, card, grid=2)

    values = image[::2, ::2] / 255 @ weights.T
    expected = []
    for row, column in sorted(np.argwhere(values[..., 0] >= 0.85), key=lambda at: -values[*at, 0]):
        shape = star(2 * column, 2 * row, values[row, column, 1:] + 1)
        if all((shape & kept).area <= max_overlap * min(shape.area, kept.area) for kept, _ in expected):
            expected.append((shape, (2 * column + 0.5, 2 * row + 0.5)))
    assert 10 < len(expected) < (values[..., 0] >= 0.85).sum() * 0.7
    assert in_order(OnnxModel(path).detect(image).centres_px).tolist() == in_order(xy for _, xy in expected).tolist()


@pytest.mark.parametrize("split", [None, [[0], range(1, 9), range(9, 12)]])
def test_stardist_classes_follow_the_background_plane(tmp_path, split):
    weights = [[1, 0, 0], *[[0, 0, 0]] * 8, [0, -1, -1], [0, 1, 0], [0, 0, 1]]
    card = STARDIST | {"classes": ["Tumor", "Stroma"]}
    path = linear_model(tmp_path / "m.onnx", weights, [0, *[5] * 8, 1, 0, 0], card, split=split)
    image = np.zeros((64, 64, 3), np.uint8)
    image[10, 10], image[40, 40] = (255, 10, 90), (255, 90, 10)
    assert OnnxModel(path).detect(image).class_codes.tolist() == [1, 0]
    unnamed = OnnxModel(linear_model(path, weights, [0, *[5] * 8, 1, 0, 0], STARDIST, split=split)).detect(image)
    assert unnamed.class_codes is None
    assert unnamed.outlines.to_shapely()[0].equals_exact(star(10, 10, [5] * 8), 1e-5)


def test_heat_map_peaks_within_the_least_diameter_merge_at_their_mean(tmp_path):
    centres = [(20.5, 30.5), (60.5, 30.5), (68.5, 30.5), (100.5, 80.5), (111.5, 80.5), (40.5, 100.5)]
    image = spots(centres, depths=[1, 1, 0.9, 1, 1, 0.4], sigma_px=2)
    nuclei = OnnxModel(darkness_model(tmp_path / "m.onnx")).detect(image)
    assert in_order(nuclei.centres_px).tolist() == [[20.5, 30.5], [64.5, 30.5], [100.5, 80.5], [111.5, 80.5]]
    assert shapely.area(nuclei.outlines.to_shapely()) == pytest.approx([np.pi * 5**2] * 4, rel=0.02)
    assert len(OnnxModel(tmp_path / "m.onnx", threshold=0.2).detect(image)) == 5


def test_heat_map_ignores_single_hot_pixels_and_survives_saturation(tmp_path):
    model = OnnxModel(darkness_model(tmp_path / "m.onnx"))
    assert len(model.detect(spots([(50.5, 50.5)], sigma_px=0.3))) == 0
    assert len(model.detect(np.zeros((256, 256, 3), np.uint8))) == 0


def test_coarse_heat_map_of_logits_with_a_plane_for_each_class(tmp_path):
    card = {"decoder": "heatmap", "logits": True, "classes": ["Positive", "Negative"]}
    path = linear_model(tmp_path / "m.onnx", [[-12, 0, 0], [0, 0, -12]], [6, 6], card, grid=2)
    image = spots([(20.5, 30.5)], sigma_px=4)
    image[..., 0] = spots([(80.5, 60.5)], sigma_px=4)[..., 0]
    nuclei = OnnxModel(path).detect(image)
    assert nuclei.centres_px.tolist() == [[21, 31], [81, 61]]
    assert nuclei.class_codes.tolist() == [1, 0]


def box_model(path, side, card):
    """Each cell of 8 pixels has a box of 30 x 20 on its first pixel; darkness of red and green scores the classes."""
    anchors = np.zeros((1, 6, (side // 8) ** 2))
    anchors[0, :2] = np.mgrid[:side:8, :side:8][::-1].reshape(2, -1)
    weights = [*[[0, 0, 0]] * 4, [-1, 0, 0], [0, -1, 0]]
    card = {"decoder": "boxes", "classes": ["A", "B"]} | card
    return linear_model(path, weights, [0, 0, 30, 20, 1, 1], card, grid=8, size=(side, side), anchors=anchors)


def test_boxes_are_suppressed_by_overlap_and_drawn_as_ellipses(tmp_path):
    model = OnnxModel(box_model(tmp_path / "m.onnx", 128, {}))
    image = np.full((128, 128, 3), 255, np.uint8)
    # From the first box, the second lies 8 px right (IoU 0.58) and the third 16 px down (0.11); the fourth is weak.
    image[40, 40, 0], image[40, 48, 0], image[56, 40, 1], image[88, 88, 0] = 0, 50, 100, 200
    nuclei = model.detect(image)
    assert nuclei.outlines.bounds() == pytest.approx(np.array([[25, 30, 55, 50], [25, 46, 55, 66]]))
    assert nuclei.class_codes.tolist() == [0, 1]
    assert shapely.area(nuclei.outlines.to_shapely()) == pytest.approx([np.pi * 15 * 10] * 2, rel=0.02)


def test_boxes_of_a_640_window_are_found_once_across_its_seams(tmp_path):
    centres = np.mgrid[24:1100:48, 24:600:48].reshape(2, -1).T - [0, 8]
    centres = np.vstack([centres[np.abs(centres[:, 0] - 480) > 40], [[480, 200], [480, 480]]])
    image = np.full((600, 1100, 3), (230, 210, 230), np.uint8)
    for x, y in centres:
        image[y - 4 : y + 5, x - 4 : x + 5] = (60, 70, 140)
    model = box_model(tmp_path / "m.onnx", 640, {})
    nuclei = qpcell.detect(image, model=model, pixel_size_um=0.5, stain="he", nuclei_only=True, tile_size_px=512)
    assert in_order(nuclei.table().geometry.centroids().round(1)) == pytest.approx(in_order(centres), abs=0.1)


@pytest.mark.parametrize(("inside_plane", "logits"), [(2, False), (1, True)])
def test_boundary_maps_part_touching_nuclei_and_recover_their_size(tmp_path, inside_plane, logits):
    image = np.zeros((96, 128, 1), np.uint8)
    for centre in [(40, 40), (40, 64)]:
        image[disk(centre, 10)] = 255
    image[40, 40:64] = image[80, 100:102] = 255  # a thread between them, and a speck, which the opening removes
    weights, bias = ([[0], [20], [0]], [0, -10, 0]) if logits else ([[-1], [0], [1]], [1, 0, 0])
    card = {"decoder": "boundary", "inside_plane": inside_plane, "logits": logits}
    nuclei = OnnxModel(linear_model(tmp_path / "m.onnx", weights, bias, card)).detect(image)
    assert nuclei.centres_px == pytest.approx(np.array([[40.5, 40.5], [64.5, 40.5]]), abs=0.3)
    for outline, x in zip(nuclei.outlines.to_shapely(), (40.5, 64.5), strict=True):
        whole = shapely.Point(x, 40.5).buffer(12)
        assert (outline & whole).area / (outline | whole).area > 0.93
    assert nuclei.confidence == pytest.approx([1, 1], abs=0.01)


@pytest.mark.parametrize("decoder", ["stardist", "heatmap", "boundary"])
@pytest.mark.parametrize("size", [("height", "width"), (96, 128)])
def test_tiles_change_nothing_even_if_the_network_pools_over_its_window(tmp_path, decoder, size):
    centres = np.mgrid[12:330:23, 12:250:23].reshape(2, -1).T + np.random.default_rng(0).uniform(-4, 4, (154, 2))
    image = spots(centres, 260, 340, 0.9, sigma_px=4)
    weights, bias = {
        "stardist": ([[0, -1, 0]] * 9, [0.95] + [8] * 8),
        "heatmap": ([[0, -1, 0]], [0.95]),
        "boundary": ([[0, 1, 0], [0, 0, 0], [0, -1, 0]], [0, 0, 0.95]),
    }[decoder]
    card = {"decoder": decoder, "normalisation": "unit", "halo_px": 24}
    share = 0.1 if size == (96, 128) else 0
    model = linear_model(tmp_path / "m.onnx", weights, bias, card, size=size, window_share=share)
    whole, tiled = (
        qpcell.detect(image, model=model, pixel_size_um=0.5, stain="he", tile_size_px=side, measurements=False).table()
        for side in (1024, 100)
    )
    assert len(whole) == len(centres)
    assert in_order(tiled.geometry.xy).tolist() == in_order(whole.geometry.xy).tolist()
    assert in_order(tiled.nucleus.xy).tolist() == in_order(whole.nucleus.xy).tolist()


@pytest.mark.parametrize("decoder", ["stardist", "heatmap", "boundary", "boxes"])
def test_an_empty_image_has_no_nuclei(tmp_path, decoder):
    planes = {"stardist": 9, "heatmap": 1, "boundary": 3}.get(decoder)
    path = tmp_path / "m.onnx"
    linear_model(path, [[0, 0, 0]] * planes, [0] * planes, {"decoder": decoder}) if planes else box_model(path, 128, {})
    assert len(OnnxModel(path).detect(np.full((128, 128, 3), 255, np.uint8))) == 0
