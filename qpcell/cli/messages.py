"""What all commands print: progress, notes and errors on standard error, and results on standard output."""

import json
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from qpcell.errors import QpcellError, UsageError

if TYPE_CHECKING:
    from qpcell.pipeline.progress import Progress

# The QuPath scripts feed a progress bar from these lines, and ask for more of them.
_LOG_INTERVAL_S = float(os.environ.get("QPCELL_PROGRESS_SECONDS", 10))


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"{'Warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}")


def show_notes() -> None:
    """Show what qpcell logs, and nothing of what its libraries do."""
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    for name in ("qpcell", "qpcell_export"):
        logging.getLogger(name).handlers = [_Notes()]
        logging.getLogger(name).setLevel(logging.INFO)


@contextmanager
def running_a_command() -> Iterator[None]:
    """Show qpcell's notes, and turn its errors into one line and an exit status."""
    show_notes()
    try:
        yield
    except QpcellError as error:
        say_error(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def say(message: str) -> None:
    # Looked up each time, because a live progress bar replaces the stream.
    sys.stderr.write(f"{message}\n")


def say_error(error: QpcellError) -> None:
    say(f"Error: {error}")


def show(values: object, text: object, as_json: bool) -> None:
    """Print a command's result."""
    typer.echo(json.dumps(values, indent=2) if as_json else text)


@contextmanager
def progress_display(name: str) -> Iterator["Progress"]:
    """Show a bar with the time left on a terminal, and otherwise a line every few seconds."""
    if not sys.stderr.isatty():
        yield _progress_lines(name)
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TaskProgressColumn()
    with bars.Progress(
        *columns, bars.TimeRemainingColumn(), "left", console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task(name, total=None)

        def update(stage: str, share: float) -> None:
            if bar.tasks[0].description != f"{name}: {stage}":
                bar.reset(task, total=1, description=f"{name}: {stage}")
            bar.update(task, completed=share)

        yield update


def _progress_lines(name: str) -> "Progress":
    starts: dict[str, float] = {}
    shown = time.monotonic()

    def update(stage: str, share: float) -> None:
        nonlocal shown
        now = time.monotonic()
        elapsed_s = now - starts.setdefault(stage, now)
        if now - shown >= _LOG_INTERVAL_S and elapsed_s and 0 < share < 1:
            minutes, seconds = divmod(round(elapsed_s * (1 - share) / share), 60)
            say(f"{name}: {stage} {share:.0%}, {minutes}:{seconds:02} left")
            shown = now

    return update
