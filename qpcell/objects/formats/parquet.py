"""GeoParquet: the columns of the CSV table, with the outlines and all else that it takes to get the objects back."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import orjson
import shapely
from numpy.typing import NDArray

from qpcell.errors import InputError, QpcellError
from qpcell.extras import needs_extra
from qpcell.objects.classification import Classification
from qpcell.objects.collection import Objects
from qpcell.objects.frames import CLASH_PREFIX, NUMBER_COLUMNS, PARQUET_COLUMNS, TEXT_COLUMNS, Texts, columns_of
from qpcell.objects.geometry import Geometries
from qpcell.objects.ids import ids_from_text
from qpcell.objects.table import ABSENT, DEFAULT_PLANE, Extras, ObjectTable, ObjectType, coded, decoded, is_absent
from qpcell.slides.locations import explain

with needs_extra("tables", "Parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

_GROUP_ROWS = 10_000
_BAD_TABLE = (OSError, ValueError, LookupError, TypeError, pa.ArrowException, shapely.errors.ShapelyError)
_FIXED = TEXT_COLUMNS + NUMBER_COLUMNS + PARQUET_COLUMNS
_PROPERTIES = ("id", "objectType", "name", "color", "classification", "measurements", "metadata")
_WKB: dict[str, Any] = {"encoding": "WKB", "geometry_types": [], "crs": None}  # no CRS key means degrees
_GEO = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": _WKB, "nucleus_geometry": _WKB}}


def write(objects: Objects, path: Path) -> None:
    metadata = {
        "geo": orjson.dumps(_GEO),
        "qpcell": orjson.dumps(objects.provenance, option=orjson.OPT_SERIALIZE_NUMPY),
    }
    writer = None
    try:
        for group in _groups(objects):
            if writer is None:
                writer = _writer(path, group.schema.with_metadata(metadata))
            schema = pa.unify_schemas([writer.schema, group.schema], promote_options="permissive")
            if schema != writer.schema:
                writer.close()
                writer = _widened(path, schema)
            writer.write_table(_conformed(group, schema))
    finally:
        if writer is not None:
            writer.close()


def _groups(objects: Objects) -> Iterator[pa.Table]:
    """Yield at least one table, and each with enough rows to compress well."""
    waiting = [_arrow(ObjectTable.concat([]), None)]
    for table in objects.batches():
        if sum(map(len, waiting)) >= _GROUP_ROWS:
            yield pa.concat_tables(waiting, promote_options="permissive")
            waiting.clear()
        waiting.append(_arrow(table, objects.slide_name))
    yield pa.concat_tables(waiting, promote_options="permissive")


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    repetitive = ["slide", "region", "parent_id", "object_type", "class", "class_color", "c", "z", "t"]
    return pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=repetitive)


def _widened(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Start the file again with more columns, since a measurement has appeared that earlier rows lacked."""
    with tempfile.TemporaryDirectory(prefix=".qpcell-", dir=path.parent) as folder, ExitStack() as on_failure:
        with pq.ParquetFile(path.replace(Path(folder, "narrow"))) as narrow:
            writer = on_failure.enter_context(_writer(path, schema))
            for group in range(narrow.num_row_groups):
                writer.write_table(_conformed(narrow.read_row_group(group), schema))
        on_failure.pop_all()
    return writer


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), table], promote_options="permissive")


def _arrow(table: ObjectTable, slide: str | None) -> pa.Table:
    def array(column: Texts | NDArray[Any]) -> pa.Array:
        if isinstance(column, Texts):
            return pa.array(column.labels, pa.string()).take(pa.array(column.codes, mask=column.codes < 0))
        if column.dtype.kind == "S":
            return pa.array(column, pa.string(), mask=column == b"")
        return pa.array(column, mask=is_absent(column) if column.dtype.kind == "f" else None)

    def wkb(column: Geometries | None) -> pa.Array:
        return pa.array(shapely.to_wkb(column.to_shapely()) if column else [None] * len(table), pa.binary())

    colors = tuple("#" + bytes(each.color).hex() for each in table.classes)
    extras = [None] * len(table) if table.extras is None else [row and msgspec.json.encode(row) for row in table.extras]
    own = (
        wkb(table.geometry),
        wkb(table.nucleus),
        array(Texts(colors, table.class_codes)),
        array(table.planes[:, 0]),
        pa.array(extras, pa.string()),
    )
    columns = {name: array(column) for name, column in columns_of(table, slide).items()}
    columns |= zip(PARQUET_COLUMNS, own, strict=True)
    return pa.table({name: columns[name] for name in _FIXED} | columns)


def read(path: Path, slide: object = None) -> Objects:
    """Read qpcell's files, also after GeoPandas has saved them again, and other GeoParquet files in WKB."""
    with _opened(path) as file:
        metadata, count = file.schema_arrow.metadata or {}, file.metadata.num_rows
        geo = json.loads(metadata.get(b"geo", "{}"))
        outline = geo.get("primary_column", "geometry")
        if outline not in file.schema_arrow.names or (geo and geo["columns"][outline]["encoding"] != "WKB"):
            raise InputError(f"{path} has no geometry column in WKB. Save it with GeoDataFrame.to_parquet.")
        provenance = json.loads(metadata.get(b"qpcell", "{}"))

    def batches() -> Iterator[ObjectTable]:
        with _opened(path) as file:
            for group in range(file.num_row_groups):  # pyarrow would otherwise read ahead without bound
                for rows in file.iter_batches(_GROUP_ROWS // 4, [group]):
                    yield _table(rows, outline)

    return Objects(batches, provenance, count)


def from_frame(frame: Any) -> Objects:
    """Take back a GeoDataFrame with the columns of `to_geopandas`."""
    try:
        rows = pa.RecordBatch.from_pandas(frame.to_wkb(), preserve_index=False)
        return Objects.of(_table(rows, frame.geometry.name))
    except _BAD_TABLE as error:
        raise InputError(f"The GeoDataFrame is not a table of objects: {explain(error)}.") from error


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except QpcellError:
        raise
    except _BAD_TABLE as error:
        raise InputError(
            f"{path} is damaged or is not a table of objects ({explain(error)}). Write it again."
        ) from error


def _table(rows: pa.RecordBatch, outline: str) -> ObjectTable:
    def values(name: str, kind: str = "string") -> list[Any]:
        return rows[name].cast(kind).to_pylist() if name in rows.schema.names else [None] * len(rows)

    def geometries(name: str) -> Geometries:
        shapes = shapely.from_wkb(values(name, "binary"))
        if (shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION).any():
            raise ValueError("it holds a GeometryCollection")
        return Geometries.from_shapely(shapes)

    if "objectType" in rows.schema.names and "object_type" not in rows.schema.names:
        return _from_properties(rows, outline)
    pairs, pair_codes = coded(zip(values("class"), values("class_color"), strict=True))
    classes, codes = coded(Classification.parse(name, tuple(bytes.fromhex((rgb or "")[1:]))) for name, rgb in pairs)
    regions, region_codes = coded(values("region"))
    labels, label_codes = coded(values("object_type"))
    planes = [
        [default if value is None else value for value in values(name, "int32")]
        for name, default in zip("czt", DEFAULT_PLANE, strict=True)
    ]
    nucleus = geometries("nucleus_geometry")
    return ObjectTable.of(
        geometries(outline),
        nucleus=None if nucleus.is_empty.all() else nucleus,
        object_type=decoded([ObjectType.named(each) for each in labels], label_codes, ObjectType.ANNOTATION),
        ids=ids_from_text(values("id")),
        parents=ids_from_text(values("parent_id")),
        classes=classes,
        class_codes=codes[pair_codes],
        regions=regions,
        region_codes=region_codes,
        plane=np.transpose(planes),
        measurements=dict(_measurements(rows)),
        extras=list(_extras(values("extras"), values("name"))),
    )


def _from_properties(rows: pa.RecordBatch, outline: str) -> ObjectTable:
    """QuPath's GeoJSON after a trip through GeoPandas, which makes a column of each property."""
    from qpcell.objects.formats.geojson.reader import from_memory

    names = [name for name in _PROPERTIES if name in rows.schema.names]
    shapes = shapely.from_wkb(rows[outline].cast("binary").to_pylist())
    features = [
        {"type": "Feature", "geometry": shape, "properties": properties}
        for shape, properties in zip(shapes, rows.select(names).to_pylist(), strict=True)
    ]
    table = from_memory(features).table()
    added = dict(_measurements(rows.drop_columns(names)))
    added.pop("isLocked", None)  # GeoPandas makes numbers of a flag that only some objects have
    return replace(table, measurements=table.measurements | added)


def _measurements(rows: pa.RecordBatch) -> Iterator[tuple[str, NDArray[np.floating]]]:
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
        if is_number and name not in _FIXED and not name.startswith("__index_level_"):
            numbers = column.to_numpy(zero_copy_only=False)
            absent = column.is_null().to_numpy(zero_copy_only=False)
            plain = name.removeprefix(CLASH_PREFIX)
            yield plain if plain in _FIXED else name, np.where(absent, ABSENT, numbers)


def _extras(texts: Iterable[str | None], names: Iterable[str | None]) -> Iterator[Extras | None]:
    for text, name in zip(texts, names, strict=True):
        extras = msgspec.json.decode(text, type=Extras) if text else None
        yield extras if name is None else msgspec.structs.replace(extras or Extras(), name=name)
