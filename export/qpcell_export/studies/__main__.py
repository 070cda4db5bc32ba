"""`python -m qpcell_export.studies` trains the published networks."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from qpcell.cli.messages import say_error, show_notes
from qpcell.destination import check_destination
from qpcell.errors import InputError, QpcellError, UsageError
from qpcell.extras import needs_extra

_ENDONUKE = "ihc/endonuke"

Data = typer.Option(envvar="QPCELL_DATA", help="The folder of public data.")
Output = typer.Option("-o", "--output", help="The .onnx file to write.")
Seed = Annotated[int, typer.Option(min=0, max=2**31)]

app = typer.Typer(
    help="Train a published network, on CUDA if there is one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Network(StrEnum):
    heatmap = "heatmap"
    boxes = "boxes"


@app.command()
def points(
    network: Network,
    slides: Annotated[
        Path | None, typer.Argument(help="Slides and their marks, as for qpcell train. With none, EndoNuke is used.")
    ] = None,
    output: Annotated[Path | None, Output] = None,
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Score each image with a network trained on the others.")
    ] = False,
    images: Annotated[int | None, typer.Option(min=2, help="Use only this many images, evenly spaced.")] = None,
    encoder: Annotated[Path | None, typer.Option(help="EfficientNet-B0's weights, for heatmap.")] = None,
    pixel_size: Annotated[float | None, typer.Option(help="µm per pixel of the slides.")] = None,
    data: Annotated[Path | None, Data] = None,
    epochs: Annotated[int, typer.Option(min=1)] = 50,
    seed: Seed = 0,
) -> None:
    """Train the Ki-67 study's U-Net (heatmap) or box detector (boxes) on marked centres."""
    with needs_extra("train", "Training"):
        from qpcell.evaluation.scores import Counts
        from qpcell.slides.locations import slide_name
        from qpcell_export import public_data
        from qpcell_export.fine_tuning.reading import read_corrected
        from qpcell_export.studies import point_training
        from qpcell_export.studies.efficientnet import WEIGHTS_URL
        from qpcell_export.studies.patches import PATCH_PIXEL_UM
        from qpcell_export.studies.running import best_device

    if leave_one_out == (output is not None):
        raise UsageError("Give either -o MODEL.onnx or --leave-one-out.")
    if network == Network.heatmap and encoder is None:
        raise UsageError(f"The U-Net starts from ImageNet weights. Download {WEIGHTS_URL} and give it as --encoder.")
    if output:
        _check(output)
    if slides:
        zoom = public_data.PIXEL_SIZE_UM / PATCH_PIXEL_UM
        corrected = read_corrected(slides, None, {"pixel_size_um": pixel_size}, zoom)
        if dark := [slide_name(each.location) for each in corrected if each.stain == "fluorescence"]:
            raise InputError(f"{dark[0]} is fluorescence, but these networks are for brightfield. Use qpcell train.")
        names = [slide_name(each.location) for each in corrected]
        marked = [list(each.samples({})) for each in corrected]
    elif data:
        names = [row["name"] for row in public_data.split_rows(data, _ENDONUKE, "train")]
        marked = [[sample] for sample in public_data.training_samples(data, _ENDONUKE)]
    else:
        raise UsageError("Give slides, or for EndoNuke the folder of public data with --data.")
    step = max(len(names) // (images or len(names)), 1)
    names, marked = names[::step][:images], marked[::step][:images]
    recipe = point_training.Recipe(network.value, encoder, epochs, seed, best_device())

    if output:
        samples = [sample for image in marked for sample in image]
        if slides or not data:
            point_training.train_on_points(recipe, *point_training.held_out(samples), output)
        else:
            validation = public_data.validation_samples(data, _ENDONUKE)
            point_training.train_on_points(recipe, samples, validation, output, [public_data.CREDITS[_ENDONUKE]])
        typer.echo(output)
        return
    scores = list(point_training.leave_one_out(recipe, marked))
    typer.echo("image\tnuclei\tF1\tprecision\trecall")
    for name, counts in zip([*names, "all"], [*scores, sum(scores, Counts())], strict=True):
        typer.echo(f"{name}\t{counts.truth}\t{counts.f1:.3f}\t{counts.precision:.3f}\t{counts.recall:.3f}")


@app.command()
def boundary(
    data: Annotated[Path, Data],
    output: Annotated[Path, Output] = Path("boundary-unet.onnx"),
    steps: Annotated[int, typer.Option(min=1)] = 12_000,
    batch: Annotated[int, typer.Option(min=2, help="Crops in each step.")] = 24,
    crop: Annotated[int, typer.Option(min=64, help="Their side in pixels, rounded down to a multiple of 16.")] = 192,
    seed: Seed = 0,
) -> None:
    """Train the HER2 study's U-Net on the public outlines. Run the same command again to go on after a stop."""
    with needs_extra("train", "Training"):
        from qpcell_export.public_data import CREDITS, training_samples
        from qpcell_export.studies.boundary_unet import LEARNING_RATE, SETS, train_boundary_unet
        from qpcell_export.studies.running import best_device
        from qpcell_export.training import Schedule

    _check(output)
    samples = [sample for name in SETS for sample in training_samples(data, name)]
    credits = list(dict.fromkeys(CREDITS[name] for name in SETS))
    train_boundary_unet(
        samples, output, Schedule(steps, LEARNING_RATE, seed=seed), best_device(), batch, crop // 16 * 16, credits
    )
    typer.echo(output)


def _check(output: Path) -> None:
    if output.suffix.lower() != ".onnx":
        raise UsageError(f"The output is {output.name}, but must end in .onnx.")
    check_destination(output)


if __name__ == "__main__":
    show_notes()
    try:
        app(prog_name="python -m qpcell_export.studies")
    except QpcellError as error:
        say_error(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
