"""Scores of a PyTorch network on labelled samples, at several thresholds at once."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from qpcell.detectors.onnx.star import star_polygons
from qpcell.evaluation.scores import Counts, OutlineCounts, score_outlines, score_points
from qpcell_export.network import NucleusNet
from qpcell_export.samples import Sample
from qpcell_export.staining import BEYOND_EDGE

_MARGIN_PX = 32
_POINT_TOLERANCE_PX = 12
"""6 µm at the bundled models' scale."""


def network_input(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Return the image at the model's scale with the runtime's margin, and the sample's pixels per pixel of that."""
    height, width, channels = sample.image.shape
    size = np.rint(np.array([width, height]) / sample.zoom).astype(int)
    image = cv2.resize(sample.image, size, interpolation=cv2.INTER_AREA if sample.zoom > 1 else cv2.INTER_LINEAR)
    padding = [(_MARGIN_PX, _MARGIN_PX + -side % 32) for side in size[::-1]]
    padded = np.pad(image.reshape(*size[::-1], channels), [*padding, (0, 0)], constant_values=BEYOND_EDGE[channels])
    return padded, np.array([width, height]) / size


def validate(network: NucleusNet, samples: Sequence[Sample], thresholds: Sequence[float]) -> list[Counts]:
    """Return the pooled counts at each threshold, for wholly labelled samples: all of outlines, or all of points."""
    device = next(network.parameters()).device
    totals = [Counts() if samples[0].labels is None else OutlineCounts()] * len(thresholds)
    for sample in samples:
        image, zoom = network_input(sample)
        with torch.no_grad():
            outputs = network.detect(torch.from_numpy(image[None]).to(device))
        _, centres, rays, confidence, *_ = (output.cpu().numpy() for output in outputs)
        for index, threshold in enumerate(thresholds):
            outlines = star_polygons(centres - _MARGIN_PX, rays, confidence, threshold)[0]
            outlines = outlines.with_xy(outlines.xy * zoom)
            if sample.labels is not None:
                totals[index] += score_outlines(outlines, sample.labels)
            else:
                truth = np.asarray(sample.points_xy)
                totals[index] += score_points(outlines.centroids(), truth, _POINT_TOLERANCE_PX * sample.zoom)
    return totals
