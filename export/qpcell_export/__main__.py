"""`python -m qpcell_export MODEL` rebuilds a bundled model from public data."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from qpcell.cli.messages import running_a_command
from qpcell.errors import UsageError
from qpcell.extras import needs_extra
from qpcell_export.command import DATA, Seed, check_model_output, new_app

app = new_app()


@app.command()
def rebuild_model(
    model: Annotated[str, typer.Argument(help="brightfield, brightfield-accurate or fluorescence.")],
    data: Annotated[Path, DATA],
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Default: MODEL.onnx in --work.")] = None,
    work: Annotated[Path, typer.Option(help="For checkpoints and teachers.")] = Path("build/models"),
    effort: Annotated[float, typer.Option(min=0, help="Multiplies the number of steps.")] = 1.0,
    seed: Seed = 0,
) -> None:
    """Train a bundled model again, on CUDA if there is one. Run the same command again to go on after a stop."""
    with needs_extra("rebuild", "Rebuilding a bundled model"):
        from qpcell_export.devices import best_device
        from qpcell_export.rebuild import rebuild
        from qpcell_export.recipes import RECIPES, Recipe

    def adjusted(recipe: Recipe) -> Recipe:
        schedule = replace(recipe.schedule, steps=max(round(recipe.schedule.steps * effort), 1), seed=seed)
        return replace(recipe, schedule=schedule, teacher=recipe.teacher and adjusted(recipe.teacher))

    if model not in RECIPES:
        raise UsageError(f'There is no recipe "{model}". Choose from: {", ".join(RECIPES)}.')
    output = output or work / f"{model}.onnx"
    check_model_output(output, data)
    rebuild(adjusted(RECIPES[model]), data, output, work, best_device())
    typer.echo(output)


if __name__ == "__main__":
    with running_a_command():
        app()
