"""What the user asked for, checked once."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar, get_args

from qpcell.detectors.detector import Stain
from qpcell.errors import UsageError
from qpcell.measure.schemes import SCHEMES, Scheme
from qpcell.pipeline.workers import default_workers
from qpcell.stains.deconvolution import Stains

MeasurementSet = bool | Literal["default", "all", "builtin"]
StainVectors = Stains | str | os.PathLike[str]
Number = TypeVar("Number", int, float)

TILE_SIZE_PX = 1024
EXPANSION_UM = 5.0


@dataclass(frozen=True, kw_only=True)
class MeasureSettings:
    """What to measure. `scheme` is None for nothing."""

    scheme_name: str | None
    stains: Stains | None
    full_resolution: bool

    @classmethod
    def of(cls, measurements: MeasurementSet, vectors: StainVectors | None, full_resolution: bool) -> "MeasureSettings":
        name = {True: "default", False: None}.get(measurements, measurements)  # type: ignore[arg-type]
        if name is not None and name not in SCHEMES:
            raise UsageError(f'There are no measurements called "{name}". Choose from: {", ".join(SCHEMES)}.')
        return cls(scheme_name=name and str(name), stains=_stains(vectors), full_resolution=full_resolution)

    @property
    def scheme(self) -> Scheme | None:
        return SCHEMES[self.scheme_name] if self.scheme_name else None


def checked_stain(stain: Stain | None) -> Stain | None:
    if stain not in (None, *get_args(Stain)):
        raise UsageError(f'There is no stain "{stain}". Choose from: {", ".join(get_args(Stain))}.')
    return stain


def checked_workers(workers: int | None) -> int:
    return default_workers() if workers is None else within(workers, 1, 256, "The number of workers")


def within(value: Number, least: float, most: float, what: str) -> Number:
    if not least <= value <= most:
        raise UsageError(f"{what} is {value}, but must be from {least} to {most}.")
    return value


def _stains(vectors: StainVectors | None) -> Stains | None:
    if vectors is None or isinstance(vectors, Stains):
        return vectors
    if isinstance(vectors, str) and vectors.lstrip().startswith("{"):
        return Stains.from_qupath(vectors)
    try:
        return Stains.from_qupath(Path(vectors).read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read the stain vectors in {vectors}. Give QuPath's JSON, or a file of it.") from error
