"""What QuPath 0.6 and later do with a whole file, and with the outlines in it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely import GeometryType

from qpcell.objects.formats.geojson.findings import BAD_TYPE, Fault, changed, refused, skipped
from qpcell.objects.formats.geojson.loose_values import as_text
from qpcell.objects.formats.geojson.scanning import Document
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.objects.validity import GRID_PX, MAX_COORDINATE_PX, as_float32, star_shaped

_PACKINGS = {".geojson": "", ".json": "", ".geojson.gz": "gzip", ".json.gz": "gzip", ".zip": "zip"}
_SPECK_PX2 = 1.0
NOT_OPENED = skipped("QuPath opens only .geojson, .json, .gz and .zip files", "written as GeoJSON")


def opens(path: Path) -> bool:
    """QuPath goes by the name alone, and takes no objects from a file with another suffix."""
    return path.name.lower().endswith(tuple(_PACKINGS))


def document_faults(path: Path, document: Document) -> Iterator[Fault]:
    """Call after the last batch."""
    if not opens(path):
        yield NOT_OPENED
        return
    if not path.name.lower().endswith(
        tuple(name for name, packing in _PACKINGS.items() if packing == document.packing)
    ):
        yield refused(f"it is {document.packing or 'plain text'}, which its name does not say", "written as named")
    if document.encoding != "utf-8":
        yield refused(f"it is in {document.encoding.upper()}, not UTF-8", "written as UTF-8")
    if len(document.outline) > 1:
        yield refused("it holds several JSON documents, one after another", "joined in one collection")
    for value in document.top_level:
        if isinstance(value, dict) and isinstance(value.get("features"), list):
            if as_text(value.get("type", "")) is None:
                yield BAD_TYPE
            elif as_text(value.get("type")) != "FeatureCollection":
                yield skipped('it lacks "type": "FeatureCollection", so QuPath skips its features', "added")
            elif document.trailing_comma or not all(isinstance(each, dict) for each in value["features"]):
                yield refused('"features" holds a stray comma, or something that is not a feature', "left out")


def outline_faults(table: ObjectTable) -> Iterator[tuple[int, Fault]]:
    """Yield rows and their faults. The rings must be as they were in the file."""
    for row in np.flatnonzero(table.geometry.is_empty & (table.geometry.kinds >= 0)).tolist():
        yield row, no_area("outline")
    yield from _column_faults(table.geometry, "outline")
    if table.nucleus is not None:
        for row in np.flatnonzero(~table.nucleus.is_empty & (table.types != ObjectType.CELL)).tolist():
            yield row, changed("QuPath ignores the nucleus of anything but a cell", "kept as it is")
        yield from _column_faults(table.nucleus, "nucleus")


def no_area(what: str) -> Fault:
    return changed(f"the {what} has no area, so QuPath leaves it empty", f"{what} left out")


def _column_faults(column: Geometries, what: str) -> Iterator[tuple[int, Fault]]:
    column = column.with_xy(column.xy.clip(-MAX_COORDINATE_PX, MAX_COORDINATE_PX))
    starts, counts, owners = column.ring_offsets[:-1], np.diff(column.ring_offsets), column.ring_owners
    is_area = column.is_area[owners]
    is_line = np.isin(column.kinds, [GeometryType.LINESTRING, GeometryType.MULTILINESTRING])[owners]
    first, last = (column.xy[places].astype(np.float32) for places in (starts, starts + counts - 1))
    for rings, fault in [
        (is_area & (first != last).any(axis=1), refused(f"a ring of the {what} is not closed", "closed")),
        (is_area & (counts < 3), refused(f"a ring of the {what} has fewer than three vertices", "ring left out")),
        (is_line & (counts < 2), refused(f"a line of the {what} has one vertex", "vertex repeated")),
    ]:
        for row in np.unique(owners[rings]):
            yield row, fault

    column = column.closed()
    doubtful = np.flatnonzero(column.is_area & ~column.is_empty & ~star_shaped(column))
    shapes: NDArray[np.object_] = as_float32(column[doubtful]).to_shapely()
    valid = shapely.is_valid(shapes)
    for place in np.flatnonzero(~valid | (shapely.area(shapes) < _SPECK_PX2)):
        row, shape = doubtful[place], shapes[place]
        reason = shapely.is_valid_reason(shape).partition("[")[0].lower()
        if not valid[place] and shapely.is_valid(column[row : row + 1].to_shapely()[0]):
            reason += " once QuPath has cast it to float32"
        try:
            # GEOS snaps with a port of the code that QuPath uses, and throws where that does.
            snapped = shapely.set_precision(shape, GRID_PX)
        except shapely.errors.GEOSException:
            yield row, refused(f"the {what} is invalid: {reason}", "made valid")
            continue
        if snapped.is_empty:
            yield row, no_area(what)
        elif not valid[place]:
            yield row, changed(f"QuPath alters the {what}, which is invalid: {reason}", "made valid")
