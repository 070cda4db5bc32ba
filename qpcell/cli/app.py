"""The qpcell command."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from qpcell.cli.messages import say, say_error, show_notes
from qpcell.errors import QpcellError, UsageError
from qpcell.version import __version__

COMMANDS = (
    "demo",
    "info",
    "detect",
    "ihc",
    "her2",
    "mitoses",
    "qc",
    "ploidy",
    "objects",
    "evaluate",
    "compare",
    "consensus",
    "agreement",
    "train",
    "models",
    "groovy",
    "doctor",
)
"""Each is a function of that name, or a group called `app`, in the module of that name."""

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich would double the time that --help takes
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _name in COMMANDS:
    _module = import_module(f"qpcell.cli.{_name}")
    if hasattr(_module, "app"):
        app.add_typer(_module.app, name=_name)
    else:
        app.command(_name)(getattr(_module, _name))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"qpcell {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find and measure every cell on a pathology slide, and hand the result to QuPath. For research use only.

    Start with 'qpcell demo'. Exit status: 0 done, 1 some input failed, 2 wrong usage.
    """


def main() -> None:
    # Tiles are the parallel unit; these libraries' own threads would only compete with them.
    for variable in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(variable, "1")
    # Importing makes many objects and little garbage, and cells are arrays, so collecting often only delays the start.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # A scheduler's request to stop unwinds like Ctrl-C, so that it too leaves no partial file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    show_notes()
    try:
        app(prog_name="qpcell")
    except QpcellError as error:
        say_error(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            say("Interrupted. Nothing unfinished was written under its final name.")
        raise
