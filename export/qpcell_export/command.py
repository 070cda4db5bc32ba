"""What the `python -m qpcell_export...` commands share. It needs no PyTorch, so they can say how to install that."""

from pathlib import Path
from typing import Annotated

import typer

from qpcell.destination import check_destination
from qpcell.errors import UsageError

DATA = typer.Option(envvar="QPCELL_DATA", help="The folder of public data.")
OUTPUT = typer.Option("-o", "--output", help="The .onnx file to write.")
Seed = Annotated[int, typer.Option(min=0, max=2**31)]


def new_app(description: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def check_model_output(path: Path, *inputs: Path) -> None:
    """Fail before any training if the model could not be written, or `--model` would not take its name."""
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"{path} is no name for a model. Let it end in .onnx.")
    check_destination(path, inputs)
