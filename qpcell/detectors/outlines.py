"""From a label image to smooth polygons."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qpcell.objects.geometry import Geometries

_RAYS = 24
_STEPS = 16
_ANGLES = np.arange(_RAYS) * (2 * np.pi / _RAYS)
DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_SHORTEST_RAY_PX = 0.5
# Takes out the pixels' steps, but leaves a long nucleus long, as a plain average would not.
_SMOOTHING = np.array([-1, 4, 10, 4, -1]) / 16


@dataclass(frozen=True, eq=False)
class Blobs:
    """The objects of a label image, as columns, in the reading order of their centres."""

    label: NDArray[np.intp]
    area_px: NDArray[np.intp]
    centres_px: NDArray[np.float64]
    reach_px: NDArray[np.float32]
    """From the centre to the furthest pixel."""
    mean: NDArray[np.float64]

    @classmethod
    def of(cls, labels: NDArray[np.int32], values: NDArray[np.float32]) -> Self:
        # Runs of one label along a row are a tenth as many as pixels.
        is_start = np.ones(labels.shape, bool)
        np.not_equal(labels[:, 1:], labels[:, :-1], out=is_start[:, 1:])
        starts = np.flatnonzero(is_start)
        runs = starts, labels.take(starts), np.diff(starts, append=labels.size), np.add.reduceat(values.ravel(), starts)
        starts, owner, length, total = (column[runs[1] != 0] for column in runs)
        y, x = np.divmod(starts, labels.shape[1])
        half = (length - 1) / 2
        area = np.bincount(owner, length).astype(np.intp)
        sums = (length * (x + half), length * y, total)
        centre_x, centre_y, mean = (np.bincount(owner, each) / np.maximum(area, 1) for each in sums)
        # On a binary grid, a centre is exactly the same point in every tile that sees it.
        centre_x, centre_y = np.rint(centre_x * 64) / 64, np.rint(centre_y * 64) / 64
        reach = np.zeros(len(area))
        np.maximum.at(reach, owner, (np.abs(x + half - centre_x[owner]) + half) ** 2 + (y - centre_y[owner]) ** 2)
        centres = np.column_stack([centre_x, centre_y]) + 0.5
        blobs = cls(np.arange(len(area)), area, centres, np.sqrt(reach, dtype=np.float32), mean)
        by_position = np.lexsort((centre_x, centre_y))
        return blobs[by_position[area[by_position] > 0]]

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))


def outlines(labels: NDArray[np.int32], blobs: Blobs) -> Geometries:
    """Return for each blob a polygon that is star-shaped about its centre and has exactly its area."""
    return polygons(blobs.centres_px, cast_rays(labels, blobs))


def polygons(centres_px: NDArray[np.float64], rays_px: NDArray[np.float64]) -> Geometries:
    return Geometries.from_vertices(centres_px[:, None] + rays_px[..., None] * DIRECTIONS)


def cast_rays(labels: NDArray[np.int32], blobs: Blobs) -> NDArray[np.float64]:
    """Return how far each blob's outline is from its centre, in each of `DIRECTIONS`."""
    # Each ray is as long as the stretch of it that lies on the blob.
    step = (blobs.reach_px + np.float32(0.7)) / _STEPS
    whole, part = np.divmod(blobs.centres_px, 1)
    # Rays from a blob near the border may leave the image.
    margin = int(blobs.reach_px.max(initial=0)) + 2
    padded = np.pad(labels, margin)
    width = padded.shape[1]
    start = ((whole[:, 1] + margin) * width + whole[:, 0] + margin).astype(np.int32)[:, None]
    part_x, part_y = part.astype(np.float32).T[..., None]
    own = blobs.label.astype(np.int32)[:, None]
    step_x, step_y = step[:, None] * DIRECTIONS[:, 0], step[:, None] * DIRECTIONS[:, 1]
    hits = np.zeros((len(step), _RAYS), np.uint8)
    for along in np.arange(_STEPS, dtype=np.float32) + np.float32(0.5):
        offset = np.floor(part_y + along * step_y) * width + np.floor(part_x + along * step_x)
        hits += padded.take(start + offset.astype(np.int32)) == own
    logs = np.log(np.maximum(hits * step[:, None].astype(float), _SHORTEST_RAY_PX))
    rays = np.exp(sum(weight * np.roll(logs, shift, axis=1) for shift, weight in enumerate(_SMOOTHING, -2)))
    areas = (rays * np.roll(rays, 1, axis=1)).sum(axis=1) * (np.sin(_ANGLES[1]) / 2)
    return rays * np.sqrt(blobs.area_px / areas)[:, None]
