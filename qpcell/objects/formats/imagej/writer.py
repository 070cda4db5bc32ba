"""Writing a ROI set for ImageJ's ROI Manager."""

import logging
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi
from shapely import GeometryType

from qpcell.objects.collection import Objects
from qpcell.objects.formats.drawings import Vertices
from qpcell.objects.formats.imagej.reader import CLOSE, LINE, MOVE
from qpcell.objects.table import DEFAULT_PLANE, ObjectTable, ObjectType, decoded
from qpcell.objects.validity import importable

logger = logging.getLogger(__name__)

_MAX_VERTICES = 65535
"""What ImageJ can read of a polygon or line. A longer polygon is written as a path, and a longer line in pieces."""


def write(objects: Objects, path: Path) -> None:
    count = 0
    with zipfile.ZipFile(path, "w") as archive:
        for table in objects.batches():
            for roi in _rois(table):
                count += 1
                roi.name = roi.name or str(count)
                # The ROI Manager shows the member's name, which must be unique and safe to unpack.
                member = (
                    f"{count}-{re.sub(r'[^A-Za-z0-9_ -]+', '_', roi.name)[:60]}" if roi.name != str(count) else count
                )
                archive.writestr(zipfile.ZipInfo(f"{member}.roi"), roi.tobytes(), zipfile.ZIP_DEFLATED, 1)


def _rois(table: ObjectTable) -> Iterator[ImagejRoi]:
    shapes = importable(table.geometry).geometries
    if shapes.is_empty.any():
        logger.warning("Left out %d object(s) that have no shape.", shapes.is_empty.sum())
    ring_offsets = shapes.ring_offsets.tolist()
    object_rings = shapes.part_offsets[shapes.object_offsets].tolist()
    columns = zip(
        shapes.kinds.tolist(),
        table.types.tolist(),
        table.extra("name"),
        table.extra("color"),
        decoded(table.classes, table.class_codes),
        map(tuple, table.planes.tolist()),
        strict=True,
    )
    for row, (kind, object_type, name, color, classification, plane) in enumerate(columns):
        rings = [shapes.xy[ring_offsets[at] : ring_offsets[at + 1]] for at in range(*object_rings[row : row + 2])]
        for roi in _shapes(kind, rings) if rings else ():
            roi.name = _plain(name or "")
            roi.props = f"objectType: {ObjectType(object_type).label}\n"
            if classification:
                roi.props += f"classification: {_plain(classification.name)}\n"
            if color := color or (classification and classification.color):
                roi.stroke_color = bytes([255, *color[:3]])
            if plane != DEFAULT_PLANE:
                roi.c_position, roi.z_position, roi.t_position = (each + 1 for each in plane)
            yield roi


def _shapes(kind: int, rings: list[Vertices]) -> Iterator[ImagejRoi]:
    if kind in (GeometryType.POINT, GeometryType.MULTIPOINT):
        yield _through(np.concatenate(rings), ROI_TYPE.POINT)
    elif kind in (GeometryType.LINESTRING, GeometryType.MULTILINESTRING):
        for xy in rings:
            for start in range(0, len(xy) - 1, _MAX_VERTICES - 1):
                yield _through(xy[start : start + _MAX_VERTICES], ROI_TYPE.POLYLINE)
    elif len(rings) == 1 and len(rings[0]) <= _MAX_VERTICES:
        yield _through(rings[0][:-1], ROI_TYPE.POLYGON)
    else:
        roi = _bounded(np.concatenate(rings), ROI_TYPE.RECT)
        steps: list[ArrayLike] = []
        for xy in rings:
            steps += [[MOVE, *xy[0]], np.insert(xy[1:-1], 0, LINE, axis=1).ravel(), [CLOSE]]
        roi.multi_coordinates = np.concatenate(steps).astype(np.float32)
        roi.shape_roi_size = len(roi.multi_coordinates)
        yield roi


def _through(xy: Vertices, kind: ROI_TYPE) -> ImagejRoi:
    """The 16-bit vertices wrap beyond 65,535 px, but ImageJ reads the sub-pixel ones instead."""
    roi = _bounded(xy, kind)
    roi.options = ROI_OPTIONS.SUB_PIXEL_RESOLUTION
    roi.n_coordinates = len(xy)
    roi.subpixel_coordinates = xy.astype(np.float32)
    roi.integer_coordinates = (xy - (roi.left, roi.top)).astype(np.int64).astype(np.int32)
    return roi


def _bounded(xy: Vertices, kind: ROI_TYPE) -> ImagejRoi:
    (left, top), (right, bottom) = np.floor(xy.min(axis=0)).tolist(), np.ceil(xy.max(axis=0)).tolist()
    return ImagejRoi(roitype=kind, left=int(left), top=int(top), right=int(right), bottom=int(bottom))


def _plain(text: str) -> str:
    """roifile miscounts characters that take two UTF-16 units."""
    return re.sub("[^\0-\ud7ff\ue000-\uffff]", "\ufffd", text)
