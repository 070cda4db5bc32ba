"""k-means with centres that are fitted once, and then hold for every tile."""

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.detectors.classical.filters import Plane

Values = NDArray[np.float32]


def fit_clusters(values: Values, order_by: Plane, count: int) -> tuple[Values, NDArray[np.int32]]:
    """Return the centres of rows of values, and each row's cluster.

    The clusters start as equal shares of the rows sorted by `order_by`. Random starts would make two runs differ.
    """
    values = values.reshape(len(values), -1)
    count = min(count, len(values))
    start = np.empty((len(values), 1), np.int32)
    start[np.argsort(order_by, kind="stable"), 0] = np.arange(len(values)) * count // len(values)
    until = (cv2.TERM_CRITERIA_MAX_ITER, 20, 0.0)
    _, clusters, centres = cv2.kmeans(values, count, start, until, 1, cv2.KMEANS_USE_INITIAL_LABELS)
    return np.asarray(centres, np.float32), np.asarray(clusters, np.int32).ravel()
