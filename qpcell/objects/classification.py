"""QuPath's classes and the colours that it gives them."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from typing import Self

Color = tuple[int, ...]
"""Red, green and blue from 0 to 255. A class may add opacity."""

UNCLASSIFIED = "Unclassified"
"""What an object with no class is listed as."""
IGNORED_CLASS = "Ignore*"
"""QuPath's class for areas to leave out."""

_STANDARD_COLORS = {
    "Positive": (250, 62, 62),
    "Negative": (112, 112, 225),
    "1+": (255, 255, 0),
    "2+": (255, 187, 62),
    "3+": (250, 62, 62),
    "Tumor": (200, 0, 0),
    "Stroma": (150, 200, 150),
    "Immune cells": (160, 90, 160),
    "Necrosis": (50, 50, 50),
    "Other": (255, 200, 0),
    "Region*": (0, 0, 180),
    IGNORED_CLASS: (180, 180, 180),
    "Image": (128, 128, 128),
    "Tumor: Positive": (200, 50, 50),
    "Tumor: Negative": (90, 90, 180),
    "Tumor: 1+": (255, 215, 0),
    "Tumor: 2+": (225, 150, 50),
    "Tumor: 3+": (200, 50, 50),
}
INTENSITY_SHADES = {"Negative": 1.25, "Positive": 0.75, "1+": 0.9, "2+": 0.6, "3+": 0.4}
"""QuPath's intensity classes, and how each scales the colour of the class that it derives from."""


@dataclass(frozen=True)
class Classification:
    """A class such as `("Tumor", "Positive")`: base name first. With no colour it gets the one QuPath would give."""

    names: tuple[str, ...]
    color: Color = ()

    def __post_init__(self) -> None:
        # QuPath refuses a whole file over a blank name, or a colon or line break inside one.
        parts = (" ".join(part.splitlines()).strip() for name in self.names for part in name.split(":"))
        names = tuple(filter(None, parts))
        if not names:
            raise ValueError(f"A class needs a name, not {self.names!r}.")
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "color", tuple(map(int, self.color)) or _default_color(names))

    @classmethod
    def named(cls, name: str, color: Color = ()) -> Self:
        """Make a class from its name as QuPath shows it, such as "Tumor: Positive"."""
        return cls((name,), color)

    @classmethod
    def parse(cls, name: str | None, color: Color = ()) -> Self | None:
        """Like `named`, for text from a file: a blank name means unclassified."""
        return cls.named(name, color) if name and name.replace(":", "").strip() else None

    @property
    def name(self) -> str:
        return ": ".join(self.names)

    def matches(self, name: str) -> bool:
        """Is this the named class, or derived from it? Letter case, and how accents are encoded, are ignored."""
        own, wanted = (
            [part.strip() for part in unicodedata.normalize("NFC", text).casefold().split(":")]
            for text in (self.name, name)
        )
        return own[: len(wanted)] == wanted


def ungraded(name: str) -> str:
    """Return a class's name with Positive in place of 1+, 2+ or 3+."""
    return re.sub(r"(^|: )[123]\+$", r"\1Positive", name)


def _default_color(names: tuple[str, ...]) -> Color:
    if standard := _STANDARD_COLORS.get(": ".join(names)):
        return standard
    if names[-1] in INTENSITY_SHADES:
        return tuple(min(255, int(value * INTENSITY_SHADES[names[-1]])) for value in _default_color(names[:-1]))
    return _color_from_text("\n".join(names))


def _color_from_text(text: str) -> Color:
    """Draw from Java's random generator, seeded with Java's hash of the text, until the colour is not near black."""
    seed = 0
    for unit in memoryview(text.encode("utf-16", "surrogatepass")[2:]).cast("H"):
        seed = (seed * 31 + unit + 2**31) % 2**32 - 2**31
    state, color = seed ^ 0x5DEECE66D, [0, 0, 0]
    while max(color) < 40:
        for channel in range(3):
            state = (state * 0x5DEECE66D + 11) % 2**48
            color[channel] = state >> 40
    return tuple(color)
