"""Objects as rows: the columns that CSV, Parquet and pandas share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qpcell.extras import needs_extra
from qpcell.objects.collection import Objects
from qpcell.objects.ids import ids_to_text
from qpcell.objects.table import ObjectTable, ObjectType, coded, decoded

if TYPE_CHECKING:
    import geopandas
    import pandas

TEXT_COLUMNS = ("slide", "region", "id", "parent_id", "object_type", "name", "class")
NUMBER_COLUMNS = ("centroid_x_px", "centroid_y_px", "z", "t")
PARQUET_COLUMNS = ("geometry", "nucleus_geometry", "class_color", "c", "extras")
CLASH_PREFIX = "measurement: "
"""Put before a measurement that has the name of one of the columns above."""


class Texts(NamedTuple):
    labels: tuple[str, ...]
    codes: NDArray[np.integer]
    """Into `labels`; -1 for none."""


def columns_of(table: ObjectTable, slide: str | None) -> dict[str, Texts | NDArray[Any]]:
    """Return the fixed columns and then the measurements. Ids are arrays of bytes, empty where there is none."""
    none = np.full(len(table), -1, np.int32)
    names, class_codes = coded(each.name for each in table.classes)
    texts = (
        Texts((slide,), none + 1) if slide else Texts((), none),
        Texts(table.regions, table.region_codes),
        ids_to_text(table.ids),
        ids_to_text(table.parents),
        Texts(tuple(each.label for each in ObjectType), table.types),
        Texts((), none) if table.extras is None else Texts(*coded(table.extra("name"))),
        Texts(names, np.append(class_codes, np.int32(-1))[table.class_codes]),
    )
    numbers = (*table.geometry.centroids().round(3).T, *table.planes[:, 1:].T)
    fixed: dict[str, Any] = dict(zip(TEXT_COLUMNS + NUMBER_COLUMNS, texts + numbers, strict=True))
    return fixed | {
        CLASH_PREFIX + name if name in fixed or name in PARQUET_COLUMNS else name: values
        for name, values in table.measurements.items()
    }


def to_pandas(objects: Objects) -> pandas.DataFrame:
    with needs_extra("tables", "Making a DataFrame"):
        import pandas

    # Batch by batch, so that the outlines are never all in memory.
    frames = [_frame(table, objects.slide_name) for table in objects.batches()]
    frame = pandas.concat(frames or [_frame(ObjectTable.concat([]), None)], ignore_index=True)
    return frame.infer_objects()


def to_geopandas(objects: Objects) -> geopandas.GeoDataFrame:
    with needs_extra("tables", "Making a GeoDataFrame"):
        import geopandas

    table = objects.table()
    frame = geopandas.GeoDataFrame(
        _frame(table, objects.slide_name).infer_objects(), geometry=table.geometry.to_shapely()
    )
    if table.nucleus is not None:
        frame["nucleus_geometry"] = geopandas.GeoSeries(table.nucleus.to_shapely())
    return frame


def _frame(table: ObjectTable, slide: str | None) -> pandas.DataFrame:
    import pandas

    def series(column: Texts | NDArray[Any]) -> Any:
        if isinstance(column, Texts):
            return pandas.Series(decoded(*column), dtype=object)
        if column.dtype.kind == "S":
            return pandas.Series([text or None for text in column.astype(str).tolist()], dtype=object)
        return column

    return pandas.DataFrame({name: series(column) for name, column in columns_of(table, slide).items()})
