"""The one way in for object files of every format."""

import os
from pathlib import Path
from typing import Any

from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.registry import reader_for

ObjectSource = Objects | str | os.PathLike[str]


def read_objects(source: ObjectSource, *, slide: Any = None) -> Objects:
    """Open annotations, detections or cells. Large files are read as they are used, so later faults surface then.

    `source` is a file, `Objects`, or anything GeoJSON-like in memory: a dictionary, a `geojson` object, a shapely
    geometry or a GeoDataFrame. `slide` is the slide that they were drawn on, which only NDPA files need.
    """
    if isinstance(source, Objects):
        return source
    if not isinstance(source, str | os.PathLike):
        from qpcell.objects.formats.geojson.reader import from_memory

        return from_memory(source)
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the name.")
    try:
        objects = reader_for(path).read(path, slide)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    objects.sources = (*objects.sources, path)
    return objects
