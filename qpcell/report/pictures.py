"""Part of a slide with outlines over it. `templates/parts.html` draws these as SVG, so they stay sharp at any size."""

import base64
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import imagecodecs
import numpy as np

from qpcell.objects.collection import Objects
from qpcell.objects.table import ObjectTable
from qpcell.report.overlay import Window, overlay
from qpcell.slides.slide import Slide


@dataclass(frozen=True)
class Outlines:
    """The objects of one class, as SVG paths in the window's pixels."""

    label: str
    color: str
    lines: str
    dots: str


@dataclass(frozen=True)
class Picture:
    address: str
    window: Window

    @classmethod
    def of(cls, slide: Slide, window: Window, longest_side_px: int = 480) -> Self:
        nothing = Objects.of(ObjectTable.concat([]))
        rgb = np.ascontiguousarray(overlay(slide, nothing, window=window, longest_side_px=longest_side_px))
        return cls(
            f"data:image/jpeg;base64,{base64.b64encode(imagecodecs.jpeg8_encode(rgb, level=85)).decode()}", window
        )

    def outlines(self, table: ObjectTable) -> list[Outlines]:
        """Return a layer for each class of `table`."""
        layers = []
        for code, each in enumerate(table.classes):
            shapes = table.geometry[table.class_codes == code]
            vertices = [f"{x:.1f} {y:.1f}" for x, y in (shapes.xy - self.window[:2]).tolist()]
            rings = [vertices[start:stop] for start, stop in pairwise(shapes.ring_offsets)]
            lines = "".join(f"M{' '.join(ring)}" for ring in rings if len(ring) > 1)
            dots = "".join(f"M{ring[0]}h0" for ring in rings if len(ring) == 1)
            layers.append(Outlines(each.name, f"rgb{each.color[:3]}", lines, dots))
        return layers
