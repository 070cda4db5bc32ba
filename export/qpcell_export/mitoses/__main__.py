"""`python -m qpcell_export.mitoses` trains the mitosis networks."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from qpcell.cli.messages import running_a_command
from qpcell.extras import needs_extra
from qpcell_export.command import DATA, OUTPUT, check_model_output, new_app

app = new_app("Train a model for qpcell mitoses, on CUDA if there is one.")


@app.command()
def cascade(
    data: Annotated[Path, DATA],
    output: Annotated[Path, OUTPUT],
    steps: Annotated[int, typer.Option(min=1)] = 889,
    batch: Annotated[int, typer.Option(min=8)] = 64,
) -> None:
    """Train the bundled model again. Run the same command again to go on after a stop."""
    with needs_extra("rebuild", "Training a mitosis model"):
        from qpcell_export.devices import best_device
        from qpcell_export.mitoses.bundled import rebuild

    check_model_output(output, data)
    rebuild(data, output, steps, batch, best_device())
    typer.echo(output)


@app.command()
def study(
    data: Annotated[Path, DATA],
    output: Annotated[Path, OUTPUT],
    normalisation: Literal["macenko", "reinhard"] = "reinhard",
    seconds: Annotated[float, typer.Option(min=0, help="Of processor time for each network.")] = 600,
    every: Annotated[int, typer.Option(min=1, max=8, help="Learn from one slide in so many.")] = 1,
) -> None:
    """Train the published method and its baselines, and print the study's measures on test patches."""
    with needs_extra("rebuild", "Training a mitosis model"):
        from qpcell_export.devices import best_device
        from qpcell_export.mitoses.study import MEASURES, run_study

    check_model_output(output, data)
    typer.echo(f"| Method | Images | {' | '.join(MEASURES)} |\n|" + " --- |" * (2 + len(MEASURES)))
    for name, images, values in run_study(data, output, normalisation, seconds, every, best_device()):
        typer.echo(f"| {name} | {images} | {' | '.join(f'{value:.2f}' for value in values)} |")


if __name__ == "__main__":
    with running_a_command():
        app()
