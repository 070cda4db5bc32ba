"""What is wrong or unusual in a GeoJSON file."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple


class Severity(IntEnum):
    CHANGED = 0
    """QuPath imports the file, but not as its writer meant."""
    SKIPPED = 1
    """QuPath passes over the feature, or the whole file, without a word."""
    REFUSED = 2
    """QuPath imports nothing from the file."""


class Fault(NamedTuple):
    severity: Severity
    problem: str
    repair: str
    """What qpcell does about it."""
    unreadable: bool = False
    """The repair loses something, so plain reading stops here instead."""


def changed(problem: str, repair: str, *, unreadable: bool = False) -> Fault:
    return Fault(Severity.CHANGED, problem, repair, unreadable)


def skipped(problem: str, repair: str, *, unreadable: bool = False) -> Fault:
    return Fault(Severity.SKIPPED, problem, repair, unreadable)


def refused(problem: str, repair: str, *, unreadable: bool = False) -> Fault:
    return Fault(Severity.REFUSED, problem, repair, unreadable)


BAD_TYPE = refused('"type" is not text', "replaced")
Note = Callable[[Fault], None]


class Finding(NamedTuple):
    feature: int | None
    """Counted from 1 through the file; a child has its parent's number. `None` stands for the file as a whole."""
    id: str | None
    fault: Fault

    @property
    def place(self) -> str:
        return "the file" if self.feature is None else f"feature {self.feature}" + (f" ({self.id})" if self.id else "")
