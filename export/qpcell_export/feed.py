"""Batches for the bundled models: public and drawn images, cropped and restained."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from qpcell_export import synthetic
from qpcell_export.crops import Atlas
from qpcell_export.loss import Lesson, star_loss
from qpcell_export.network import NucleusNet
from qpcell_export.public_data import CREDITS
from qpcell_export.recipes import Recipe
from qpcell_export.samples import Sample
from qpcell_export.staining import Staining

Reader = Callable[[str], list[Sample]]
"""Returns the training samples of a public set."""

_PALETTE = ("he/tnbc", "mitosis/ami_br", "mitosis/atnorm_md")
"""Sets from ordinary slide scanners, whose colours other H&E images borrow."""


def sets_used(recipe: Recipe) -> list[str]:
    """Return every public set that reaches the model, through its teacher too."""
    names = {*recipe.shares, *(_PALETTE if recipe.channels == 3 else ())}
    names.update(sets_used(recipe.teacher) if recipe.teacher else ())
    return [name for name in CREDITS if name in names]


class Feed(nn.Module):
    """Move it with `.to(device)`."""

    def __init__(self, recipe: Recipe, read: Reader) -> None:
        super().__init__()
        self.recipe = recipe
        rng = np.random.default_rng(recipe.schedule.seed)
        samples = []
        for name, share in recipe.shares.items():
            group = read(name) if name in CREDITS else _drawn(name, recipe.channels, read, rng)
            total = sum(sample.weight for sample in group)
            samples += [replace(sample, weight=sample.weight * share / total) for sample in group]
        if recipe.channels == 1:
            # Nuclei look larger in DAPI than in H&E.
            samples = [s if s.stain == "fluorescence" else replace(s, zoom=s.zoom / 1.15) for s in samples]
        palette = [sample for name in _PALETTE for sample in read(name)] if recipe.channels == 3 else []
        self.atlas = Atlas(samples)
        self.staining = Staining(samples, recipe.channels, palette, recipe.redrawn)

    def loss(self, student: NucleusNet, teacher: NucleusNet | None) -> Tensor:
        """Draw one batch and return the student's loss on it."""
        crops = self.atlas.crop(self.recipe.batch, self.recipe.crop_px, self.recipe.scaling)
        image, clean = self.staining(crops)
        centres = crops.centres()
        lesson = Lesson.of(teacher, clean, self.recipe.teacher_share) if teacher else None
        return star_loss(student, image, crops, centres, lesson)


def _drawn(name: str, channels: int, read: Reader, rng: np.random.Generator) -> list[Sample]:
    if name == "empty":
        return [synthetic.empty_field(channels, rng) for _ in range(400)]
    if name == "distant":
        tissue = read("he/tnbc") * 4 + read("ihc/endonuke") + read("he/nuinsseg")[::4]
        return [synthetic.distant_field(tissue, rng) for _ in range(100)]
    nuclei = synthetic.cut_out_nuclei(read("fluo/dsb2018") + read("fluo/bsst265") * 4, rng)
    return [synthetic.crowded_field(nuclei, rng) for _ in range(100)]
