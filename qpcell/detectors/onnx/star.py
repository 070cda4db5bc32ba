"""The decoder of qpcell's own networks: a centre, a confidence and a fan of rays for each candidate."""

import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.detector import Nuclei
from qpcell.detectors.onnx.card import Card
from qpcell.detectors.onnx.decoder import Candidates, Decoder, MisfitError, Outputs, fans
from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import ranges

_SHORTEST_RAY_PX = 0.5


def star_polygons(
    centres_px: NDArray[np.floating], rays_px: NDArray[np.floating], confidence: NDArray[np.floating], threshold: float
) -> tuple[Geometries, NDArray[np.int64]]:
    """Return the outlines of the confident candidates, and which candidates they are.

    A centre inside a stronger candidate's outline is dropped whether or not that one survives, so that
    no chain of decisions reaches beyond a tile's halo.
    """
    kept = np.flatnonzero((confidence >= threshold) & np.isfinite(rays_px).all(axis=1))
    centres = centres_px[kept].astype(np.float64)
    rays = np.maximum(rays_px[kept], _SHORTEST_RAY_PX)
    free = ~_covered(centres, rays, confidence[kept])
    return Geometries.from_vertices(fans(centres[free], rays[free])), kept[free]


def _covered(
    centres: NDArray[np.float64], rays: NDArray[np.floating], confidence: NDArray[np.floating]
) -> NDArray[np.bool_]:
    reach = rays.max(axis=1)
    by_y = np.argsort(centres[:, 1], kind="stable")
    x, y = centres.T.copy()
    first, last = np.searchsorted(y[by_y], [y - reach, y + reach])
    strong, weak = np.repeat(np.arange(len(centres)), last - first), by_y[ranges(first, last - first)]
    near = np.abs(x[weak] - x[strong]) < reach[strong]
    strong, weak = strong[near], weak[near]

    dx, dy = x[weak] - x[strong], y[weak] - y[strong]
    position = np.arctan2(dy, dx) * (rays.shape[1] / (2 * np.pi))
    ray = np.floor(position).astype(np.int64)
    outline = rays[strong, ray] + (position - ray) * (rays[strong, ray + 1] - rays[strong, ray])
    wins = (confidence[strong] > confidence[weak]) | ((confidence[strong] == confidence[weak]) & (strong < weak))
    covered = np.zeros(len(centres), bool)
    covered[weak[wins & (np.hypot(dx, dy) < outline)]] = True
    return covered


def _candidates(outputs: Outputs, card: Card) -> Candidates:
    names = ["centres_px", "rays_px", "confidence", *(["class_scores"] if card.classes else [])]
    if not outputs.arrays.keys() >= set(names):
        raise MisfitError
    centres, rays, confidence, *scores = (outputs.arrays[name] for name in names)
    return Candidates(centres.astype(float), confidence, rays, scores[0] if scores else np.empty((len(centres), 0)))


def _nuclei(found: Candidates, card: Card) -> Nuclei:
    outlines, kept = star_polygons(found.xy, found.sizes_px, found.confidence, card.threshold)
    return found[kept].outlined(outlines)


DECODER = Decoder("centres_px [n, 2], rays_px [n, rays] and confidence [n]", _candidates, _nuclei)
