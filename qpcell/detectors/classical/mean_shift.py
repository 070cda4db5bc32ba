"""Mean shift (Comaniciu and Meer, 2002)."""

from typing import Annotated

import cv2
import numpy as np
from msgspec import Meta

from qpcell.detectors.classical.clumps import Labels, split_clumps
from qpcell.detectors.classical.model import Classical, Level, Segmenter
from qpcell.detectors.classical.signal import Field, Signal


class MeanShift(Classical, frozen=True):
    """Each pixel moves to the nearest mode in position and colour; the stained modes are nuclei."""

    name = "mean-shift"

    radius_um: Annotated[float, Meta(ge=0.5, le=8, description="The bandwidth in space.")] = 2.0
    colour_radius: Annotated[float, Meta(ge=1, le=255, description="The bandwidth in colour, of 255.")] = 20.0
    level: Level = 0.5

    def context_um(self) -> float:
        return 2 * self.radius_um

    def segmenter(self, signal: Signal) -> Segmenter:
        def segment(field: Field) -> Labels:
            radius_px = round(self.radius_um * field.px_per_um)
            modes = cv2.pyrMeanShiftFiltering(field.rgb(), radius_px, self.colour_radius, maxLevel=0)
            flattened = signal(np.ascontiguousarray(modes[..., : field.image.shape[2]], np.uint8))
            return split_clumps(flattened.contrast > self.level, field)

        return segment
