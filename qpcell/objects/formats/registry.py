"""Which module reads or writes which file. A module is imported when it is first needed.

A reader's module has `read(path, slide) -> Objects`, where `slide` is what the caller gave `read_objects`. A file's
longest suffix decides; a module that shares one with a later line also has `recognises(path) -> bool`. A writer is a
function `(objects, path)` that makes one pass over the batches and writes a file or folder at `path`, a temporary name.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from qpcell.errors import InputError, UsageError
from qpcell.slides.folders import is_zarr

READERS: dict[str, tuple[str, ...]] = {
    "imagej.reader": (".roi", ".zip"),
    "labels.reader": (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".png", ".npy", ".zarr", ".ome.zarr", ".zarr.zip"),
    "xml.reader": (".xml", ".annotations", ".ndpa"),
    "points": (".csv", ".tsv", ".txt"),
    "geojson.reader": (".geojson", ".json", ".geojson.gz", ".json.gz", ".ndjson", ".geojsonl", ".jsonl", ".zip"),
    "parquet": (".parquet", ".geoparquet"),
}
"""Module: suffixes."""

WRITERS: dict[str, tuple[str, tuple[str, ...]]] = {
    "geojson": ("geojson.writer:write", (".geojson", ".json")),
    "geojson.gz": ("geojson.gzipped:write", (".geojson.gz", ".json.gz")),
    "parquet": ("parquet:write", (".parquet", ".geoparquet")),
    "csv": ("csv_table:write", (".csv",)),
    "ome.tif": ("labels.writer:write_ome_tiff", (".ome.tif", ".ome.tiff", ".tif", ".tiff")),
    "ome.zarr": ("labels.writer:write_ome_zarr", (".ome.zarr", ".zarr")),
    "roi": ("imagej.writer:write", (".zip",)),
}
"""Format: (module:function, suffixes with the usual one first)."""

_READABLE_SUFFIXES = tuple(dict.fromkeys(suffix for suffixes in READERS.values() for suffix in suffixes))


def readable_suffix(path: Path) -> str | None:
    return max(filter(path.name.lower().endswith, _READABLE_SUFFIXES), key=len, default=None)


def reader_for(path: Path) -> ModuleType:
    suffix = readable_suffix(path)
    names = [name for name, suffixes in READERS.items() if suffix in suffixes]
    if not names and is_zarr(path):  # such as image.zarr/labels/nuclei
        names = ["labels.reader"]
    if not names and path.is_dir():
        raise InputError(f"{path} is a folder. Name one object file.")
    if not names:
        raise InputError(f"{path} is not a kind of object file that qpcell reads: {', '.join(_READABLE_SUFFIXES)}.")
    for name in names[:-1]:
        if _module(name).recognises(path):
            return _module(name)
    return _module(names[-1])


def format_of(path: Path) -> str:
    """Return the output format that a file's suffix names."""
    for name, (_, suffixes) in WRITERS.items():
        if path.name.lower().endswith(suffixes):
            return name
    usual = ", ".join(map(suffix_of, WRITERS))
    raise UsageError(f"The name {path} does not say which format to write. End it with one of: {usual}.")


def suffix_of(format: str) -> str:
    if format not in WRITERS:
        raise UsageError(f'There is no format "{format}". Choose from: {", ".join(WRITERS)}.')
    return WRITERS[format][1][0]


def writer_for(path: Path, format: str | None = None) -> Callable[[Any, Path], None]:
    format = format or format_of(path)
    suffix_of(format)
    module, function = WRITERS[format][0].split(":")
    return getattr(_module(module), function)


def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")
