"""The options that `detect`, the assays and `batch` share, and their checks."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from qpcell.detectors.detector import Stain
from qpcell.detectors.onnx.session import Device, check_device
from qpcell.errors import UsageError
from qpcell.measure.schemes import SCHEMES
from qpcell.objects.reading import ObjectSource
from qpcell.objects.regions import Regions
from qpcell.pipeline.progress import Progress, no_progress
from qpcell.pipeline.workers import TILE_SIZE_PX, default_workers
from qpcell.slides.calibration import given_pixel_size
from qpcell.slides.slide import Slide
from qpcell.stains.deconvolution import Stains

PathLike = str | os.PathLike[str]

NOT_IN_FILE_NAMES = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.')


class MeasureOptions(TypedDict, total=False):
    """How to open a slide and measure on it. Each is the command's option of that name; None means the default."""

    pixel_size_um: float | tuple[float, float] | None
    """In place of the file's."""
    series: int | str | None
    z: int | None
    t: int | None
    stain: Stain | None
    measurements: bool | Literal["default", "all", "builtin"] | None
    stain_vectors: Stains | PathLike | None
    """The JSON of QuPath's `setColorDeconvolutionStains`, or a file of it."""
    workers: int | None


class Options(MeasureOptions, total=False):
    """How to find cells. Each is the command's option of that name; None means the default."""

    model: PathLike | None
    channel: str | int | None
    """The nuclear channel of a fluorescence image."""
    regions: ObjectSource | None
    region_class: str | Sequence[str] | None
    exclude_class: str | Sequence[str] | None
    nuclei_only: bool | None
    expansion_um: float | None
    full_resolution: bool | None
    """Measure the slide's own pixels, not those of the working scale."""
    tile_size_px: int | None
    device: Device | None
    scheduler: Any
    """What runs the tiles: "threads", "processes", the address of a Dask scheduler, or a Dask client."""
    name: str | None
    """What the results call the slide, in place of its file's name."""
    overwrite: bool | None
    """Replace files that qpcell did not write, or that have been edited."""
    progress: Progress | None


class _RunOptions(Options, total=False):
    keep_tiles: bool
    """Set by a batch, which calls `discard_unfinished` once it has recorded the slide as done."""


class Settings:
    """Options, checked and with their defaults filled in. Later layers override earlier ones."""

    def __init__(self, *layers: MeasureOptions) -> None:
        given: dict[str, Any] = {key: value for layer in layers for key, value in layer.items() if value is not None}
        if unknown := {key for layer in layers for key in layer} - _RunOptions.__optional_keys__:
            raise UsageError(f'There is no option "{min(unknown)}". See help(qpcell.Options).')
        self.opening = {key: given.get(key) for key in ("pixel_size_um", "series", "z", "t")}
        self.model: PathLike | None = given.get("model")
        self.stain: Stain | None = _among(given.get("stain"), get_args(Stain), "stain")
        self.channel: str | int | None = given.get("channel")
        self.regions: ObjectSource | None = given.get("regions")
        self.region_classes: list[str] = several(given.get("region_class"))
        self.exclude_classes: list[str] = several(given.get("exclude_class"))
        expansion_um = float(_within(given.get("expansion_um", 5), 0.5, 25, "The expansion in µm"))
        self.expansion_um = 0.0 if given.get("nuclei_only") else expansion_um
        asked = given.get("measurements", True)
        self.measurements: str | None = _among("default" if asked is True else asked or None, SCHEMES, "measurements")
        self.stains = _stains(given.get("stain_vectors"))
        self.full_resolution: bool = given.get("full_resolution", False)
        self.tile_size_px = int(_within(given.get("tile_size_px", TILE_SIZE_PX), 64, 4096, "The tile size"))
        workers = given["workers"] if "workers" in given else default_workers(self.tile_size_px)
        self.workers = int(_within(workers, 1, 256, "The number of workers"))
        self.device: Device = check_device(given.get("device", "auto"))
        self.scheduler: Any = given.get("scheduler")
        self.name: str | None = given.get("name")
        self.overwrite: bool = given.get("overwrite", False)
        self.progress: Progress = given.get("progress", no_progress)
        self.keep_tiles: bool = given.get("keep_tiles", False)

        if "pixel_size_um" in given:
            given_pixel_size(given["pixel_size_um"])
        if self.name is not None and (NOT_IN_FILE_NAMES.search(self.name) or not 0 < len(self.name) <= 200):
            raise UsageError(f"{self.name!r} cannot name a file. Use up to 200 letters, digits, spaces and dashes.")
        if isinstance(self.scheduler, str) and not re.fullmatch("threads|processes|.+:.+", self.scheduler):
            raise UsageError(f'"{self.scheduler}" is no scheduler. Give threads, processes or tcp://HOST:PORT.')
        if self.regions is None and (self.region_classes or self.exclude_classes):
            raise UsageError("Classes of regions need regions. Add --regions.")
        if self.channel is not None and self.stain not in (None, "fluorescence"):
            raise UsageError(f"A channel is for fluorescence, not for {self.stain}. Leave out --channel or --stain.")

    def regions_on(self, slide: Slide) -> Regions | None:
        if self.regions is None:
            return None
        return Regions.read(
            self.regions, slide=slide, classes=self.region_classes, exclude_classes=self.exclude_classes
        )


def several(values: Any) -> list[Any]:
    """Take one name or path, or any number of them."""
    return [values] if isinstance(values, str | os.PathLike) else list(values or ())


def _among(value: Any, choices: Any, what: str) -> Any:
    if value is not None and value not in choices:
        raise UsageError(f'"{value}" is no choice for {what}. Choose from: {", ".join(choices)}.')
    return value


def _within(value: float, least: float, most: float, what: str) -> float:
    if not least <= value <= most:
        raise UsageError(f"{what} is {value}, but must be from {least} to {most}.")
    return value


def _stains(vectors: Stains | PathLike | None) -> Stains | None:
    if vectors is None or isinstance(vectors, Stains):
        return vectors
    if isinstance(vectors, str) and vectors.lstrip().startswith("{"):
        return Stains.from_qupath(vectors)
    try:
        return Stains.from_qupath(Path(vectors).read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read the stain vectors in {vectors}. Give QuPath's JSON, or a file of it.") from error
