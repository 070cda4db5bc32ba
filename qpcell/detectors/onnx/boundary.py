"""Background, boundary and inside maps, as in the HER2 study: open the inside, then dilate each part of it."""

import cv2
import numpy as np

from qpcell.detectors.detector import Nuclei
from qpcell.detectors.onnx.card import Card
from qpcell.detectors.onnx.decoder import Candidates, Decoder, MisfitError, Outputs, probabilities
from qpcell.detectors.outlines import Blobs, outlines

_SQUARED_PX = np.add.outer(*[np.arange(-2, 3) ** 2] * 2)
_DISCS = [np.less_equal(_SQUARED_PX, limit).astype(np.uint8) for limit in (1, 2, 4, 5)]
"""Ever larger, up to the boundary's width of two pixels."""


def _candidates(outputs: Outputs, card: Card) -> Candidates:
    """Every pixel of the inside is one."""
    maps, cell_px = outputs.maps()
    if [len(each) for each in maps] != [3] or card.classes:
        raise MisfitError
    if card.logits:
        odds = np.exp(maps[0] - maps[0].max(axis=0))
        inside = odds[card.inside_plane] / odds.sum(axis=0)
    else:
        inside = probabilities(maps[0][card.inside_plane], card)
    inside = cv2.resize(inside, None, fx=cell_px, fy=cell_px, interpolation=cv2.INTER_LINEAR)
    rows, columns = np.nonzero(inside >= card.threshold)
    nothing = np.empty((len(rows), 0))
    return Candidates(np.column_stack([columns, rows]).astype(float) + 0.5, inside[rows, columns], nothing, nothing)


def _nuclei(pixels: Candidates, card: Card) -> Nuclei:
    columns, rows = pixels.xy.T.astype(np.intp)
    shape = rows.max(initial=0) + len(_SQUARED_PX), columns.max(initial=0) + len(_SQUARED_PX)
    mask, inside = np.zeros(shape, np.uint8), np.zeros(shape, np.float32)
    mask[rows, columns], inside[rows, columns] = 1, pixels.confidence
    opened = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _DISCS[0])
    seeds = cv2.connectedComponents(opened, connectivity=4)[1]
    mean_inside = np.bincount(seeds[rows, columns], inside[rows, columns]) / np.bincount(seeds[rows, columns]).clip(1)

    # Where two dilations meet, a pixel goes to the nearer part. OpenCV dilates floats, but not 32-bit integers.
    grown = seeds.astype(np.float32)
    for dilated in [cv2.dilate(grown, disc) for disc in _DISCS]:
        np.copyto(grown, dilated, where=grown == 0)
    labels = grown.astype(np.int32)
    blobs = Blobs.of(labels, inside)
    # A part that reaches beyond the halo would depend on the tiles.
    blobs = blobs[(blobs.area_px >= np.pi / 4 * card.min_diameter_px**2) & (blobs.reach_px < card.halo_px)]
    return Nuclei(outlines(labels, blobs), blobs.centres_px, mean_inside[blobs.label])


DECODER = Decoder(
    "one map [1, 3, rows, columns] of background, boundary and inside, and no classes", _candidates, _nuclei
)
