"""Which colour or channel is HER2 and which is CEP17. A swap turns a ratio of 4 into 0.25."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from qpcell.errors import InputError, UsageError
from qpcell.pipeline.appearance import channel_index
from qpcell.slides.slide import Slide

PROBES = ("HER2", "CEP17")
COUNTERSTAIN = (0.80, 0.57, 0.17)
CHROMOGENS = {
    "black": (0.58, 0.58, 0.58),
    "red": (0.14, 0.92, 0.36),
    "green": (0.80, 0.33, 0.50),
    "brown": (0.27, 0.57, 0.78),
}
"""Optical densities to start from; each slide's own are estimated."""

_NAMES = (re.compile(r"her[\W_]?2|erb[\W_]?b[\W_]?2", re.I), re.compile(r"(ce[pn]|chr|centromere)[\W_]?17|d17z1", re.I))
_GREEN = re.compile(r"green|fitc|488|gfp", re.IGNORECASE)
_RED = re.compile(r"red|orange|tritc|rhodamine|cy ?3|5(46|55|68|94)", re.IGNORECASE)
_DYES = {"green": _GREEN, "red": _RED, "orange": _RED}


@dataclass(frozen=True)
class Probes:
    names: tuple[str, ...]
    """The colours or channels of HER2 and CEP17."""
    guessed: bool
    channels: tuple[int, ...]
    """The three channels to read."""
    vectors: tuple[tuple[float, ...], ...]
    """How the nuclear stain, HER2 and CEP17 are expected to show in those channels."""

    @classmethod
    def in_brightfield(cls, slide: Slide, her2: str | int | None, cep17: str | int | None) -> Self:
        """Unless told, HER2 is black silver and CEP17 red. In other kits too, one of the two is red."""
        if len(slide.channel_names) != 3:
            raise InputError(f"{slide.name} has no colour, so its two probes cannot be told apart. Use an RGB image.")
        given = [None if each is None else str(each).strip().lower() for each in (her2, cep17)]
        if unknown := set(given) - {None, *CHROMOGENS}:
            raise InputError(
                f'In brightfield a probe cannot be "{unknown.pop()}". Choose from: {", ".join(CHROMOGENS)}.'
            )
        first = given[0] or ("red" if given[1] not in (None, "red") else "black")
        names = first, given[1] or ("black" if first == "red" else "red")
        _check_distinct(names)
        return cls(names, not any(given), (0, 1, 2), (COUNTERSTAIN, *(CHROMOGENS[name] for name in names)))

    @classmethod
    def in_fluorescence(cls, slide: Slide, nuclear: int, her2: str | int | None, cep17: str | int | None) -> Self:
        """Unless told or named, CEP17 is the green channel, or else the later one."""
        names = slide.channel_names
        others = [index for index in range(len(names)) if index != nuclear]
        chosen = []
        for given, pattern in zip((her2, cep17), _NAMES, strict=True):
            named = [index for index in others if pattern.search(names[index])]
            if given is not None:
                named = [_channel(slide, given)]
            chosen.append(named[0] if len(named) == 1 else None)
        free = sorted(set(others) - set(chosen), key=lambda index: (bool(_GREEN.search(names[index])), index))
        if None in chosen and len(free) != chosen.count(None):
            raise InputError(
                f"{slide.name} has the channels {', '.join(names)}, and needs one each for nuclei, HER2 and CEP17. "
                "Name them with --channel, --her2 and --cep17."
            )
        channels = (nuclear, *(free.pop(0) if each is None else each for each in chosen))
        _check_distinct(channels)
        identity = tuple(map(tuple, np.eye(3).tolist()))
        return cls(tuple(names[index] for index in channels[1:]), chosen == [None, None], channels, identity)


def _channel(slide: Slide, given: str | int) -> int:
    """A colour stands for the one channel whose dye has it, such as "Spectrum Orange" or "FITC"."""
    dye = _DYES.get(str(given).strip().lower())
    coloured = [index for index, name in enumerate(slide.channel_names) if dye and dye.search(name)]
    return coloured[0] if len(coloured) == 1 else channel_index(slide, given)


def _check_distinct(choices: tuple[object, ...]) -> None:
    if len(set(choices)) < len(choices):
        raise UsageError("Nuclei, HER2 and CEP17 each need a colour or channel of their own. Check --her2 and --cep17.")
