"""What a reader of one format provides: a header, and decoded tiles."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qpcell.errors import InputError
from qpcell.slides.calibration import BELIEVABLE_UM, PixelSize

Size = tuple[int, int]
"""Width and height, in pixels."""

MAX_TILE_BYTES = 256 << 20
"""The most that is ever decoded in one piece."""

NOT_TISSUE = re.compile(r"(^|[\W_])(label|macro|thumb(nail)?|overview|preview|map)([ _]?image)?$", re.IGNORECASE)
"""The names that scanners give to the pictures they save beside a scan."""


@dataclass(frozen=True)
class Selection:
    """The image and plane asked for. None leaves the choice to the reader."""

    series: int | str | None = None
    z: int | None = None
    t: int | None = None

    def choose_series(self, names: Sequence[str], areas: Sequence[int] | None = None) -> int:
        """By default the first that is a scan: not named like a label or macro, nor as small as a thumbnail."""
        if self.series is None:
            scans = [index for index, name in enumerate(names) if not NOT_TISSUE.search(name)] or range(len(names))
            sizes = {index: areas[index] if areas else 1 for index in scans}
            largest = max(sizes.values())
            return next(index for index in scans if sizes[index] * 8 >= largest)
        if self.series in names:
            return names.index(str(self.series))
        if str(self.series).isdecimal() and int(self.series) < len(names):
            return int(self.series)
        listed = ", ".join(f"{index} ({name})" if name else str(index) for index, name in enumerate(names[:12]))
        raise InputError(f"it has no series {self.series}. Choose from {listed}{', ...' if names[12:] else ''}")

    def choose_plane(self, z_count: int, t_count: int) -> tuple[int, int]:
        z, t = self.z or 0, self.t or 0
        for axis, index, count in ("z plane", z, z_count), ("time point", t, t_count):
            if not 0 <= index < count:
                raise InputError(f"it has no {axis} {index}. Choose from 0 to {count - 1}")
        return z, t

    def check_single_image(self) -> None:
        """For a file of one image and one plane: refuse any other choice."""
        self.choose_series([""])
        self.choose_plane(1, 1)


@dataclass(frozen=True, kw_only=True)
class Header:
    """What a file says about one plane of one of its images."""

    format: str
    level_sizes: Sequence[Size]
    tile_sizes: Sequence[Size]
    dtype: np.dtype
    channels: int
    samples: int = 1
    """How many channels are stored, and so decoded, together."""
    channel_names: Sequence[str | None] = ()
    is_rgb: bool = False
    tagged_pixel_size_um: PixelSize | None = None
    believable_um: tuple[float, float] = BELIEVABLE_UM
    """The range in which the tagged size is believed, which depends on the kind of tag."""
    downsamples: Sequence[tuple[float, float]] | None = None
    """Only where the sizes of the levels do not tell."""
    origin_px: tuple[int, int] = (0, 0)
    offset_from_centre_nm: tuple[float, float] | None = None
    gaps_from_finer_level: bool = False
    """A tile missing from a coarse level may be there at a finer one."""
    series: int = 0
    series_names: Sequence[str] = ("",)
    z: int = 0
    z_count: int = 1
    t: int = 0
    t_count: int = 1


class Reader(ABC):
    """An open file. Caching, assembling windows and wording errors are left to `Slide`."""

    header: Header

    @abstractmethod
    def read_tile(self, level: int, column: int, row: int, plane: int) -> np.ndarray | None:
        """Decode one tile to [height, width, samples], or return None where nothing was scanned.

        `plane` counts groups of `header.samples` channels. A tile may overhang the image, or stop at its edge.
        Called from many threads at once.
        """

    @abstractmethod
    def close(self) -> None: ...

    def tile_slices(self, level: int, column: int, row: int) -> tuple[slice, slice]:
        """The rows and columns of a level that a tile covers."""
        (width, height), (across, down) = self.header.level_sizes[level], self.header.tile_sizes[level]
        top, left = row * down, column * across
        return slice(top, min(top + down, height)), slice(left, min(left + across, width))
