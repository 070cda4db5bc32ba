"""Crops, their targets and their restaining, against geometry worked out by hand."""

import cv2
import numpy as np
import pytest
import torch

from qpcell_export import synthetic
from qpcell_export.crops import Atlas
from qpcell_export.network import Points
from qpcell_export.optics import blur, compress
from qpcell_export.samples import Sample
from qpcell_export.staining import Staining
from tests.export.builders import disc_centres, discs


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def near_centres(crops):
    return Points(*(crops.centres().heat > 0.8).nonzero().unbind(1))


@pytest.mark.parametrize("zoom", [1, 2])
def test_rays_and_areas_are_in_the_models_pixels(zoom):
    crops = Atlas([discs(7 * zoom, 96 * zoom, 24 * zoom, zoom=zoom)]).crop(4, 64, scaling=1)
    truth = crops.outlines(near_centres(crops))
    assert len(truth.rays_px) > 20
    assert truth.rays_px.mean(1).numpy() == pytest.approx(7, abs=0.3)
    assert truth.area_px.numpy() == pytest.approx(np.pi * 49, rel=0.06)


def test_rays_end_where_the_pixels_of_a_turned_and_stretched_crop_change():
    crops = Atlas([discs(16, 384, 64, zoom=2)]).crop(8, 96, scaling=1.3)
    points = near_centres(crops)
    rays, red = crops.outlines(points).rays_px, crops.pixels()[0][:, 0]
    angles = torch.arange(32) * (2 * torch.pi / 32)
    for beyond_px, in_nucleus in ((-1.5, True), (1.5, False)):
        ends = points.centres_px()[:, None] + (rays + beyond_px)[..., None] * torch.stack(
            [angles.cos(), angles.sin()], 1
        )
        shown = ((ends > 0) & (ends < 96)).all(2)
        x, y = ends[shown].long().T
        dark = red[points.image[:, None].expand(-1, 32)[shown], y, x] < 155
        assert (dark == in_nucleus).float().mean() > 0.995


def test_points_give_centres_and_classes_but_no_outlines():
    sample = discs(labels=None, points_xy=disc_centres(), classes=np.full(16, 2))
    crops = Atlas([sample]).crop(4, 64, scaling=1)
    points = near_centres(crops)
    truth = crops.outlines(points)
    assert truth.nucleus.all()
    assert not truth.outlined.any()
    assert truth.kind.unique().tolist() == [2]
    assert crops.pixels()[0][points.image, 0, 2 * points.row, 2 * points.column].max() < 100


def test_background_outside_the_labelled_area_is_unknown():
    image = np.zeros((64, 64, 1), np.uint8)
    image[:, 32:] = 255
    crops = Atlas([Sample(image=image, labelled=image[..., 0] > 0)]).crop(6, 32, scaling=1)
    pixels, inside = (torch.nn.functional.avg_pool2d(each.float(), 2)[:, 0] for each in crops.pixels())
    known = crops.centres().known
    assert known[pixels == 255].all()
    assert known[(pixels == 0) & (inside == 1)].unique().tolist() == [False]


def test_samples_are_drawn_by_weight():
    drawn = Atlas([discs(weight=1), discs(weight=0), discs(weight=3)]).crop(4000, 16).sample
    assert np.bincount(drawn) / 4000 == pytest.approx([0.25, 0, 0.75], abs=0.03)


@pytest.mark.parametrize("channels", [1, 3])
def test_restained_nuclei_stay_under_their_labels(channels):
    samples = [discs(side=192)]
    crops = Atlas(samples).crop(48, 64, scaling=1)
    image, clean = Staining(samples, channels, palette=samples, redrawn=0.5)(crops)
    assert image.shape == (48, channels, 64, 64)
    assert 0 <= image.min() < image.max() <= 255
    nucleus, inside, grey = crops.outline_ids() > 0, crops.pixels()[1], clean.mean(1, keepdim=True)
    contrast = torch.stack([g[n].mean() - g[~n & i].mean() for g, n, i in zip(grey, nucleus, inside, strict=True)])
    assert (contrast * (1 if channels == 1 else -1) > 0).float().mean() > 0.85


def test_blur_and_compression_resemble_opencvs():
    image = np.random.default_rng(0).normal(128, 12, (64, 64)).round().astype(np.uint8)
    batch, each = torch.from_numpy(image).float()[None, None], torch.ones(1, 1, 1, 1)
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.5)
    assert blur(batch, 1.5 * each)[0, 0, 8:-8, 8:-8].numpy() == pytest.approx(blurred[8:-8, 8:-8], abs=0.02)
    real = cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_GRAYSCALE)
    assert (compress(batch, 0.6 * each) - batch).std() == pytest.approx((real - image.astype(float)).std(), rel=0.15)


def test_a_crowded_field_is_bright_where_it_is_labelled():
    rng, plain = np.random.default_rng(0), discs(10, 128, 32)
    source = Sample(image=(plain.labels[..., None] > 0) * np.uint8(200), labels=plain.labels)
    field = synthetic.crowded_field(synthetic.cut_out_nuclei([source], rng), rng)
    assert field.labels.max() > 50
    assert field.image[field.labels > 0].mean() > 3 * field.image[field.labels == 0].mean()
