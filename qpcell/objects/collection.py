"""A stream of object tables: what reading a file and detecting cells both return."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from qpcell.destination import written_whole
from qpcell.extras import needs_extra
from qpcell.objects.folders import objects_name
from qpcell.objects.formats.registry import writer_for
from qpcell.objects.outputs import check_output
from qpcell.objects.table import ObjectTable

if TYPE_CHECKING:
    import geojson
    import geopandas
    import pandas


class Objects:
    """Objects that are produced a batch at a time, as often as they are asked for, so that memory stays flat.

    `batches` starts a new pass each time it is called. `sources` are the files behind the objects, which `write`
    refuses to replace.
    """

    def __init__(
        self,
        batches: Callable[[], Iterable[ObjectTable]],
        provenance: dict[str, Any] | None = None,
        count: int | None = None,
        sources: Iterable[Path] = (),
    ) -> None:
        self._batches = batches
        self._count = count
        self.provenance = provenance or {}
        self.sources = tuple(sources)

    @classmethod
    def of(cls, table: ObjectTable, provenance: dict[str, Any] | None = None, sources: Iterable[Path] = ()) -> Self:
        """Wrap a table that is already in memory."""
        return cls(lambda: [table], provenance, len(table), sources)

    def batches(self) -> Iterator[ObjectTable]:
        """Yield the objects in order, in tables that are never empty."""
        count = 0
        for table in self._batches():
            if len(table):
                count += len(table)
                yield table
        self._count = count

    def table(self) -> ObjectTable:
        """Return every object, in memory."""
        return ObjectTable.concat(self.batches())

    def map(self, change: Callable[[ObjectTable], ObjectTable], sources: Iterable[Path] = ()) -> Objects:
        """Return these objects with `change` applied to each batch as it passes."""
        return Objects(lambda: map(change, self.batches()), self.provenance, sources=(*self.sources, *sources))

    def with_step(self, operation: str, **settings: Any) -> dict[str, Any]:
        """Return the provenance with one more operation recorded, and those of its settings that were given."""
        step = {"operation": operation} | {name: value for name, value in settings.items() if value}
        return self.provenance | {"steps": [*self.provenance.get("steps", ()), step]}

    def __len__(self) -> int:
        """The number of objects. For a file this takes one pass, unless one has been made."""
        return sum(map(len, self.batches())) if self._count is None else self._count

    def __repr__(self) -> str:
        return f"<Objects: {'not yet counted' if self._count is None else f'{self._count:,}'}>"

    @property
    def slide_name(self) -> str | None:
        """The slide that the provenance names, or else the name of the file that the objects came from."""
        if name := self.provenance.get("slide", {}).get("name"):
            return str(name)
        return objects_name(self.sources[0]) if self.sources else None

    def write(self, path: str | os.PathLike[str], format: str | None = None, *, overwrite: bool = False) -> Path:
        """Write the objects in one pass, in the format that the suffix names. The file appears only when complete.

        It takes `overwrite` to replace a file that qpcell did not write, an edited one, or another command's result.
        """
        path = Path(path)
        writer = writer_for(path, format)
        command = "objects" if "steps" in self.provenance else self.provenance.get("command", "objects")
        check_output(path, self.sources, overwrite=overwrite, command=command, or_derived=True)
        with written_whole(path) as partial:
            writer(self, partial)
        return path

    def to_shapely(self, *, nucleus: bool = False) -> NDArray[np.object_]:
        """Return each object's outline, or its nucleus; `None` where it has none."""
        table = self.table()
        column = table.nucleus if nucleus else table.geometry
        return np.full(len(table), None) if column is None else column.to_shapely()

    def to_pandas(self) -> pandas.DataFrame:
        """Return one row per object, with the columns of the CSV format."""
        from qpcell.objects.frames import to_pandas

        return to_pandas(self)

    def to_geopandas(self) -> geopandas.GeoDataFrame:
        """Return the columns of `to_pandas`, with `geometry` and `nucleus_geometry` in pixels."""
        from qpcell.objects.frames import to_geopandas

        return to_geopandas(self)

    def to_geojson(self) -> geojson.FeatureCollection:
        """Return objects of the `geojson` package."""
        with needs_extra("tables", "Making geojson objects"):
            import geojson

        return geojson.loads(json.dumps(self.__geo_interface__))

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """The FeatureCollection that `write` would write."""
        from qpcell.objects.formats.geojson.writer import chunks

        return json.loads(b"".join(chunks(self)))
