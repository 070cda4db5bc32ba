"""Hamamatsu NDP.view, whose coordinates are nanometres from the centre of the glass slide."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.drawings import Drawing, Vertices, ellipse, line, points, polygon, tables
from qpcell.objects.formats.xml.tree import BadElementError, Element, hex_color, numbers
from qpcell.objects.table import ObjectTable
from qpcell.slides.opening import SlideSource, open_slide


def read(root: Element, path: Path, slide: SlideSource | None) -> Objects:
    # NDP.view saves the annotations of `a.ndpi` as `a.ndpi.ndpa`.
    name = path.stem if path.stem.lower().endswith(".ndpi") else f"{path.stem}.ndpi"
    if slide is None:
        slide = next((other for other in path.parent.iterdir() if other.name.casefold() == name.casefold()), None)
    if slide is None:
        problem = (
            f"{path} is in nanometres on the glass, so it needs its slide's offset and pixel size. "
            f"Put {name} beside it, or name the slide with --slide."
        )
        return Objects.of(ObjectTable.concat(tables(_drawings(root, 0, 1000), path)), {"unplaced": problem})
    with open_slide(slide) as opened:
        if opened.offset_from_centre_nm is None or opened.pixel_size_xy_um is None:
            raise InputError(
                f"{path} is in nanometres on the glass, and {opened.name} does not record its pixel size and its "
                "place there. Use the .ndpi file that the annotations were drawn on."
            )
        pixel_nm = np.multiply(opened.pixel_size_xy_um, 1000)
        corner_nm = opened.offset_from_centre_nm - pixel_nm * (opened.width, opened.height) / 2
    return Objects.of(ObjectTable.concat(tables(_drawings(root, corner_nm, pixel_nm), path)))


def _drawings(root: Element, corner_nm: Vertices | float, pixel_nm: Vertices | float) -> Iterator[Drawing]:
    for view in root.all("ndpviewstate"):
        unit = view.first("coordformat").text
        if unit.lower() not in ("", "nanometers"):
            raise BadElementError(view, f"the unit is {unit[:40]!r}, where NDP.view writes nanometers")
        title = view.first("title").text
        # The view's own x and y say where the screen was centred. A view with no annotation is a bookmark.
        for annotation in view.all("annotation"):
            kind = annotation["type"].lower()
            if kind == "circle":
                radius = _pairs(annotation, "radius", "radius")
                make, xy_nm = ellipse, _pairs(annotation, "x", "y") + np.vstack([-radius, radius])
            elif any(annotation.all("pointlist")):
                is_open = annotation.first("closed").text == "0" and not annotation["specialtype"]
                make, xy_nm = line if is_open else polygon, annotation.first("pointlist").xy
            elif any(annotation.all("x1")):
                make, xy_nm = line, _pairs(annotation, "x1", "y1", "x2", "y2")
            else:
                make, xy_nm = points, _pairs(annotation, *(("x", "y") if any(annotation.all("x")) else ()))
            yield Drawing(
                make((xy_nm - corner_nm) / pixel_nm),
                name=title,
                class_name=title,
                color=hex_color(annotation["color"]),
                description=view.first("details").text,
                is_ellipse=make is ellipse,
            )


def _pairs(annotation: Element, *tags: str) -> Vertices:
    return numbers([annotation.first(tag).text for tag in tags], annotation)
