"""OME-Zarr 0.1 to 0.5, and bare Zarr arrays: in a folder, in a zip, or at a URL."""

import math
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath, ZipStore

from qpcell.errors import InputError
from qpcell.slides import ome
from qpcell.slides.calibration import PixelSize, believable_range, pixel_size, to_um
from qpcell.slides.colours import are_rgb_planes
from qpcell.slides.folders import ZARR_MARKERS
from qpcell.slides.reader import MAX_TILE_BYTES, Header, Reader, Selection
from qpcell.slides.readers.array import is_channels_first

# A request to zarr costs as much as decoding a small chunk, so small chunks are read several at a time.
_SMALLEST_TILE_PX = 512
_AXIS_OF_TYPE = {"channel": "c", "time": "t"}


class ZarrReader(Reader):
    def __init__(self, location: Path | str, selection: Selection) -> None:
        with warnings.catch_warnings(), ExitStack() as opened:
            warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)  # of older writers' harmless habits
            self._describe(_open_root(location, opened), selection)
            self._opened = opened.pop_all()

    def _describe(self, place: StorePath, selection: Selection) -> None:
        root = _node(place)
        if root is None:  # early bioformats2raw
            root = _node(place / "data.zarr")
        if root is None:
            raise InputError("no OME-Zarr was found there. Other formats are read only from files")
        images = list(_find_images(root))
        if not images:
            raise InputError("it holds no OME-Zarr image. Name the group that has the image")
        converted = "bioformats2raw.layout" in _attributes(root)
        described = _ome_images(place) if converted else []
        names = [name for name, _ in images]
        series = selection.choose_series(
            names, [_area(image) for _, image in images] if converted and len(images) < 64 else None
        )
        image = images[series][1]
        multiscale, self._arrays, self._axes = _pyramid(image)
        xml = described[series] if len(described) == len(images) else None

        top = self._arrays[0]
        sizes, chunks = self._by_axis(top.shape), [self._by_axis(array.chunks) for array in self._arrays]
        if max(math.prod(array.chunks) for array in self._arrays) * top.dtype.itemsize > MAX_TILE_BYTES:
            raise InputError(f"its chunks are larger than {MAX_TILE_BYTES >> 20} MB. Save it with smaller chunks")
        z, t = selection.choose_plane(sizes["z"], sizes["t"])
        shown = _attributes(image).get("omero", {}).get("channels") or []
        channel_names = [channel.get("label") for channel in shown] or (xml.channel_names if xml else [])
        if len(channel_names) != sizes["c"]:
            channel_names = [None] * sizes["c"]
        size_um, unit = _pixel_size(multiscale, self._axes)
        if size_um is None and xml:
            size_um, unit = xml.pixel_size_um, xml.unit
        is_rgb = are_rgb_planes(top.dtype, channel_names, [channel.get("color") for channel in shown])
        self.header = Header(
            format="OME-Zarr" if multiscale else "Zarr",
            level_sizes=[(each["x"], each["y"]) for each in (self._by_axis(array.shape) for array in self._arrays)],
            tile_sizes=[_tile_size(self._by_axis(array.chunks)) for array in self._arrays],
            dtype=top.dtype,
            channels=sizes["c"],
            samples=min(chunks[0]["c"], sizes["c"]),
            channel_names=channel_names,
            is_rgb=is_rgb or (sizes["c"] == 3 and xml is not None and xml.samples == 3),
            tagged_pixel_size_um=size_um,
            believable_um=believable_range(unit),
            gaps_from_finer_level=True,
            series=series,
            series_names=names,
            z=z,
            z_count=sizes["z"],
            t=t,
            t_count=sizes["t"],
        )

    def read_tile(self, level: int, column: int, row: int, plane: int) -> np.ndarray | None:
        if self._by_axis(self._arrays[level].shape)["z"] != self.header.z_count:
            return None  # a level that also shrinks z no longer holds the chosen plane
        rows, columns = self.tile_slices(level, column, row)
        header = self.header
        channels = slice(plane * header.samples, (plane + 1) * header.samples)
        index = {"x": columns, "y": rows, "c": channels, "z": header.z, "t": header.t}
        pixels = self._arrays[level][tuple(index.get(axis, 0) for axis in self._axes)]
        kept = [axis for axis in self._axes if axis in "yxc"]
        return np.atleast_3d(pixels.transpose([kept.index(axis) for axis in "yxc" if axis in kept]))

    def close(self) -> None:
        self._opened.close()

    def _by_axis(self, lengths: tuple[int, ...]) -> dict[str, int]:
        return dict.fromkeys("czt", 1) | dict(zip(self._axes, lengths, strict=True))


def _open_root(location: Path | str, opened: ExitStack) -> StorePath:
    if isinstance(location, str):
        from qpcell.slides.readers.remote import open_store

        return StorePath(opened.enter_context(open_store(location)))
    if location.is_dir():
        return StorePath(LocalStore(location, read_only=True))
    # People zip the folder as often as its contents.
    with zipfile.ZipFile(location) as archive:
        markers = [path for path in map(PurePosixPath, archive.namelist()) if path.name in ZARR_MARKERS]
    if not markers:
        raise InputError("the zip holds no OME-Zarr. Unpack it, and name the slide")
    store = opened.enter_context(sync(ZipStore.open(location, mode="r")))
    return StorePath(store, "/".join(min(markers, key=lambda path: len(path.parts)).parent.parts))


def _node(place: StorePath) -> Any:
    """The array or group at a place, if there is one."""
    try:
        return zarr.open(place, mode="r")
    except (FileNotFoundError, zarr.errors.NodeNotFoundError):
        return None


def _attributes(node: Any) -> dict[str, Any]:
    attributes = dict(node.attrs) if node is not None else {}
    return attributes | attributes.get("ome", {})


def _child(group: Any, path: object) -> Any:
    """Stores are never listed, because a web server cannot do that."""
    return _node(group.store_path / str(path))


def _find_images(node: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    attributes = _attributes(node)
    if isinstance(node, zarr.Array):
        yield name, node
    elif multiscales := attributes.get("multiscales"):
        yield name or PurePosixPath(str(multiscales[0].get("name") or "").replace("\\", "/")).name, node
    elif parts := attributes.get("plate", {}).get("wells") or attributes.get("well", {}).get("images"):
        for part in parts:
            yield from _find_images(_child(node, part["path"]), f"{name}/{part['path']}".lstrip("/"))
    elif node is not None:  # bioformats2raw numbers its images
        listed = _attributes(_child(node, "OME")).get("series")
        for child in takewhile(lambda child: child is not None, (_child(node, path) for path in listed or count())):
            if "multiscales" in _attributes(child):
                yield from _find_images(child)


def _ome_images(place: StorePath) -> list[ome.OmeImage]:
    for path in "OME/METADATA.ome.xml", "METADATA.ome.xml":
        if (xml := sync((place / path).get())) is not None:
            return ome.parse_images(xml.to_bytes())
    return []


def _pyramid(image: Any) -> tuple[dict[str, Any], list[Any], list[str]]:
    """An image's description, its levels, and their axes as letters."""
    if isinstance(image, zarr.Array):
        names = getattr(image.metadata, "dimension_names", None) or image.attrs.get("_ARRAY_DIMENSIONS")
        if names and {"x", "y"} <= set(map(_axis_letter, names)):  # type: ignore[arg-type]
            return {}, [image], list(map(_axis_letter, names))  # type: ignore[arg-type]
        guess = (
            "yxc" if image.ndim == 3 and not is_channels_first(image.shape) else "cyx" if image.ndim == 3 else "tczyx"
        )
        return {}, [image], list(guess[-image.ndim :])
    multiscale = _attributes(image)["multiscales"][0]
    arrays = [_child(image, dataset["path"]) for dataset in multiscale["datasets"]]
    if not all(isinstance(array, zarr.Array) for array in arrays):
        raise InputError("one of its levels is missing. Copy it again")
    axes = [_axis_letter(axis) for axis in multiscale.get("axes") or "tczyx"[-arrays[0].ndim :]]
    if not {"x", "y"} <= set(axes):
        axes[-2:] = "y", "x"
    return multiscale, arrays, axes


def _axis_letter(axis: str | dict[str, str]) -> str:
    name, kind = (axis.get("name", ""), axis.get("type", "")) if isinstance(axis, dict) else (str(axis), "")
    return _AXIS_OF_TYPE.get(kind) or (name.lower() if name.lower() in list("tczyx") else "?")


def _area(image: Any) -> int:
    _, arrays, axes = _pyramid(image)
    return arrays[0].shape[axes.index("x")] * arrays[0].shape[axes.index("y")]


def _pixel_size(multiscale: dict[str, Any], axes: list[str]) -> tuple[PixelSize | None, str | None]:
    """The first level's scale times the image's own, and its unit. A scale with no unit is no size."""
    described = multiscale.get("axes")
    if not described or not isinstance(described[0], dict):
        return None, None
    steps = [
        *multiscale["datasets"][0].get("coordinateTransformations", ()),
        *(multiscale.get("coordinateTransformations") or ()),
    ]
    scales = [step["scale"] for step in steps if "scale" in step]
    x, y = axes.index("x"), axes.index("y")
    sides_um = (to_um(math.prod(scale[axis] for scale in scales), described[axis].get("unit")) for axis in (x, y))
    return pixel_size(*sides_um) if scales else None, described[x].get("unit")


def _tile_size(chunk: dict[str, int]) -> tuple[int, int]:
    across, down = (chunk[axis] * max(1, _SMALLEST_TILE_PX // chunk[axis]) for axis in "xy")
    return across, down


open_reader = ZarrReader
