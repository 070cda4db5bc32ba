"""Corrected slides in, one model file out, with its scores before and after."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from qpcell.destination import check_destination, written_whole
from qpcell.detectors.catalogue import BUNDLED
from qpcell.detectors.onnx.card import Card, DataCredit
from qpcell.detectors.onnx.model import OnnxModel
from qpcell.errors import InputError, OutputError, UsageError
from qpcell.pipeline.options import Options, PathLike, Settings
from qpcell.report.tables import Table, number
from qpcell_export.command import check_model_output
from qpcell_export.crops import Atlas
from qpcell_export.fine_tuning import learning
from qpcell_export.fine_tuning.classes import Classes
from qpcell_export.fine_tuning.holdout import Score, split
from qpcell_export.fine_tuning.reading import CorrectedSlide, read_corrected
from qpcell_export.onnx_file import load_network, save_network
from qpcell_export.recipes import RECIPES

LEAST_NUCLEI = 20
_LENDING_THRESHOLD = 0.15
"""A user's point vouches for a nucleus that the model doubts."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FineTuning:
    """What `qpcell.train` did. `before` and `after` are scores on nuclei that training never saw the labels of."""

    path: Path
    classes: tuple[str, ...]
    learnt_nuclei: int
    before: Score
    after: Score

    @property
    def improved(self) -> bool:
        return self.after.counts.f1 > self.before.counts.f1

    def __str__(self) -> str:
        before, after = self.before.figures(), self.after.figures()
        rows = [(name, number(before.get(name)), number(after.get(name))) for name in before | after]
        caption = f"Learnt from {self.learnt_nuclei:,} nuclei, and scored on {self.after.counts.truth:,} others"
        classes = f" Its classes: {', '.join(self.classes)}." if self.classes else ""
        table = Table(caption, ("", "Before", "After"), rows)
        return f"{table}\n\n{self._verdict()}\nWrote {self.path}, for --model.{classes}"

    def _verdict(self) -> str:
        before, after = (score.counts.misses + score.counts.false_alarms for score in (self.before, self.after))
        errors = f"misses and false alarms went from {before} to {after}"
        if not self.improved:
            return f"The model got no better at finding nuclei: {errors}. Correct more cells, or keep the old model."
        if before - after < 2 * math.sqrt(before + after):
            return f"The model scores higher, but that could be chance: {errors}. More corrected cells would tell."
        return f"The model got better: {errors}."


def fine_tune(data: Path, output: Path, objects: Path | None, steps: int, seed: int, options: Options) -> FineTuning:
    """See `qpcell.train`."""
    if steps < 1 or not 0 <= seed < 2**32:
        raise UsageError("Give at least 1 for --steps, and a --seed from 0 to 4294967295.")
    settings = Settings({key: options[key] for key in options.keys() - {"region_class", "exclude_class"}})  # type: ignore[arg-type, literal-required]
    start = None if settings.model is None else _model_file(settings.model)
    check_model_output(output, *filter(None, [start, *BUNDLED.values()]))
    if output.exists() and not settings.overwrite and not _is_fine_tuned(output):
        raise OutputError(f"{output} exists, and is no fine-tuned model. Choose another output, or give --overwrite.")

    slides = read_corrected(data, objects, options | {"model": start})
    check_destination(output, [path for slide in slides for path in slide.inputs])
    start = start or BUNDLED["fluorescence" if slides[0].stain == "fluorescence" else "brightfield"]
    ancestor = OnnxModel(start, "cpu", _LENDING_THRESHOLD)
    _check(slides, ancestor.card)
    classes = Classes.of((name for slide in slides for name in slide.nuclei.classes), ancestor.classes)
    learnt, held_out = split(slides, classes, seed)
    if not sum(len(slide.nuclei) for slide in held_out):
        raise InputError("The regions are too small to hold any nuclei out. Correct larger ones.")
    count = sum(len(slide.nuclei) for slide in learnt)
    logger.info("Training %s on %s nuclei.", ancestor.card.name, f"{count:,}")
    samples = [learning.with_outlines(each, ancestor) for slide in learnt for each in slide.samples(classes.codes)]
    atlas = Atlas(samples)

    threads = torch.get_num_threads()
    with torch.random.fork_rng([]):
        torch.set_num_threads(min(threads, settings.workers))
        torch.manual_seed(seed)
        try:
            network, card = load_network(start)
            if new_classes := classes.names != card.classes:
                network.set_classes(len(classes.names))
            network = learning.learn(network, atlas, steps, seed, settings.progress, new_classes=new_classes)
            calibration = learning.typical_crops(atlas) if card.training.get("arithmetic") == "int8" else None
        finally:
            torch.set_num_threads(threads)

    card = _descendant(card, ancestor.describe()["sha256"], classes, count, steps, seed)
    with written_whole(output) as partial:
        save_network(network, card, partial, samples[0].image, calibration)
        before, after = (Score.of(model, held_out, classes) for model in (start, partial))
    return FineTuning(output, classes.names, count, before, after)


def _model_file(model: PathLike) -> Path:
    path = BUNDLED.get(model, Path(model)) if isinstance(model, str) else Path(model)
    if not path.is_file():
        raise InputError(f'Cannot train "{model}". Give --model an .onnx file, or one of: {", ".join(RECIPES)}.')
    load_network(path)  # another kind of network is refused before any slide is read
    return path


def _is_fine_tuned(path: Path) -> bool:
    try:
        return "ancestor_sha256" in load_network(path)[1].training
    except InputError:
        return False


def _check(slides: list[CorrectedSlide], card: Card) -> None:
    for slide in slides:
        if (slide.stain == "fluorescence") != (card.input == "nuclear"):
            raise InputError(
                f'The model "{card.name}" cannot learn from the stain of {slide.location}. '
                "Train brightfield and fluorescence apart, or correct the stain with --stain."
            )
    if (count := sum(len(slide.nuclei) for slide in slides)) < LEAST_NUCLEI:
        raise InputError(
            f"The corrected areas hold {count} nuclei; training needs {LEAST_NUCLEI}, and a few hundred are better. "
            "Export the cells together with their regions, and check the pixel size."
        )


def _descendant(card: Card, sha256: str, classes: Classes, nuclei: int, steps: int, seed: int) -> Card:
    """The card says what the weights come from, and nothing about whose slides they were."""
    training: dict[str, str | int | float] = {
        "ancestor": card.name,
        "ancestor_sha256": sha256,
        "ancestor_licence": card.training.get("ancestor_licence", card.licence),
        "arithmetic": card.training.get("arithmetic", "float32"),
        "seed": seed,
        "steps": steps,
        "batch": learning.BATCH,
        "crop_px": learning.CROP_PX,
        "learning_rate": learning.LEARNING_RATE,
        "learnt_share": learning.LEARNT_SHARE,
    }
    own = DataCredit(f"{nuclei:,} nuclei given to qpcell train", "unstated", "Whoever supplied them")
    return msgspec.structs.replace(
        card,
        name=f"{card.name}-tuned",
        description=f'"{card.name}", fine-tuned with qpcell train.',
        classes=classes.names,
        training=training,
        training_data=(*card.training_data, own),
        licence="unstated",
    )
