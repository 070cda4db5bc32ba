"""ASAP, and the CAMELYON data sets. An annotation's group is its class."""

from collections.abc import Iterator

import numpy as np
import shapely

from qpcell.objects.formats.drawings import Drawing, Vertices, bezier, line, points, polygon, rectangle
from qpcell.objects.formats.xml.tree import BadElementError, Element, hex_color
from qpcell.slides.opening import SlideSource, open_slide


def drawings(root: Element, slide: SlideSource | None) -> Iterator[Drawing]:
    origin_px = (0, 0)
    if slide is not None:
        # ASAP shows the scanner's whole frame, where QuPath crops it to the scanned bounds.
        with open_slide(slide) as opened:
            origin_px = opened.origin_px
    group_colors = {group["name"]: group["color"] for group in root.all("annotationgroups", "group")}
    for annotation in root.all("annotations", "annotation"):
        make = _SHAPES.get(annotation["type"].lower())
        if make is None:
            raise BadElementError(annotation, f"ASAP has no annotation of type {annotation['type'][:40]!r}")
        group = annotation["partofgroup"]
        yield Drawing(
            make(annotation.first("coordinates").xy - origin_px),
            name=annotation["name"],
            class_name="" if group.lower() == "none" else group,
            color=hex_color(group_colors.get(group) or annotation["color"]),
        )


def _spline(xy: Vertices) -> shapely.Geometry | None:
    """Return the closed centripetal Catmull-Rom curve that ASAP draws through the vertices."""
    start = xy[(xy != np.roll(xy, -1, axis=0)).any(axis=1)]
    if len(start) < 3:
        return None
    step = np.roll(start, -1, axis=0) - start
    time = np.sqrt(np.hypot(*step.T))[:, None]
    speed, time_before = step / time, np.roll(time, 1, axis=0)
    tangent = (np.roll(speed, 1, axis=0) * time + speed * time_before) / (time + time_before)
    end = np.roll(start, -1, axis=0)
    return polygon(bezier(np.stack([start, start + tangent * time / 3, end - np.roll(tangent, -1, 0) * time / 3, end])))


_SHAPES = {
    "polygon": polygon,
    "none": polygon,
    "": polygon,
    "rectangle": rectangle,
    "spline": _spline,
    "dot": points,
    "pointset": points,
    "measurement": line,
}
