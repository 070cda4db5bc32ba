"""What `detect` and the assays print as they go through their slides."""

from pathlib import Path
from typing import Any

import typer

from qpcell.cli.messages import progress_display, say_error


def run_slides(command: str, slides: list[str], output: Path, **options: Any) -> None:
    from qpcell.batches.batch import each_outcome

    failed = False
    for outcome in each_outcome(slides, output, command, progress_display, options):
        if outcome.error is None:
            files = ", ".join(map(str, outcome.files))
            typer.echo(f"{outcome.name}: {outcome.headline} in {outcome.seconds:.1f} s -> {files}")
        else:
            say_error(outcome.error)
            failed = True
    if failed:
        raise typer.Exit(1)
