"""One image to learn from, with whatever is known about its nuclei."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

Stain = Literal["he", "ihc", "fluorescence", "other"]

POINT_RADIUS_PX = 6.0
"""How far, at the model's scale, a nucleus that is marked by a point is taken to reach."""
HIT_DISTANCE_UM = 6
"""How near to such a point a detection must lie to count as that nucleus."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample:
    """Outlines, points, both or neither. Coordinates are pixel-corner coordinates of `image`."""

    image: NDArray[np.uint8]
    """[y, x, channel]: RGB, or one nuclear channel mapped to 0..255 as the runtime maps it."""
    zoom: float = 1.0
    """Pixels of `image` per pixel of the model. Up to 2 needs no smoothing; see `reduced`."""
    labels: NDArray[np.integer] | None = None
    """The outlined nuclei, numbered from 1."""
    points_xy: NDArray[np.floating] | None = None
    """The nuclei of which only the centre is known."""
    classes: NDArray[np.integer] | None = None
    """One class index, or -1, for each label from 1 to the highest, and then for each point."""
    labelled: NDArray[np.bool_] | None = None
    """Where every nucleus is marked, so that the rest is background. None is everywhere."""
    stain: Stain = "other"
    """Decides which kinds of redrawing apply."""
    weight: float = 1.0
    """How often crops come from this sample, relative to the others."""

    def reduced(self, zoom: float) -> Self:
        """Return the sample with at most this `zoom`."""
        if self.zoom <= zoom:
            return self
        factor = zoom / self.zoom
        height, width, _ = self.image.shape
        size = max(round(width * factor), 1), max(round(height * factor), 1)

        def nearest(plane: NDArray) -> NDArray:
            return cv2.resize(plane.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT).astype(plane.dtype)

        labels = None if self.labels is None else nearest(self.labels)
        classes = self.classes
        if classes is not None and labels is not None and self.labels is not None:
            classes = np.delete(classes, slice(labels.max(), self.labels.max()))  # the highest labels may vanish
        return replace(
            self,
            image=np.atleast_3d(cv2.resize(self.image, size, interpolation=cv2.INTER_AREA)).astype(np.uint8),
            zoom=zoom,
            labels=labels,
            points_xy=None if self.points_xy is None else self.points_xy * np.divide(size, (width, height)),
            classes=classes,
            labelled=None if self.labelled is None else nearest(self.labelled),
        )

    def instances(self) -> NDArray[np.int32]:
        """Return `labels`, with a disc for each point, numbered as `classes` is, and -1 where nothing is known."""
        ids = np.zeros(self.image.shape[:2], np.int32) if self.labels is None else self.labels.astype(np.int32)
        if self.points_xy is not None and len(self.points_xy):
            y, x = np.nonzero(ids == 0)
            distance, nearest = KDTree(self.points_xy).query(
                np.stack([x, y], 1) + 0.5, distance_upper_bound=POINT_RADIUS_PX * self.zoom
            )
            ids[y, x] = np.where(np.isfinite(distance), nearest + ids.max() + 1, 0)
        if self.labelled is not None:
            ids[(ids == 0) & ~self.labelled] = -1
        return ids
