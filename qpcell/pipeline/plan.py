"""Cutting a slide into tiles that own their cells."""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.objects.regions import Regions
from qpcell.pipeline.survey import Survey

# A cell's centroid, which decides its region, is never this far from its nucleus's centre, which decides its tile.
_CENTROID_SHIFT_UM = 20.0


@dataclass(frozen=True)
class Box:
    """In whole pixels of one view of the slide; `right` and `bottom` are outside."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def around(cls, bounds: NDArray[np.float64]) -> "Box":
        """Return the smallest box that holds (left, top, right, bottom)."""
        left, top, right, bottom = bounds
        return cls(math.floor(left), math.floor(top), math.floor(right) + 1, math.floor(bottom) + 1)

    @property
    def corner(self) -> tuple[int, int]:
        return self.left, self.top

    @property
    def window(self) -> tuple[int, int, int, int]:
        """x, y, width and height."""
        return self.left, self.top, self.right - self.left, self.bottom - self.top

    @property
    def area(self) -> int:
        return max(self.right - self.left, 0) * max(self.bottom - self.top, 0)

    def __and__(self, other: "Box") -> "Box":
        left, top = max(self.left, other.left), max(self.top, other.top)
        return Box(left, top, min(self.right, other.right), min(self.bottom, other.bottom))

    def grown(self, margin: int) -> "Box":
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def aligned(self, stride: int) -> "Box":
        """Grow to multiples of the stride."""
        left, top = self.left - self.left % stride, self.top - self.top % stride
        return Box(left, top, self.right + -self.right % stride, self.bottom + -self.bottom % stride)

    def holds(self, xy: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, y = xy.T
        return (x >= self.left) & (x < self.right) & (y >= self.top) & (y < self.bottom)


def plan_tiles(survey: Survey, regions: Regions | None, tile_size_px: int) -> list[Box]:
    """Return the cores of the tiles, row by row, each cut down to its tissue and regions."""
    view = survey.view
    scale = np.tile(view.downsample_xy, 2)
    margin = math.ceil(_CENTROID_SHIFT_UM / survey.pixel_size_um)
    tree = shapely.STRtree(regions.shapes) if regions and not regions.whole_slide else None
    cores = []
    rows, columns = (_cuts(side, tile_size_px, survey.model.stride_px) for side in (view.height, view.width))
    for (top, bottom), (left, right) in product(pairwise(rows), pairwise(columns)):
        corners = np.array([left, top, right, bottom])
        if (tissue := survey.tissue.bounds_within(corners * scale)) is None:
            continue
        core = Box(*corners.tolist()) & Box.around(tissue / scale)
        if tree is not None:
            reach = shapely.box(*((corners + np.array([-1, -1, 1, 1]) * margin) * scale))
            near = tree.geometries[tree.query(reach, predicate="intersects")]
            if not len(near):
                continue
            core &= Box.around(shapely.total_bounds(near) / scale).grown(margin)
        if core.area:
            cores.append(core)
    return cores


def _cuts(side_px: int, most_px: int, stride_px: int) -> list[int]:
    """Cut a side into nearly equal parts, so that on a small image no worker waits for another's large tile."""
    even_px = side_px / math.ceil(side_px / most_px)
    return [*range(0, side_px, min(math.ceil(even_px / stride_px) * stride_px, most_px)), side_px]
