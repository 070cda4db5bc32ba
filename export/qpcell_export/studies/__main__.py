"""`python -m qpcell_export.studies` trains the published networks."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from qpcell.cli.messages import running_a_command
from qpcell.errors import InputError, UsageError
from qpcell.extras import needs_extra
from qpcell_export.command import DATA, OUTPUT, Seed, check_model_output, new_app

_ENDONUKE = "ihc/endonuke"

app = new_app("Train a published network, on CUDA if there is one.")


@app.command()
def points(
    network: Literal["heatmap", "boxes"],
    slides: Annotated[
        Path | None, typer.Argument(help="Slides and their marks, as for qpcell train. With none, EndoNuke is used.")
    ] = None,
    output: Annotated[Path | None, OUTPUT] = None,
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Score each image with a network trained on the others.")
    ] = False,
    images: Annotated[int | None, typer.Option(min=2, help="Use only this many images, evenly spaced.")] = None,
    encoder: Annotated[Path | None, typer.Option(help="EfficientNet-B0's weights, for heatmap.")] = None,
    pixel_size: Annotated[float | None, typer.Option(help="µm per pixel of the slides.")] = None,
    data: Annotated[Path | None, DATA] = None,
    epochs: Annotated[int, typer.Option(min=1)] = 50,
    seed: Seed = 0,
) -> None:
    """Train the Ki-67 study's U-Net (heatmap) or box detector (boxes) on marked centres."""
    with needs_extra("train", "Training"):
        from qpcell.evaluation.scores import Counts
        from qpcell.slides.locations import slide_name
        from qpcell_export import public_data
        from qpcell_export.devices import best_device
        from qpcell_export.fine_tuning.reading import read_corrected
        from qpcell_export.studies import point_training
        from qpcell_export.studies.efficientnet import WEIGHTS_URL
        from qpcell_export.studies.patches import PATCH_PIXEL_UM

    if leave_one_out == (output is not None):
        raise UsageError("Give either -o MODEL.onnx or --leave-one-out.")
    if network == "heatmap" and encoder is None:
        raise UsageError(f"The U-Net starts from ImageNet weights. Download {WEIGHTS_URL} and give it as --encoder.")
    if output:
        check_model_output(output)
    if slides:
        zoom = public_data.PIXEL_SIZE_UM / PATCH_PIXEL_UM
        corrected = read_corrected(slides, None, {"pixel_size_um": pixel_size}, zoom)
        names = [slide_name(each.location) for each in corrected]
        if dark := [name for name, each in zip(names, corrected, strict=True) if each.stain == "fluorescence"]:
            raise InputError(f"{dark[0]} is fluorescence, but these networks are for brightfield. Use qpcell train.")
        marked = [list(each.samples({})) for each in corrected]
    elif data:
        names = [row["name"] for row in public_data.split_rows(data, _ENDONUKE, "train")]
        marked = [[sample] for sample in public_data.training_samples(data, _ENDONUKE)]
    else:
        raise UsageError("Give slides, or for EndoNuke the folder of public data with --data.")
    step = max(len(names) // (images or len(names)), 1)
    names, marked = names[::step][:images], marked[::step][:images]
    recipe = point_training.Recipe(network, encoder, epochs, seed, best_device())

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
    data: Annotated[Path, DATA],
    output: Annotated[Path, OUTPUT] = Path("boundary-unet.onnx"),
    steps: Annotated[int, typer.Option(min=1)] = 12_000,
    batch: Annotated[int, typer.Option(min=2, help="Crops in each step.")] = 24,
    crop: Annotated[int, typer.Option(min=64, help="Their side in pixels, rounded down to a multiple of 16.")] = 192,
    seed: Seed = 0,
) -> None:
    """Train the HER2 study's U-Net on the public outlines. Run the same command again to go on after a stop."""
    with needs_extra("train", "Training"):
        from qpcell_export.devices import best_device
        from qpcell_export.public_data import CREDITS, training_samples
        from qpcell_export.studies.boundary_unet import LEARNING_RATE, SETS, train_boundary_unet
        from qpcell_export.training import Schedule

    check_model_output(output)
    samples = [sample for name in SETS for sample in training_samples(data, name)]
    credits = list(dict.fromkeys(CREDITS[name] for name in SETS))
    train_boundary_unet(
        samples, output, Schedule(steps, LEARNING_RATE, seed=seed), best_device(), batch, crop // 16 * 16, credits
    )
    typer.echo(output)


if __name__ == "__main__":
    with running_a_command():
        app()
