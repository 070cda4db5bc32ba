"""Telling a slide that hangs from work that is merely slow.

Only the opening of a slide and the decoding of its tiles are watched. Time is counted in ticks of waiting, so that
however long a computer sleeps, or a process is stopped, it counts as one.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from qpcell.errors import InputError, UsageError

Result = TypeVar("Result")

TICK_S = 0.5

_VARIABLE = "QPCELL_STALL_SECONDS"
_LIMIT_S = 600

_under_way: set[object] = set()
_has_moved = False


@contextmanager
def reading() -> Iterator[None]:
    """Mark a step that waits for a slide's storage or decoder. A long one marks its parts too."""
    global _has_moved
    _under_way.add(step := object())
    try:
        yield
    finally:
        _under_way.remove(step)
        _has_moved = True


def is_stuck() -> bool:
    """Is this process reading, with no step finished since the last call?"""
    global _has_moved
    has_moved, _has_moved = _has_moved, False
    return bool(_under_way) and not has_moved


def most_ticks() -> int:
    """How many ticks without progress make a stall."""
    text = os.environ.get(_VARIABLE) or str(_LIMIT_S)
    if not text.isdecimal() or not int(text):
        raise UsageError(f'{_VARIABLE} is "{text}". Set it to a whole number of seconds, 1 or more.')
    return round(int(text) / TICK_S)


def explanation() -> str:
    return (
        f"Reading it made no progress for {most_ticks() * TICK_S:.0f} s. Check the file and its drive or, "
        f"if that is just slow, raise {_VARIABLE}."
    )


def in_time(calls: Iterable[Callable[[], Result]]) -> list[Future[Result]]:
    """Make each call in turn, and return their futures, all done. Any that hang share one wait, and are left behind."""

    def run(call: Callable[[], Result], future: Future[Result]) -> None:
        try:
            with reading():
                future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    futures: list[Future[Result]] = []
    for call in calls:
        futures.append(Future())
        threading.Thread(target=run, args=(call, futures[-1]), daemon=True).start()
        wait(futures[-1:], TICK_S)
    still = 0
    while still < most_ticks() and wait(futures, TICK_S).not_done:
        still = still + 1 if is_stuck() else 0
    stalled: Future[Result] = Future()
    stalled.set_exception(InputError(explanation()))
    return [future if future.done() else stalled for future in futures]
