"""Simulated smears of whole nuclei with known DNA, among doublets, debris and blurred nuclei, under uneven light."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Stemline:
    dna_index: float
    fraction: float
    s: float = 0.08
    g2_m: float = 0.07


def contents(rng, stemlines, count, cv):
    """Return DNA indices, with each stemline and phase at exactly its share."""
    parts = []
    for line in stemlines:
        size = round(line.fraction * count)
        s, g2 = round(line.s * size), round(line.g2_m * size)
        parts.append(line.dna_index * np.concatenate([np.ones(size - s - g2), np.linspace(1, 2, s), np.full(g2, 2)]))
    dna = rng.permutation(np.concatenate(parts))
    return dna * rng.normal(1, cv, len(dna))


def smear(stemlines, count=900, *, seed=0, pixel_um=0.5, cv=0.03, reference_rows=0, pitch_um=24, gain=1.0):
    """Return the amount of stain and the light at each pixel, and the height of the diploid rows at the top."""
    rng = np.random.default_rng(seed)
    columns, pitch = int(np.ceil(np.sqrt(count))), round(pitch_um / pixel_um)
    dna = np.concatenate([rng.normal(1, cv, reference_rows * columns), contents(rng, stemlines, count, cv)])
    amount = np.zeros((-(-len(dna) // columns) * pitch + pitch, columns * pitch + pitch), np.float32)
    y, x = (np.mgrid[: 2 * pitch, : 2 * pitch] - pitch + 0.5) * pixel_um

    def nucleus(content, dx, dy, blur_um):
        radius, stretch, angle = 3.4 * content ** (1 / 3) * rng.normal(1, 0.06), rng.uniform(1, 1.1), rng.uniform(0, 7)
        u, v = (x - dx) * np.cos(angle) + (y - dy) * np.sin(angle), (y - dy) * np.cos(angle) - (x - dx) * np.sin(angle)
        body = (1 - ((u / stretch) ** 2 + (v * stretch) ** 2) / radius**2).clip(0) ** 0.25
        body *= 1 + cv2.GaussianBlur(rng.normal(0, 0.15 / pixel_um, body.shape), None, 0.5 / pixel_um)
        body = cv2.GaussianBlur(body, None, blur_um / pixel_um)
        return body * content * 30 / pixel_um**2 / body.sum()

    for place, content in enumerate(dna):
        (dx, dy), luck, angle = rng.uniform(-2, 2, 2), rng.random(), rng.uniform(0, 7)
        patch = nucleus(content, dx, dy, 2.0 if luck < 0.03 else 0.3)
        if luck > 0.92:  # a doublet
            apart = 3.4 * (content ** (1 / 3) + 1) * rng.uniform(0.7, 1)
            patch += nucleus(1.0, dx + apart * np.cos(angle), dy + apart * np.sin(angle), 0.3)
        elif luck > 0.8:  # a fragment, between four nuclei
            patch += nucleus(rng.uniform(0.02, 0.4), pitch_um / 2 - 1, pitch_um / 2 - 1, 0.3)
        row, column = divmod(place, columns)
        amount[row * pitch : (row + 2) * pitch, column * pitch : (column + 2) * pitch] += patch

    amount = amount[pitch // 2 :, pitch // 2 :] * gain
    down, across = np.linspace(-1, 1, amount.shape[0])[:, None], np.linspace(-1, 1, amount.shape[1])
    light = 1 + rng.uniform(-0.12, 0.12) * across + rng.uniform(-0.12, 0.12) * down - 0.12 * (across**2 + down**2)
    return amount, light.astype(np.float32), reference_rows * pitch


def as_fluorescence(amount, light, seed=0):
    return (100 + np.random.default_rng(seed).poisson((40 + 1000 * amount) * light)).astype(np.uint16)


def as_feulgen(amount, light, colour=(0.3, 1.0, 0.42), seed=0):
    rgb = 215 * light[..., None] * 10 ** (-0.4 * amount[..., None] * np.array(colour, np.float32))
    return (rgb + np.random.default_rng(seed).normal(0, 1, rgb.shape)).round().clip(0, 255).astype(np.uint8)
