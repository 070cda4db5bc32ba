"""Covering an image with windows of a fixed size, at places that do not depend on the tiles."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from qpcell.detectors.detector import Image
from qpcell.detectors.onnx.decoder import Candidates

_SEAM_PX = 4
"""Two windows may each place a nucleus just in the other's core, so cores overlap by this much and both report it."""


@dataclass(frozen=True)
class Windows:
    """Square cores of `step_px` tile the slide from its corner, and each is seen with a window around it."""

    height: int
    width: int
    step_px: int

    @classmethod
    def of(cls, size_px: tuple[int, int], halo_px: int) -> Self:
        return cls(*size_px, min(size_px) - 2 * min(halo_px, min(size_px) // 8))

    @property
    def overlap_px(self) -> int:
        return (max(self.height, self.width) - self.step_px + 1) // 2

    def candidates(self, image: Image, find: Callable[[Image], Candidates]) -> Candidates:
        """`image` is a whole number of cores, with `overlap_px` around them."""
        step, overlap = self.step_px, self.overlap_px
        margin_x, margin_y = (self.width - step) // 2, (self.height - step) // 2
        parts = []
        for y, x in product(*(range(overlap, side - overlap, step) for side in image.shape[:2])):
            left, top = x - margin_x, y - margin_y
            found = find(image[top : top + self.height, left : left + self.width]).moved([left, top])
            from_middle = np.abs(found.xy - [x + step / 2, y + step / 2]).max(axis=1)
            parts.append(found[from_middle < step / 2 + min(_SEAM_PX, margin_x, margin_y)])
        return Candidates.concat(parts)
