"""Aperio ImageScope and HALO, which both keep regions in layers, and holes as negative regions of the same layer."""

from collections.abc import Iterator

import numpy as np
import shapely

from qpcell.objects.classification import IGNORED_CLASS
from qpcell.objects.formats.drawings import Drawing, Vertices, ellipse, enclosed, line, points, polygon, rectangle
from qpcell.objects.formats.xml.tree import BadElementError, Element

_SHAPES = {
    name: make
    for make, names in {
        polygon: ("0", "polygon", ""),
        rectangle: ("1", "rectangle"),
        ellipse: ("2", "ellipse"),
        line: ("3", "4", "ruler"),  # 3 is an arrow
        points: ("5", "pin"),  # 5 is the counter tool
    }.items()
    for name in names
}


def recognises(root: Element) -> bool:
    """Other programs, such as CVAT, have the same root. Their files must not pass for ones with no annotations."""
    layers = list(root.all("annotation"))
    if not layers:
        return not root.children
    tags = {child.tag for layer in layers for child in layer.children}
    return "regions" in tags or not (tags - {"attributes", "plots"} or any(len(layer.xy) for layer in layers))


def drawings(root: Element) -> Iterator[Drawing]:
    for number, layer in enumerate(root.all("annotation"), 1):
        label = layer["name"] or _label(layer)
        packed = layer["linecolor"]
        # Windows packs red into the lowest byte.
        color = tuple(int(packed[:12]) >> shift & 255 for shift in (0, 8, 16)) if packed.isdecimal() else ()
        areas: list[Drawing] = []
        negatives: list[Drawing] = []
        for region in layer.all("regions", "region"):
            drawing = _drawing(region)
            drawing.class_name = label or drawing.name or _label(region) or f"Layer {layer['id'] or number}"
            drawing.color = color
            is_negative = region["negativeroa"].lower() in ("1", "true") and isinstance(drawing.shape, shapely.Polygon)
            (negatives if is_negative else areas).append(drawing)
        yield from _with_holes(areas, negatives) if negatives else areas


def _label(element: Element) -> str:
    """ImageScope's users often leave the name blank, and rename or fill in the attribute "Description" instead."""
    for attribute in element.all("attributes", "attribute"):
        name = attribute["name"]
        if label := attribute["value"] or ("" if name.lower() == "description" or name.isdecimal() else name):
            return label
    return ""


def _drawing(region: Element) -> Drawing:
    xy = region.first("vertices").xy
    make = _SHAPES.get(region["type"].lower())
    if make is None:
        raise BadElementError(region, f"neither ImageScope nor HALO has a region of type {region['type'][:40]!r}")
    if make is ellipse and len(xy) > 4:
        make = polygon
    if make is polygon and region["hasendcaps"] and _is_stroke(xy, region["hasendcaps"] == "1"):
        make = line
    comments = "\n".join(comment["body"] for comment in region.all("comments", "comment"))
    return Drawing(make(xy), name=region["text"], description=comments, is_ellipse=make is ellipse)


def _is_stroke(xy: Vertices, has_end_caps: bool) -> bool:
    """HALO calls an open pen stroke a polygon too. Scripts leave out the closing vertex, so a small gap is no sign."""
    if len(xy) < 2:
        return False
    gap, steps = np.hypot(*(xy[-1] - xy[0])), np.hypot(*np.diff(xy, axis=0).T)
    return bool(gap > (0 if has_end_caps else max(steps.sum() / 2, steps.max() * 2)))


def _with_holes(drawings: list[Drawing], negatives: list[Drawing]) -> list[Drawing]:
    """Cut each negative region from the areas that it overlaps, but for islands inside it.

    One that cuts nothing is kept under QuPath's class for areas to leave out.
    """
    holes = np.array([enclosed(each.shape) for each in negatives])
    tree = shapely.STRtree(holes)
    is_used = np.zeros(len(holes), bool)
    for drawing in drawings:
        if not isinstance(drawing.shape, shapely.Polygon):
            continue
        area = enclosed(drawing.shape)
        near = tree.query(area, predicate="intersects")
        cutting = near[~shapely.covers(holes[near], area) & ~shapely.touches(holes[near], area)]
        if len(cutting):
            rest = area.difference(shapely.union_all(holes[cutting]))
            drawing.shape, drawing.is_ellipse = None if rest.is_empty else rest, False
            is_used[cutting] = True
    unused = [each for each, used in zip(negatives, is_used, strict=True) if not used]
    for each in unused:
        each.class_name, each.color = IGNORED_CLASS, ()
    return drawings + unused
