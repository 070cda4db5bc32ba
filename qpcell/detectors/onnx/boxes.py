"""Boxes as YOLOv8 exports them, before suppression. Each nucleus is drawn as the ellipse in its box."""

import numpy as np

from qpcell.detectors.detector import Nuclei
from qpcell.detectors.duplicates import near_pairs, overlap_test
from qpcell.detectors.onnx.card import Card
from qpcell.detectors.onnx.decoder import Candidates, Decoder, MisfitError, Outputs, ellipses, probabilities


def _candidates(outputs: Outputs, card: Card) -> Candidates:
    table, *others = outputs.arrays.values()
    # Other YOLO exports have a row for each box, and other meanings in the columns.
    if others or table.ndim != 3 or len(table) != 1 or not 4 < table.shape[1] < table.shape[2]:
        raise MisfitError
    if card.classes and table.shape[1] != 4 + len(card.classes):
        raise MisfitError
    if table[0, :2].max() < 2:
        raise MisfitError("gives boxes as shares of the image, not in pixels. Export it straight to ONNX")
    xy, sizes, scores = table[0, :2].T, table[0, 2:4].T, probabilities(table[0, 4:], card).T
    found = Candidates(np.rint(xy * 64).astype(float) / 64, scores.max(axis=1), sizes, scores[:, : len(card.classes)])
    # A box that reaches beyond the halo would depend on the tiles.
    return found[(found.confidence >= card.threshold) & ((sizes > 0) & (sizes <= 2 * card.halo_px)).all(axis=1)]


def _nuclei(boxes: Candidates, card: Card) -> Nuclei:
    """A box goes if a more confident one overlaps it too much; then so does one whose centre is too near."""
    first, second = near_pairs(boxes.xy, float(boxes.sizes_px.max(initial=1)) * 2**0.5)
    one, other = boxes.sizes_px[first], boxes.sizes_px[second]
    sides = np.minimum((one + other) / 2 - np.abs(boxes.xy[first] - boxes.xy[second]), np.minimum(one, other))
    shared = sides.clip(0).prod(axis=1)
    same = shared > card.max_overlap * (one.prod(axis=1) + other.prod(axis=1) - shared)
    weaker = np.where(boxes.confidence[first] >= boxes.confidence[second], second, first)
    boxes = boxes[np.setdiff1d(np.arange(len(boxes.xy)), weaker[same])]
    boxes = boxes[overlap_test(boxes.xy, boxes.confidence, card.min_diameter_px)]
    return boxes.outlined(ellipses(boxes.xy, boxes.sizes_px.clip(card.min_diameter_px)))


DECODER = Decoder(
    "one table [1, 4 + classes, boxes] of centre x, centre y, width, height and scores",
    _candidates,
    _nuclei,
    {"threshold": 0.25, "max_overlap": 0.5},
)
