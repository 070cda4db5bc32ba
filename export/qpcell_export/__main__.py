"""`python -m qpcell_export MODEL` rebuilds a bundled model from public data."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from qpcell.cli.messages import say_error, show_notes
from qpcell.errors import QpcellError, UsageError
from qpcell.extras import needs_extra


def rebuild_model(
    model: Annotated[str, typer.Argument(help="brightfield, brightfield-accurate or fluorescence.")],
    data: Annotated[Path, typer.Option(envvar="QPCELL_DATA", help="The folder of public data.")],
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Default: MODEL.onnx in --work.")] = None,
    work: Annotated[Path, typer.Option(help="For checkpoints and teachers.")] = Path("build/models"),
    effort: Annotated[float, typer.Option(min=0, help="Multiplies the number of steps.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, max=2**31)] = 0,
) -> None:
    """Train a bundled model again, on CUDA if there is one. Run the same command again to go on after a stop."""
    with needs_extra("rebuild", "Rebuilding a bundled model"):
        import torch

        from qpcell_export.rebuild import rebuild
        from qpcell_export.recipes import RECIPES, Recipe

    def adjusted(recipe: Recipe) -> Recipe:
        schedule = replace(recipe.schedule, steps=max(round(recipe.schedule.steps * effort), 1), seed=seed)
        return replace(recipe, schedule=schedule, teacher=recipe.teacher and adjusted(recipe.teacher))

    if model not in RECIPES:
        raise UsageError(f'There is no recipe "{model}". Choose from: {", ".join(RECIPES)}.')
    output = output or work / f"{model}.onnx"
    rebuild(adjusted(RECIPES[model]), data, output, work, "cuda" if torch.cuda.is_available() else "cpu")
    typer.echo(output)


if __name__ == "__main__":
    show_notes()
    try:
        typer.run(rebuild_model)
    except QpcellError as error:
        say_error(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
