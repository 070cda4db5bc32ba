"""The qpcell command."""

import atexit
import gc
import os
import signal
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pkgutil import iter_modules
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import qpcell
from qpcell import assays
from qpcell.cli.messages import running_a_command, say
from qpcell.cli.slide_commands import plain_command
from qpcell.version import __version__

ASSAYS = [module.name for module in iter_modules(assays.__path__) if module.name in dir(qpcell)]
COMMANDS = (
    *("demo", "info", "detect", *ASSAYS, "objects"),
    *("evaluate", "compare", "consensus", "agreement", "train", "models", "groovy", "doctor"),
)
"""Each is a function of that name, or a group called `app`, in the module of that name. An assay may do without."""

_PLAIN: dict[str, Any] = {"add_completion": False, "rich_markup_mode": None}  # rich would double the time of --help


@cache
def command(name: str) -> Any:
    """Return a command as the parser sees it. It is built only when it is asked for."""
    holder = typer.Typer(**_PLAIN)
    if find_spec(f"qpcell.cli.{name}") is None:
        holder.command(name)(plain_command(name))
    elif hasattr(module := import_module(f"qpcell.cli.{name}"), "app"):
        holder.add_typer(module.app, name=name)
    else:
        holder.command(name)(getattr(module, name))
    return typer.main.get_group(holder).commands[name]


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = dict.fromkeys(COMMANDS)  # the names alone serve for listing and suggesting
        super().__init__(**settings)

    def get_command(self, context: Any, name: str) -> Any:
        return command(name) if name in COMMANDS else None


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    **_PLAIN,
)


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
    try:
        with running_a_command():
            app(prog_name="qpcell")
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            say("Interrupted. Nothing unfinished was written under its final name.")
        raise
