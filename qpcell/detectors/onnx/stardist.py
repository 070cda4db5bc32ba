"""StarDist (Schmidt et al., 2018): a probability and a fan of distances for each cell of a grid."""

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from qpcell.detectors.detector import Nuclei
from qpcell.detectors.onnx.card import Card
from qpcell.detectors.onnx.decoder import Candidates, Decoder, Floats, MisfitError, Outputs, fans, probabilities
from qpcell.objects.geometry import Geometries

_FEWEST_RAYS = 4
_SHORTEST_RAY_PX = 0.01


def _candidates(outputs: Outputs, card: Card) -> Candidates:
    maps, cell_px = outputs.maps()
    if len(maps) == 1:
        probability, distances, classes = np.split(maps[0], [1, len(maps[0]) - _class_planes(maps[0])])
    else:
        probability, *between, distances = sorted(maps, key=len)
        classes = between[0] if between else probability[:0]
    classes = classes[1:] if card.classes else classes[:0]  # the first is the background
    if len(probability) != 1 or len(distances) < _FEWEST_RAYS or len(classes) != len(card.classes):
        raise MisfitError
    confidence = probabilities(probability[0], card)
    rows, columns = np.nonzero(confidence >= card.threshold)
    # StarDist measures from the first pixel of a cell, not from its middle.
    xy = np.column_stack([columns, rows]).astype(float) * cell_px + 0.5
    rays = np.maximum(distances[:, rows, columns].T, _SHORTEST_RAY_PX)
    found = Candidates(xy, confidence[rows, columns], rays, classes[:, rows, columns].T)
    # An outline that reaches beyond the halo would depend on the tiles.
    return found[rays.max(axis=1) <= card.halo_px]


def _class_planes(joined: Floats) -> int:
    """Count the last planes that are class probabilities, and not distances: they add up to 1 everywhere."""
    totals = np.cumsum(joined[:0:-1, ::8, ::8], axis=0)
    return int(np.flatnonzero((np.abs(totals - 1) < 0.005).all(axis=(1, 2))).max(initial=-1)) + 1


def _nuclei(found: Candidates, card: Card) -> Nuclei:
    survivors = found[_survivors(found, card.max_overlap)]
    return survivors.outlined(Geometries.from_vertices(fans(survivors.xy, survivors.sizes_px)))


def _survivors(found: Candidates, max_overlap: float) -> NDArray[np.bool_]:
    """From the most probable down, an outline removes those that share more than `max_overlap` of the smaller one."""
    xy, rays = found.xy, found.sizes_px
    vertices = fans(xy, rays)
    areas = (rays * np.roll(rays, 1, axis=1)).sum(axis=1) * (np.sin(2 * np.pi / rays.shape[1]) / 2)
    low, high = vertices.min(axis=1), vertices.max(axis=1)
    middles, sizes = (low + high) / 2, high - low
    tree, largest = KDTree(middles), sizes.max(initial=0)
    waiting, kept = np.ones(len(xy), bool), np.zeros(len(xy), bool)
    for best in np.argsort(-found.confidence, kind="stable"):
        if not waiting[best]:
            continue
        waiting[best], kept[best] = False, True
        near = np.array(tree.query_ball_point(middles[best], (sizes[best].max() + largest) / 2, p=np.inf))
        near = near[waiting[near]]
        allowed = max_overlap * np.minimum(areas[near], areas[best])
        # Most pairs are settled by their bounding boxes, or by a circle that lies in both outlines.
        at_most = (np.minimum(high[near], high[best]) - np.maximum(low[near], low[best])).clip(0).prod(axis=1)
        near, allowed = near[at_most > allowed], allowed[at_most > allowed]
        removed = _shared_circle_area(vertices[near], vertices[best]) > allowed
        if not removed.all():
            shared = shapely.intersection(shapely.polygons(vertices[near[~removed]]), shapely.polygons(vertices[best]))
            removed[~removed] = shapely.area(shared) > allowed[~removed]
        waiting[near[removed]] = False
    return kept


def _shared_circle_area(others: Floats, own: Floats) -> Floats:
    """Return, for each of the other outlines, the area of a circle that lies in both it and `own`, or 0."""
    pairs = np.stack(np.broadcast_arrays(others @ [1, 1j], own @ [1, 1j]), axis=1)
    starts = pairs - pairs.mean(axis=(1, 2), keepdims=True)
    ends = np.roll(starts, -1, axis=2)
    edges = ends - starts
    nearest = starts + edges * (-(starts / edges).real).clip(0, 1)
    surrounded = (np.angle(ends * starts.conj()).sum(axis=2) > np.pi).all(axis=1)
    return np.pi * np.abs(nearest).min(axis=(1, 2)) ** 2 * surrounded


DECODER = Decoder(
    "a probability [1, 1, rows, columns] and distances [1, rays, rows, columns], apart or joined in that order, "
    "then a plane for the background and each class if classes are named",
    _candidates,
    _nuclei,
    {"normalisation": "percentile"},
)
