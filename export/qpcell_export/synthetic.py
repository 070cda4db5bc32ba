"""Drawn images for what the public data lacks: fields with no cells at all, and crowded fluorescence."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from qpcell_export.samples import Sample

_SIDE_PX = 192
_DEBRIS_RGB = np.array([(30, 130, 100), (10, 120, 190), (25, 30, 25), (225, 110, 160), (200, 50, 90), (220, 190, 60)])
"""Green, blue and black ink, keratin, blood and yellow ink."""


def empty_field(channels: int, rng: Generator) -> Sample:
    """Draw pure noise of any strength and grain, or glass with dust, ink, flakes, pen marks and black borders."""
    shape = _SIDE_PX, _SIDE_PX, channels
    if rng.random() < 0.5:
        level = rng.uniform(0, rng.choice([120, 255]) if channels == 1 else 255)
        level = level + rng.normal(0, rng.choice([0, 20]), channels)
        grain = max(1, np.exp(rng.uniform(-1, 1.2)))
        side = round(_SIDE_PX / grain)
        noise = rng.choice(np.array([rng.normal, rng.uniform, rng.exponential]))(size=(side, side, channels))
        noise = noise[..., : rng.choice([1, channels])]
        noise = cv2.resize(noise, shape[:2], interpolation=cv2.INTER_LINEAR).reshape(*shape[:2], -1)
        if rng.random() < 0.5:
            # The search for an unknown scale enlarges camera noise into blobs the size of nuclei.
            noise = ndimage.gaussian_filter(noise, rng.uniform(0.5, 5 if channels == 1 else 2.5), axes=(0, 1))
        image = level + (noise - noise.mean()) / noise.std() * np.exp(rng.uniform(0, 4.6)) ** 0.5 * rng.uniform(1, 10)
    else:
        level = rng.uniform(195, 255) + rng.normal(0, 4, 3) if channels == 3 else rng.uniform(0, 60, 1)
        image = _soiled(np.full(shape, level, np.float32), rng) + rng.normal(0, rng.uniform(0, 4), shape)
    stain = "other" if channels == 3 else "fluorescence"
    return Sample(image=np.clip(image, 0, 255).round().astype(np.uint8), stain=stain)  # type: ignore[arg-type]


def _soiled(image: NDArray[np.float32], rng: Generator) -> NDArray[np.float32]:
    def place() -> list[int]:
        return rng.integers(0, _SIDE_PX, 2).tolist()

    def paint(cover: NDArray[np.float32], colour: ArrayLike, blur_px: float) -> None:
        image[:] += ndimage.gaussian_filter(cover, blur_px)[..., None] * (np.asarray(colour) - image)

    channels = image.shape[2]
    dirt = np.full(channels, rng.uniform(0, 110) if channels == 3 else rng.uniform(60, 255))
    specks, pen, border = np.zeros((3, _SIDE_PX, _SIDE_PX), np.float32)
    for _ in range(rng.integers(0, 25)):
        corners = place() + rng.normal(0, rng.uniform(0.3, 2.5 if channels == 3 else 1), (4, 2))
        cv2.fillPoly(specks, [corners.round().astype(np.int32)], 1)
    if rng.random() < 0.3:
        cv2.polylines(specks, [np.array([place() for _ in range(3)], np.int32)], False, 1, int(rng.integers(1, 4)))
    paint(specks, dirt, rng.uniform(0.4, 1.2))
    if channels == 3 and rng.random() < 0.6:
        # Noise of several grains, cut at a level, makes ragged blots; its contours make fibres.
        rough = sum(ndimage.gaussian_filter(rng.normal(size=pen.shape), px) * px**1.5 for px in (0.8, 2, 5, 12))
        rough = (rough - np.mean(rough)) / np.std(rough) - rng.uniform(0.3, 2)
        cover = rough * rng.uniform(1, 6) if rng.random() < 0.7 else 1 - np.abs(rough) * rng.uniform(3, 8)
        colour = _DEBRIS_RGB[rng.integers(len(_DEBRIS_RGB))] + rng.normal(0, 12, 3)
        paint(np.clip(cover, 0, 1) * rng.uniform(0.5, 1), colour, 0.6)
    if rng.random() < 0.5:
        cv2.line(pen, place(), place(), 1, int(rng.integers(50, 160)))
        grain = ndimage.gaussian_filter(rng.normal(size=pen.shape), rng.uniform(0.5, 3))
        pen *= np.clip(rng.uniform(0.6, 1) + grain / grain.std() * rng.uniform(0, 0.15), 0, 1)
        paint(pen, rng.uniform(0, 170, channels), rng.uniform(0.5, 5))
    if rng.random() < 0.3:
        cv2.rectangle(border, (0, 0), place(), 1, -1)
        paint(border, np.zeros(channels), 0)
    return image


def distant_field(samples: Sequence[Sample], rng: Generator) -> Sample:
    """Show tissue from so far that nuclei are specks. Glands must not pass for nuclei when the scale is sought."""
    sample = samples[int(rng.integers(len(samples)))]
    image = sample.reduced(sample.zoom / min(sample.zoom * rng.uniform(5, 10), min(sample.image.shape[:2]))).image
    image = np.pad(image, [(0, _SIDE_PX), (0, _SIDE_PX), (0, 0)], "symmetric")[:_SIDE_PX, :_SIDE_PX]
    return Sample(image=image.copy())


def cut_out_nuclei(samples: Sequence[Sample], rng: Generator) -> list[tuple[NDArray, NDArray]]:
    """Return the pixels and masks of a few whole nuclei of each fluorescence image, brought to a brightness of 1."""
    nuclei = []
    for sample in samples:
        labels = np.asarray(sample.labels)
        boxes = ndimage.find_objects(labels)
        for index in rng.permutation(len(boxes))[:12]:
            box = boxes[index]
            if box is None or any(s.start < 3 or s.stop > side - 3 for s, side in zip(box, labels.shape, strict=True)):
                continue
            box = tuple(slice(s.start - 3, s.stop + 3) for s in box)
            mask, pixels = labels[box] == index + 1, sample.image[box][..., 0].astype(np.float32)
            if mask.sum() > 200 and pixels[mask].mean() > 30:
                nuclei.append((pixels / pixels[mask].mean(), mask.astype(np.float32)))
    return nuclei


def crowded_field(nuclei: Sequence[tuple[NDArray, NDArray]], rng: Generator) -> Sample:
    """Pack real nuclei into clumps and aligned rows, touching and a little overlapping, as they lie in a section."""
    side, box = 320, 96
    full = side + 2 * box
    light, labels = np.zeros((full, full), np.float32), np.zeros((full, full), np.uint16)
    direction, crowding = (
        cv2.resize(rng.normal(size=(5, 5)), (full, full), interpolation=cv2.INTER_CUBIC) for _ in range(2)
    )
    area_px, stretch, overlap = rng.uniform(280, 480), rng.uniform(1, 2.2), rng.uniform(0.05, 0.3)
    spread, adding, grain = rng.uniform(0.05, 0.35), rng.uniform(0, 0.7), rng.uniform(0, 0.25)
    first = rng.integers(len(nuclei))
    for x, y in rng.integers(box // 2 - 10, box // 2 + side + 10, (rng.integers(300, 2500), 2)):
        if crowding[y, x] < -0.7 or labels[y + box // 2, x + box // 2]:
            continue
        pixels, mask = nuclei[int(first + rng.integers(40)) % len(nuclei)]
        size, long = np.sqrt(area_px * rng.lognormal(0, 0.35) / mask.sum()), np.sqrt(rng.uniform(1, stretch))
        angle = direction[y, x] + rng.normal(0, 0.3)
        matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [long, 1 / long] * size
        affine = np.column_stack([matrix, box / 2 - matrix @ np.array(mask.shape[::-1]) / 2])
        cover = cv2.warpAffine(mask, affine, (box, box))
        window, inside = np.s_[y : y + box, x : x + box], cover > 0.5
        taken = labels[window] > 0
        if (inside & taken).sum() > overlap * inside.sum():
            continue
        glow = cv2.warpAffine(pixels, affine, (box, box)) * cv2.GaussianBlur(cover, (0, 0), 1)
        glow *= rng.lognormal(0, spread)
        labels[window][inside & (~taken | (glow > light[window]))] = labels.max() + 1
        light[window] = np.maximum(light[window], glow) + adding * np.minimum(light[window], glow)
    chromatin = ndimage.gaussian_filter(rng.normal(size=light.shape), rng.uniform(0.8, 2))
    light = light * (1 + grain * chromatin / chromatin.std()) + ndimage.gaussian_filter(light, 8) * rng.uniform(0, 0.6)
    field = np.s_[box:-box, box:-box]
    image = np.clip(light[field] * (204 / max(np.percentile(light[field], 99.8), 1)), 0, 255).astype(np.uint8)
    return Sample(image=image[..., None], zoom=1.5, labels=labels[field].copy(), stain="fluorescence")
