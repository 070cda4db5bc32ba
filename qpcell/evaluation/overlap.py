"""Which predicted outlines overlap which true ones, and by how much."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.evaluation.assignment import Indices
from qpcell.evaluation.intersection import shared_areas
from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import ranges
from qpcell.objects.raster import pixel_runs

Outlines = Geometries | NDArray[np.integer]
"""Polygons, or a label image: 0 is background, and the objects are its other values in rising order."""

Areas = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Overlaps:
    """Every overlapping pair of a predicted and a true object, with areas in square pixels."""

    predicted: Indices
    truth: Indices
    shared: Areas
    predicted_areas: Areas
    """One per predicted object, paired or not."""
    truth_areas: Areas
    foreground: tuple[float, float, float]
    """The area covered by any prediction, by any true object, and by both."""

    @property
    def unions(self) -> Areas:
        return self.predicted_areas[self.predicted] + self.truth_areas[self.truth] - self.shared

    @property
    def ious(self) -> Areas:
        return self.shared / self.unions


def find_overlaps(predicted: Outlines, truth: Outlines, grids: Iterable[tuple[int, ...]] = ()) -> Overlaps:
    """Intersect two sets of outlines, each of which may also overlap itself.

    Polygons meet polygons exactly, with no raster. Against a label image, a polygon is the pixels of that image whose
    centres it holds. `grids` are the shapes of the label images that either side's polygons were traced from.
    """
    shapes = [*grids, *(side.shape for side in (predicted, truth) if not isinstance(side, Geometries))]
    if not shapes and isinstance(predicted, Geometries) and isinstance(truth, Geometries):
        return _polygon_overlaps(predicted.to_shapely(), truth.to_shapely())
    if len(set(shapes)) > 1 or len(shapes[0]) != 2:
        raise InputError(f"Label images must have one plane and the same size, but their shapes are {shapes}.")
    return _pixel_overlaps(_Spans.of(predicted, shapes[0]), _Spans.of(truth, shapes[0]))


@dataclass(frozen=True, eq=False)
class _Spans:
    """Objects as stretches of an image's flattened pixels, in order of their starts."""

    owner: Indices
    start: Indices
    stop: Indices
    count: int

    @classmethod
    def of(cls, outlines: Outlines, shape: tuple[int, ...]) -> _Spans:
        if isinstance(outlines, Geometries):
            runs = pixel_runs(outlines, shape[1], shape[0])
            start = runs.row.astype(np.int64) * shape[1] + runs.start
            order = np.argsort(start)
            return cls(runs.owner[order], start[order], (start + runs.lengths)[order], len(outlines))
        flat = outlines.ravel()
        edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
        filled = np.flatnonzero(flat[edges[:-1]])
        labels, owner = np.unique(flat[edges[filled]], return_inverse=True)
        return cls(owner, edges[filled], edges[filled + 1], len(labels))

    def areas(self) -> Areas:
        return np.bincount(self.owner, self.stop - self.start, self.count).astype(np.float64)


def _pixel_overlaps(predicted: _Spans, truth: _Spans) -> Overlaps:
    first = np.searchsorted(np.maximum.accumulate(truth.stop), predicted.start, side="right")
    counts = np.maximum(np.searchsorted(truth.start, predicted.stop) - first, 0)
    ours, theirs = np.repeat(np.arange(len(first)), counts), ranges(first, counts)
    shared = np.minimum(predicted.stop[ours], truth.stop[theirs]) - np.maximum(
        predicted.start[ours], truth.start[theirs]
    )
    met = shared > 0
    pairs, pair = np.unique(
        predicted.owner[ours[met]].astype(np.int64) * truth.count + truth.owner[theirs[met]], return_inverse=True
    )
    covered = _covered(predicted), _covered(truth)
    return Overlaps(
        *np.divmod(pairs, max(truth.count, 1)),
        np.bincount(pair, shared[met]).astype(np.float64),
        predicted.areas(),
        truth.areas(),
        (*covered, sum(covered) - _covered(predicted, truth)),
    )


def _covered(*sides: _Spans) -> float:
    """Count the pixels in any span. Sorting starts and stops apart changes no pixel's depth of cover."""
    start = np.sort(np.concatenate([side.start for side in sides]))
    stop = np.sort(np.concatenate([side.stop for side in sides]))
    return float((stop - np.maximum(start, np.concatenate([[0], stop[:-1]]))).sum())


def _polygon_overlaps(predicted: NDArray[np.object_], truth: NDArray[np.object_]) -> Overlaps:
    predicted, truth = _valid(predicted), _valid(truth)
    ours, theirs = shapely.STRtree(truth).query(predicted)
    shared = shared_areas(predicted, truth, ours, theirs)
    ours, theirs, shared = ours[shared > 0], theirs[shared > 0], shared[shared > 0]
    (our_cover, our_cuts), (their_cover, their_cuts) = _without_self_overlap(predicted), _without_self_overlap(truth)
    cut = our_cuts[ours] | their_cuts[theirs]
    both = shared[~cut].sum() + shared_areas(our_cover, their_cover, ours[cut], theirs[cut]).sum()
    foreground = float(shapely.area(our_cover).sum()), float(shapely.area(their_cover).sum()), float(both)
    return Overlaps(ours, theirs, shared, shapely.area(predicted), shapely.area(truth), foreground)


def _valid(shapes: NDArray[np.object_]) -> NDArray[np.object_]:
    """Hand-drawn outlines often cross themselves, which GEOS will not intersect."""
    shapes[shapely.is_missing(shapes)] = shapely.Polygon()
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    return shapes


def _without_self_overlap(shapes: NDArray[np.object_]) -> tuple[NDArray[np.object_], NDArray[np.bool_]]:
    """Cut from each shape what earlier ones cover, so that areas add up. Also return which shapes were cut."""
    later, earlier = shapely.STRtree(shapes).query(shapes)
    later, earlier = later[earlier < later], earlier[earlier < later]
    met = shared_areas(shapes, shapes, later, earlier) > 0
    later, earlier, rest = later[met], earlier[met], shapes.copy()
    cut = np.isin(np.arange(len(shapes)), later)
    while len(later):
        rows, first = np.unique(later, return_index=True)
        rest[rows] = shapely.difference(rest[rows], shapes[earlier[first]])
        later, earlier = np.delete(later, first), np.delete(earlier, first)
    return rest, cut
