"""DICOM whole-slide images. pydicom parses them, and imagecodecs decodes."""

import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from qpcell.errors import InputError
from qpcell.extras import needs_extra
from qpcell.slides.calibration import pixel_size, to_um
from qpcell.slides.codecs import decode_jpeg, decode_jpeg2000
from qpcell.slides.colours import ycbcr_to_rgb
from qpcell.slides.files import SharedFile
from qpcell.slides.folders import dicom_files
from qpcell.slides.reader import Header, Reader, Selection, Size

with needs_extra("dicom", "A DICOM slide"):
    import pydicom
    from pydicom import encaps, uid

_TRUNCATED = "is cut short. Copy or export it again"
_Place = tuple[str, float, int, int]
"""A frame's optical path, focal depth, row and column."""


def first_of_each_series(files: Sequence[Path]) -> list[Path]:
    """One file for each slide. Damaged files are listed too, so that opening them says so."""
    with _quietly():
        series, damaged = _group(files)
    return sorted([instances[0].path for instances in series] + damaged)


@contextmanager
def _quietly() -> Iterator[None]:
    """pydicom warns of every value that bends the standard, and may quote a patient's."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


def _group(files: Sequence[Path]) -> tuple[list[list["_Instance"]], list[Path]]:
    """The scans among these files, by series and pyramid; and the files that cannot be parsed."""
    series: dict[tuple[str, str], list[_Instance]] = {}
    damaged = []
    for path in files:
        try:
            instance = _Instance(path)
        except Exception:
            damaged.append(path)
            continue
        if instance.is_scan:
            series.setdefault((instance.series_uid, instance.tags.get("PyramidUID", "")), []).append(instance)
    return list(series.values()), damaged


class _Instance:
    """One file: some or all of the frames of one level."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self.tags = tags = pydicom.dcmread(file, stop_before_pixels=True)
            self._pixels_at = file.tell()
        self.series_uid = tags.get("SeriesInstanceUID", "")
        self.kind = tags.get("SOPClassUID") or tags.file_meta.MediaStorageSOPClassUID
        self.is_slide = self.kind == uid.VLWholeSlideMicroscopyImageStorage
        self.is_scan = self.is_slide and not {"LABEL", "OVERVIEW", "THUMBNAIL"} & set(tags.get("ImageType") or ())
        self.size: Size = (tags.TotalPixelMatrixColumns, tags.TotalPixelMatrixRows) if self.is_scan else (0, 0)
        self.optical_paths = {
            str(each.get("OpticalPathIdentifier", index)): each.get("OpticalPathDescription")
            for index, each in enumerate(tags.get("OpticalPathSequence") or ())
        } or {"0": None}

    def shared(self, group: str) -> Any:
        return _first(_first(self.tags, "SharedFunctionalGroupsSequence"), group)

    def open(self) -> None:
        """Find the frames."""
        tags, size_bytes = self.tags, self.path.stat().st_size
        self._syntax, frames = tags.file_meta.TransferSyntaxUID, int(tags.get("NumberOfFrames") or 1)
        self.dtype = np.dtype(f"<{'i' if tags.get('PixelRepresentation') else 'u'}{max(1, tags.BitsAllocated // 8)}")
        self._shape = tags.Rows, tags.Columns, tags.SamplesPerPixel
        self._colours, self._planar = tags.PhotometricInterpretation, tags.get("PlanarConfiguration")
        self._white = 2**tags.BitsStored - 1
        start = self._pixels_at + (8 if self._syntax.is_implicit_VR else 12)
        if start >= size_bytes:
            raise InputError(f"{self.path.name} {_TRUNCATED}")
        if self._syntax.is_encapsulated:
            self._frames = self._find_fragments(start, frames, size_bytes)
        else:
            length = tags.Rows * tags.Columns * tags.SamplesPerPixel * self.dtype.itemsize
            if start + frames * length > size_bytes:
                raise InputError(f"{self.path.name} {_TRUNCATED}")
            self._frames = [[(start + index * length, length)] for index in range(frames)]
        self._file = SharedFile(self.path.open("rb"))

    def _find_fragments(self, start: int, frames: int, size_bytes: int) -> list[list[tuple[int, int]]]:
        with self.path.open("rb") as file:
            file.seek(start)
            table = encaps.parse_basic_offsets(file)
            _, items = encaps.parse_fragments(file)
            if len(items) < frames:
                raise InputError(f"{self.path.name} {_TRUNCATED}")
            file.seek(items[-1] + 4)
            end = items[-1] + 8 + struct.unpack("<I", file.read(4))[0]
            if end > size_bytes:
                raise InputError(f"{self.path.name} {_TRUNCATED}")
            fragments = [(item + 8, after - item - 8) for item, after in pairwise([*items, end])]
            if len(items) == frames:
                return [[fragment] for fragment in fragments]
            # A frame may be split. With no table of offsets, each starts as the first does.
            firsts = np.searchsorted(items, np.add(table, items[0])).tolist()
            if not table:
                heads = [file.seek(offset) and file.read(3) for offset, _ in fragments]
                firsts = [index for index, head in enumerate(heads) if head == heads[0]]
        if len(firsts) != frames:
            raise InputError(f"{self.path.name} holds {len(firsts)} frames in place of {frames}. Export it again")
        return [fragments[first:after] for first, after in pairwise([*firsts, len(items)])]

    def places(self) -> Iterator[_Place]:
        """Where each frame belongs."""
        tags, paths = self.tags, list(self.optical_paths)
        across, down = -(-self.size[0] // tags.Columns), -(-self.size[1] // tags.Rows)
        if tags.get("DimensionOrganizationType") == "TILED_FULL" or across * down == len(self._frames) == 1:
            first = tags.get("ConcatenationFrameOffsetNumber") or 0
            depths = tags.get("TotalPixelMatrixFocalPlanes") or 1
            if "ConcatenationUID" not in tags and len(self._frames) < across * down * depths:
                raise InputError(f"{self.path.name} holds too few frames for its size. Export it again")
            origin_um = float(_first(tags, "TotalPixelMatrixOriginSequence").get("ZOffsetInSlideCoordinateSystem") or 0)
            spacing_um = 1000 * float(self.shared("PixelMeasuresSequence").get("SpacingBetweenSlices") or 0.001)
            for index in range(first, first + len(self._frames)):
                plane, tile = divmod(index, across * down)
                yield paths[plane // depths], origin_um + plane % depths * spacing_um, *divmod(tile, across)
            return
        shared_path = self.shared("OpticalPathIdentificationSequence").get("OpticalPathIdentifier", paths[0])
        for frame in tags.get("PerFrameFunctionalGroupsSequence") or [{}]:
            if not (position := _first(frame, "PlanePositionSlideSequence")):
                raise InputError("it does not say where its tiles belong. Convert the original scan again")
            row, row_rest = divmod(position.RowPositionInTotalImagePixelMatrix - 1, tags.Rows)
            column, column_rest = divmod(position.ColumnPositionInTotalImagePixelMatrix - 1, tags.Columns)
            if row_rest or column_rest:
                raise InputError("its tiles are not on a regular grid. Export it as TILED_FULL, or as OME-TIFF")
            path = _first(frame, "OpticalPathIdentificationSequence").get("OpticalPathIdentifier", shared_path)
            yield str(path), float(position.get("ZOffsetInSlideCoordinateSystem") or 0), row, column

    def decode(self, frame: int) -> np.ndarray:
        data, syntax = b"".join(self._file.read(*fragment) for fragment in self._frames[frame]), self._syntax
        is_ycbcr = self._colours == "YBR_FULL"
        if syntax in uid.JPEGTransferSyntaxes:
            pixels = decode_jpeg(data, tagged_rgb=self._colours == "RGB")
        elif syntax in uid.JPEG2000TransferSyntaxes:
            pixels = decode_jpeg2000(data, tagged_ycbcr=self._colours.startswith("YBR"))
        elif syntax.startswith("1.2.840.10008.1.2.4.11"):
            pixels = np.atleast_3d(imagecodecs.jpegxl_decode(data))
        else:
            if syntax in uid.JPEGLSTransferSyntaxes:
                pixels = np.atleast_3d(imagecodecs.jpegls_decode(data))
            elif syntax == uid.RLELossless:
                pixels = self._unpack(imagecodecs.dicomrle_decode(data, self.dtype), planar=True)
            elif syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian):
                pixels = self._unpack(data, planar=bool(self._planar))
            else:
                raise ValueError(f"its encoding, {syntax.name}, is not one that qpcell reads")
            pixels = ycbcr_to_rgb(pixels) if is_ycbcr else pixels
        return self._white - pixels if self._colours == "MONOCHROME1" else pixels

    def _unpack(self, data: bytes | bytearray, *, planar: bool) -> np.ndarray:
        values = np.frombuffer(data, self.dtype)
        return np.moveaxis(values.reshape(-1, *self._shape[:2]), 0, -1) if planar else values.reshape(self._shape)

    def close(self) -> None:
        self._file.close()


def _first(tags: Any, sequence: str) -> Any:
    return (tags.get(sequence) or [{}])[0]


class DicomReader(Reader):
    """A series, from its folder or from any one of its files, as in QuPath."""

    def __init__(self, path: Path, selection: Selection) -> None:
        with _quietly(), ExitStack() as opened:
            pyramids = _find_pyramids(path)
            series = selection.choose_series([""] * len(pyramids))
            top = max(pyramids[series], key=lambda instance: instance.size)
            instances = [each for each in pyramids[series] if each.tags.SamplesPerPixel == top.tags.SamplesPerPixel]
            levels: dict[Size, dict[_Place, tuple[_Instance, int]]] = {}
            for instance in sorted(instances, key=lambda instance: instance.size, reverse=True):
                instance.open()
                opened.callback(instance.close)
                for frame, place in enumerate(instance.places()):
                    levels.setdefault(instance.size, {}).setdefault(place, (instance, frame))
            _check_concatenations(instances)

            names = {key: name for instance in instances for key, name in instance.optical_paths.items()}
            stored = {place[:2] for place in levels[top.size]}
            self._paths = sorted({key for key, _ in stored}, key=lambda key: [*names, key].index(key))
            depths = sorted({depth for _, depth in stored})
            z, _ = selection.choose_plane(len(depths), 1)
            self._depth = depths[z]
            # A coarse level may hold only some of the planes.
            wanted = {(key, self._depth) for key in self._paths}
            levels = {
                size: frames
                for size, frames in levels.items()
                if size == top.size or wanted <= {place[:2] for place in frames}
            }
            self._levels = list(levels.values())
            tags = [next(iter(frames.values()))[0].tags for frames in self._levels]
            samples = top.tags.SamplesPerPixel
            row_mm, column_mm = top.shared("PixelMeasuresSequence").get("PixelSpacing") or (None, None)
            self.header = Header(
                format="DICOM",
                level_sizes=list(levels),
                tile_sizes=[(each.Columns, each.Rows) for each in tags],
                dtype=top.dtype,
                channels=len(self._paths) * samples,
                samples=samples,
                channel_names=[names.get(key) for key in self._paths],
                is_rgb=samples == 3 and len(self._paths) == 1,
                tagged_pixel_size_um=pixel_size(to_um(column_mm, "mm"), to_um(row_mm, "mm")),
                series=series,
                series_names=[""] * len(pyramids),
                z=z,
                z_count=len(depths),
            )
            self._opened = opened.pop_all()

    def read_tile(self, level: int, column: int, row: int, plane: int) -> np.ndarray | None:
        found = self._levels[level].get((self._paths[plane], self._depth, row, column))
        return found[0].decode(found[1]) if found else None

    def close(self) -> None:
        self._opened.close()


def _find_pyramids(path: Path) -> list[list[_Instance]]:
    if path.is_dir():
        pyramids, damaged = _group(dicom_files(path))
        if damaged:  # it may be the full resolution
            raise InputError(f"{damaged[0].name} is damaged. Copy or export it again")
    else:
        given = _Instance(path)
        if not given.is_slide:
            raise InputError(f"it holds {given.kind.name}, not a whole-slide image")
        # The given file comes first, so its frames win over those of a copy.
        others = (other for other in dicom_files(path.parent) if other != path)
        pyramids, _ = _group([path, *(other for other in others if _series_uid(other) == given.series_uid)])
    if not pyramids:
        raise InputError("it holds no scan of the slide: a label or overview at most. Keep a series' files together")
    return pyramids


def _series_uid(path: Path) -> str | None:
    try:
        status = path.stat()
        return _read_series_uid(path.absolute(), status.st_size, status.st_mtime_ns)
    except Exception:  # someone else's file, or a damaged one
        return None


@lru_cache(maxsize=50_000)
def _read_series_uid(path: Path, size_bytes: int, changed_ns: int) -> str:
    """Remembered, or each slide of a batch would parse the files of all the others in its folder."""
    return _Instance(path).series_uid


def _check_concatenations(instances: Sequence[_Instance]) -> None:
    """A level that is split over files must have them all, or tissue would read as glass."""
    splits: dict[str, list[_Instance]] = {}
    for instance in instances:
        if key := instance.tags.get("ConcatenationUID"):
            splits.setdefault(key, []).append(instance)
    for parts in splits.values():
        tags, (width, height) = parts[0].tags, parts[0].size
        is_full = tags.get("DimensionOrganizationType") == "TILED_FULL"
        tiles = -(-width // tags.Columns) * -(-height // tags.Rows)
        too_few = is_full and sum(int(part.tags.NumberOfFrames) for part in parts) < tiles
        if too_few or len(parts) < (tags.get("InConcatenationTotalNumber") or 0):
            raise InputError("some of its files are missing. Keep a series' files together")


open_reader = DicomReader
