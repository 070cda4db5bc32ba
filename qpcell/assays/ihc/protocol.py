"""How a lab scores its slides. Every NAME.json records it, and can serve as the settings of another run."""

import math
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from qpcell.assays.ihc.signal import Compartment
from qpcell.errors import UsageError
from qpcell.pipeline.options import PathLike
from qpcell.stains.deconvolution import Stains

Marker = Literal["ki67", "er", "pr", "p53"]
TumourType = Literal["breast", "neuroendocrine"]

MARKER_NAMES = {"ki67": "Ki-67", "er": "ER", "pr": "PR", "p53": "p53"}


class Protocol(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    marker: Marker | None = None
    tumour_type: TumourType | None = None
    tumour_class: tuple[str, ...] = ()
    compartment: Compartment = "nucleus"
    marker_channel: str | int | None = None
    thresholds: tuple[float, ...] = ()
    grades: bool = True
    tma: bool = False
    # These are options of every command, but a fixed threshold means nothing without them.
    stain_vectors: Stains | None = None
    expansion_um: float | None = None
    full_resolution: bool | None = None

    def __post_init__(self) -> None:
        limits = self.thresholds
        if len(limits) > 3 or not all(map(math.isfinite, limits)) or any(a >= b for a, b in pairwise(limits)):
            raise ValueError("give one to three thresholds, in rising order")

    @classmethod
    def of(cls, saved: PathLike | None, given: dict[str, Any]) -> Self:
        """Whatever is `given`, and not None, overrides what was saved."""
        fields = {} if saved is None else _read(Path(saved))
        fields |= {name: value for name, value in given.items() if value is not None}
        try:
            return msgspec.convert(fields, cls, from_attributes=True)
        except msgspec.ValidationError as error:
            problem = str(error).replace("`$.", "`").replace("enum ", "")
            raise UsageError(f"The settings cannot be used: {problem}. See 'qpcell ihc --help'.") from error


def _read(path: Path) -> dict[str, Any]:
    try:
        saved = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Any])
        return dict(saved["qpcell"]["settings"]["ihc"]["protocol"]) if "qpcell" in saved else saved
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"Cannot read the settings in {path}. Give the NAME.json of an earlier ihc run.") from error
