"""TIFF and its dialects: OME-TIFF, SVS, NDPI, QPTIFF, ImageJ. tifffile parses them, and imagecodecs decodes."""

import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from qpcell.errors import InputError
from qpcell.slides.colours import are_rgb_planes
from qpcell.slides.files import SharedFile
from qpcell.slides.reader import MAX_TILE_BYTES, Header, Reader, Selection
from qpcell.slides.readers.array import ArrayReader
from qpcell.slides.readers.tiff import layout, metadata
from qpcell.slides.readers.tiff.pixels import PagePixels
from qpcell.slides.readers.tiff.samples import interpret_samples

# tifffile logs what it works around. What matters of that is raised here as one clear error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_reader(path: Path, selection: Selection) -> Reader:
    # tifffile takes the second page of an SVS for a thumbnail, whatever it holds, so `layout` sorts its levels out.
    with tifffile.TiffFile(path, is_svs=False) as tiff:
        layout.check_directories(tiff)
        first = tiff.pages.first
        # These place their tiles by rules of their own, and QuPath crops some of them to the scanner's bounds.
        if first.is_scn or first.is_bif or first.is_philips or first.software.startswith("MedScan"):
            from qpcell.slides.readers.openslide import OpenSlideReader

            return OpenSlideReader(path, selection)
        if "BinaryOnly " in (xml := tiff.ome_metadata or ""):
            with _open_whole_set(path, xml) as whole:
                return TiffReader(whole, layout.find_pyramids(whole), selection)
        pyramids = layout.find_pyramids(tiff)
        if layout.has_a_page_per_row(series := pyramids[0][0]):
            if series.nbytes > MAX_TILE_BYTES:
                raise InputError("it is stored with a page for each row of pixels. Save it with the channels first")
            return ArrayReader(series.asarray(), selection, "TIFF")
        return TiffReader(tiff, pyramids, selection)


def _open_whole_set(path: Path, xml: str) -> tifffile.TiffFile:
    """Open the multi-file OME-TIFF that a file belongs to, when its XML is kept in another file."""
    name = ElementTree.fromstring(xml).findall("{*}BinaryOnly")[0].attrib["MetadataFile"]
    master = path.with_name(Path(name).name)
    if not master.exists():
        raise InputError(f"its description is in {master.name}, which is missing. Put that file beside it")
    if master.suffix.lower() == ".ome":
        return tifffile.TiffFile(path, omexml=master.read_text(encoding="utf-8-sig"))
    return tifffile.TiffFile(master)


class TiffReader(Reader):
    def __init__(self, tiff: tifffile.TiffFile, pyramids: Sequence[Sequence[Any]], selection: Selection) -> None:
        names = [metadata.series_name(tiff, pyramid[0]) for pyramid in pyramids]
        areas = [math.prod(layout.size(pyramid[0])) for pyramid in pyramids]
        series = selection.choose_series(names, areas)
        levels = pyramids[series]
        stack = layout.Stack(levels[0])
        z, t = selection.choose_plane(stack.z_count, stack.t_count)
        self._files: dict[str, SharedFile] = {}
        with ExitStack() as opened:
            self._pages = [[self._pixels(*page, opened) for page in stack.pages(level, z, t)] for level in levels]
            top = self._pages[0][0]
            self._convert, per_page, is_rgb = interpret_samples(tiff, levels[0], top)
            # Samples that are stored apart, and need no conversion, can be decoded apart.
            self._planes_per_page = top.planes if self._convert is None and not is_rgb else 1
            channels = per_page * stack.channels
            dtype = top.dtype if self._convert is None else self._convert(top.blank()).dtype
            tags = metadata.read_tags(tiff, levels[0], series)
            channel_names = tags.channel_names if len(tags.channel_names) == channels else [None] * channels
            self.header = Header(
                format=tags.format,
                level_sizes=[layout.size(level) for level in levels],
                tile_sizes=[pages[0].tile_size for pages in self._pages],
                dtype=dtype,
                channels=channels,
                samples=per_page // self._planes_per_page,
                channel_names=channel_names,
                is_rgb=channels == 3 and (is_rgb or are_rgb_planes(dtype, channel_names, tags.channel_colours)),
                tagged_pixel_size_um=tags.pixel_size_um,
                believable_um=tags.believable_um,
                offset_from_centre_nm=tags.offset_from_centre_nm,
                gaps_from_finer_level=tags.format == "Aperio SVS",
                series=series,
                series_names=names,
                z=z,
                z_count=stack.z_count,
                t=t,
                t_count=stack.t_count,
            )
            self._opened = opened.pop_all()

    def read_tile(self, level: int, column: int, row: int, plane: int) -> np.ndarray | None:
        index, part = divmod(plane, self._planes_per_page)
        page = self._pages[level][index]
        tile = page.read(column, row, part) if self._planes_per_page > 1 else page.read_all_samples(column, row)
        return tile if tile is None or self._convert is None else self._convert(tile)

    def close(self) -> None:
        self._opened.close()

    def _pixels(self, page: Any, shift_bytes: int, opened: ExitStack) -> PagePixels:
        path = page.parent.filehandle.path
        if path not in self._files:
            self._files[path] = SharedFile(opened.enter_context(Path(path).open("rb")))  # noqa: SIM115
        pixels = PagePixels(page, self._files[path], shift_bytes)
        opened.callback(pixels.close)
        return pixels
