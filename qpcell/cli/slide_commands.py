"""What `detect` and the assays print as they go through their slides."""

from contextlib import closing
from pathlib import Path
from typing import Any

import typer

from qpcell.cli.messages import progress_display, say, say_error


def run_slides(command: str, slides: list[str], output: Path, **options: Any) -> None:
    from qpcell.batches.batch import each_outcome

    count, failed = 0, []
    with closing(each_outcome(slides, output, command, progress_display, options)) as outcomes:
        for outcome in outcomes:
            count += 1
            if outcome.error is None:
                when = "(done earlier)" if outcome.skipped else f"in {outcome.seconds:.1f} s"
                typer.echo(f"{outcome.name}: {outcome.headline} {when} -> {', '.join(map(str, outcome.files))}")
            else:
                say_error(outcome.error)
                failed.append(outcome)
    if count > 1:
        say(f"{count - len(failed)} of {count} slides are done. See {output / 'index.html'} and summary.csv.")
        for outcome in failed:
            say(f"Failed: {outcome.name}: {outcome.error}")
    if failed:
        raise typer.Exit(1)
