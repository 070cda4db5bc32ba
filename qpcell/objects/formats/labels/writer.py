"""Writing label images: tiled, compressed and with a pyramid. The pixel size is recorded only where it is known."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imagecodecs import deflate_encode

from qpcell.objects.collection import Objects
from qpcell.objects.formats.labels.painting import LEVEL_FACTOR, TILE_PX, Pyramid

_BLOSC: Any = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 0}
_NO_UUID = "urn:uuid:00000000-0000-0000-0000-000000000000"


def write_ome_tiff(objects: Objects, path: Path) -> None:
    import tifffile

    with tempfile.TemporaryFile(dir=path.parent) as scratch:
        pyramid = Pyramid(objects, scratch)
        blank = bytes(deflate_encode(bytes(TILE_PX**2 * pyramid.dtype.itemsize)))

        def encoded(level: int) -> Iterator[bytes]:
            for _, _, tile in pyramid.tiles(level):
                yield blank if tile is None else bytes(deflate_encode(tile.tobytes(), 1))

        # tifffile would make a UUID from the time and the computer's address.
        metadata: dict[str, Any] = {"axes": "YX", "Name": "labels", "UUID": _NO_UUID}
        if size := pyramid.pixel_size_xy_um:
            metadata |= {"PhysicalSizeX": size[0], "PhysicalSizeY": size[1]}
        with tifffile.TiffWriter(path, bigtiff=True, ome=True) as file:
            for level, (width, height) in enumerate(pyramid.level_sizes):
                file.write(
                    encoded(level),
                    shape=(height, width),
                    dtype=pyramid.dtype,
                    tile=(TILE_PX, TILE_PX),
                    compression="zlib",
                    photometric="minisblack",
                    subifds=None if level else len(pyramid.level_sizes) - 1,
                    subfiletype=1 if level else 0,
                    metadata=None if level else metadata,
                )


def write_ome_zarr(objects: Objects, path: Path) -> None:
    """Write version 0.4, which the most programs read."""
    import zarr

    with tempfile.TemporaryFile(dir=path.parent) as scratch:
        pyramid = Pyramid(objects, scratch)
        x_um, y_um = pyramid.pixel_size_xy_um or (1.0, 1.0)
        unit = {"unit": "micrometer"} if pyramid.pixel_size_xy_um else {}
        datasets = [
            {
                "path": str(level),
                "coordinateTransformations": [
                    {"type": "scale", "scale": [y_um * LEVEL_FACTOR**level, x_um * LEVEL_FACTOR**level]}
                ],
            }
            for level in range(len(pyramid.level_sizes))
        ]
        axes = [{"name": name, "type": "space", **unit} for name in "yx"]
        attributes = {
            "multiscales": [{"version": "0.4", "name": "labels", "axes": axes, "datasets": datasets}],
            "image-label": {"version": "0.4"},
        }
        group = zarr.create_group(path, zarr_format=2, attributes=attributes)
        for level, (width, height) in enumerate(pyramid.level_sizes):
            array = group.create_array(
                str(level),
                shape=(height, width),
                dtype=pyramid.dtype,
                chunks=(TILE_PX, TILE_PX),
                fill_value=0,
                chunk_key_encoding={"name": "v2", "separator": "/"},
                compressors=_BLOSC,
            )
            for row, column, tile in pyramid.tiles(level):
                if tile is not None:
                    array.blocks[row, column] = tile[: height - row * TILE_PX, : width - column * TILE_PX]
