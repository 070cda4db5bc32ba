"""Reading `.roi` files and the ROI Manager's `.zip` sets."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path, PurePosixPath

import numpy as np
import shapely
from roifile import ROI_COLOR_NONE, ROI_OPTIONS, ROI_TYPE, ImagejRoi

from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats import drawings
from qpcell.objects.formats.drawings import CURVE_STEPS, UNIT_CIRCLE, Drawing, Vertices, vertices
from qpcell.objects.formats.limits import MAX_FEATURE_BYTES, MAX_UNPACKING_RATIO
from qpcell.objects.table import ObjectType

MOVE, LINE, QUADRATIC, CUBIC, CLOSE = range(5)
"""The steps of a composite ROI's path, as Java's `PathIterator` numbers them."""

_AREAS = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
_LINES = (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE, ROI_TYPE.ANGLE)
_OBJECT_TYPES = {each.label: each for each in (ObjectType.DETECTION, ObjectType.TILE)} | {"cell": ObjectType.DETECTION}


def recognises(path: Path) -> bool:
    """A zip file may hold GeoJSON instead."""
    if path.suffix.lower() == ".roi":
        return True
    if not zipfile.is_zipfile(path):
        return False
    with _explained(str(path)), zipfile.ZipFile(path) as archive:
        return bool(_members(archive)) or not archive.namelist()


def read(path: Path, slide: object = None) -> Objects:
    def every_drawing() -> Iterator[Drawing]:
        for member, data in _files(path):
            with _explained(f"{member} in {path}" if member else str(path)):
                found = _drawings(ImagejRoi.frombytes(data), PurePosixPath(member or path.name).stem)
            yield from found

    return Objects(lambda: drawings.tables(every_drawing(), path))


def _members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """macOS adds a `._name.roi` for each file that it zips."""
    names = ((each, each.filename.lower().rpartition("/")[2]) for each in archive.infolist())
    return [each for each, name in names if name.endswith(".roi") and not name.startswith("._")]


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    too_large = InputError(f"{path} holds a ROI of more than {MAX_FEATURE_BYTES >> 20} MB, which is the limit.")
    with _explained(str(path)):
        if path.suffix.lower() == ".roi":
            if path.stat().st_size > MAX_FEATURE_BYTES:
                raise too_large
            yield "", path.read_bytes()
            return
        with zipfile.ZipFile(path) as archive:
            members = _members(archive)
            sizes = [each.file_size for each in members]
            if max(sizes, default=0) > MAX_FEATURE_BYTES:
                raise too_large
            if sum(sizes) > max(MAX_FEATURE_BYTES, path.stat().st_size * MAX_UNPACKING_RATIO):
                raise InputError(
                    f"{path} unpacks to more than {MAX_UNPACKING_RATIO} times its size, which is the limit."
                )
            for each in members:
                with archive.open(each) as file:
                    yield each.filename, file.read(each.file_size)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        ValueError,
        TypeError,
        RuntimeError,
        EOFError,
        OSError,
        struct.error,
        zlib.error,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(f"Cannot read {name!r} as ImageJ ROIs: {error}. Save it again from ImageJ.") from None


def _drawings(roi: ImagejRoi, file_stem: str) -> list[Drawing]:
    properties = dict(line.partition(": ")[::2] for line in roi.props.splitlines())
    class_name = properties.get("classification") or (f"Group {roi.group}" if roi.group else "")
    color = roi.fill_color if roi.stroke_color == ROI_COLOR_NONE else roi.stroke_color
    # ImageJ counts from 1, and 0 stands for every plane. A plain stack's position is taken as z.
    c, z, t = (max(each, 0) for each in (roi.c_position, roi.z_position, roi.t_position))
    if not (c or z or t):
        z = max(roi.position, 0)

    def drawing(shape: shapely.Geometry | None, class_name: str, z: int) -> Drawing:
        return Drawing(
            shape,
            name=roi.name or file_stem,
            class_name=class_name,
            color=() if color == ROI_COLOR_NONE else tuple(color[1:]),
            is_ellipse=roi.roitype == ROI_TYPE.OVAL,
            plane=(c - 1, max(z - 1, 0), max(t - 1, 0)),
            object_type=_OBJECT_TYPES.get(properties.get("objectType", ""), ObjectType.ANNOTATION),
        )

    if roi.roitype != ROI_TYPE.POINT or roi.counters is None or roi.counter_positions is None:
        return [drawing(_shape(roi), class_name, z)]
    # The multi-point tool gives each point a counter, which people use as its class, and a slice.
    xy = vertices(roi.coordinates())
    groups, group_of = np.unique(np.column_stack([roi.counters, roi.counter_positions]), axis=0, return_inverse=True)
    has_counters = roi.counters.any()
    return [
        drawing(
            drawings.points(xy[group_of == group]), f"Counter {counter}" if has_counters else class_name, place or z
        )
        for group, (counter, place) in enumerate(groups.tolist())
    ]


def _shape(roi: ImagejRoi) -> shapely.Geometry | None:
    if roi.multi_coordinates is not None:
        return _composite(roi.multi_coordinates.tolist())
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL):
        exact = [roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd]
        corners = vertices(exact if roi.subpixelrect else [roi.left, roi.top, roi.right, roi.bottom])
        if roi.roitype == ROI_TYPE.OVAL:
            return drawings.ellipse(corners)
        if roi.rounded_rect_arc_size > 0:
            return _rounded(corners, roi.rounded_rect_arc_size)
        return drawings.rectangle(corners)
    if roi.roitype not in (*_AREAS, *_LINES, ROI_TYPE.POINT):
        raise ValueError(f"ImageJ has no ROI of type {roi.roitype.value}")
    xy = vertices(roi.coordinates())
    if roi.roitype == ROI_TYPE.POINT:
        return drawings.points(xy)
    if roi.options & ROI_OPTIONS.SPLINE_FIT and len(xy) > 2:
        xy = _spline(xy, closed=roi.roitype in _AREAS)
    return drawings.polygon(xy) if roi.roitype in _AREAS else drawings.line(xy)


def _rounded(corners: Vertices, diameter: int) -> shapely.Geometry:
    radii = np.minimum(diameter, np.ptp(corners, axis=0)) / 2
    centres = shapely.box(*corners.min(axis=0) + radii, *corners.max(axis=0) - radii)
    return shapely.multipoints(
        (shapely.get_coordinates(centres)[:, None] + radii * UNIT_CIRCLE).reshape(-1, 2)
    ).convex_hull


def _spline(xy: Vertices, *, closed: bool) -> Vertices:
    """The file holds only the nodes. ImageJ fits a cubic spline, with nodes spaced by the root of their distance."""
    from scipy.interpolate import CubicSpline

    nodes = np.vstack([xy, xy[:1]]) if closed else xy
    steps = np.maximum(np.sqrt(np.hypot(*np.diff(nodes, axis=0).T)), 0.001)
    times = np.append(0, steps.cumsum())
    curve = CubicSpline(times, nodes, bc_type="periodic" if closed else "natural")
    return np.vstack(
        [xy[:1], curve((times[:-1, None] + steps[:, None] * CURVE_STEPS).ravel())[: -1 if closed else None]]
    )


def _composite(path: list[float]) -> shapely.Geometry | None:
    """Return what the path encloses an odd number of times. roifile's own reading stops at curves."""
    rings: list[list[float]] = []
    at = 0
    while at < len(path):
        step = path[at]
        count = {MOVE: 2, LINE: 2, QUADRATIC: 4, CUBIC: 6, CLOSE: 0}.get(step, -1)  # type: ignore[call-overload]
        values = path[at + 1 : at + 1 + count]
        if len(values) != count or not (rings or step == MOVE):
            raise ValueError("its path is broken")
        if step == MOVE:
            rings.append(values)
        elif step == CLOSE:
            rings.append(rings[-1][:2])
        else:
            rings[-1] += values if step == LINE else drawings.bezier(vertices(rings[-1][-2:] + values)).ravel().tolist()
        at += 1 + count
    areas = [drawings.enclosed(shapely.polygons(vertices(ring))) for ring in rings if len(ring) >= 6]
    while len(areas) > 1:  # in pairs, as one by one would take quadratic time
        areas = [reduce(shapely.symmetric_difference, areas[at : at + 2]) for at in range(0, len(areas), 2)]
    return areas[0] if areas and not areas[0].is_empty else None
