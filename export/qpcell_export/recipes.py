"""How each bundled model is made."""

from __future__ import annotations

from dataclasses import dataclass, replace

from qpcell_export.network import Shape
from qpcell_export.training import Schedule


@dataclass(frozen=True, kw_only=True)
class Recipe:
    name: str
    channels: int
    shape: Shape
    shares: dict[str, float]
    """Of the crops, by public set or by kind of drawn image: `empty`, `distant` or `crowded`."""
    schedule: Schedule
    stop_step: int | None = None
    """Take the averaged weights here, before the schedule ends."""
    batch: int = 8
    crop_px: int = 128
    scaling: float = 1.4
    redrawn: float = 0.3
    prototype: str | None = None
    """Start from the prototype's weights of this name."""
    heads_only: bool = False
    """Leave the U-Net as it starts."""
    from_imagenet: bool = False
    """Start the encoder from ResNet-34."""
    teacher: Recipe | None = None
    teacher_share: float = 0.5
    quantised: bool = False
    description: str = ""
    threshold: float = 0.4
    halo_px: int = 48
    nucleus_area_px: float = 110


_WINDOWS = (5, 2), (3, 2)
SMALL = Shape((16, 32, 64, 96), ("c", "r", "r", "c"), ("c", "c", "c"), _WINDOWS, 128)
LARGE = Shape((64, 96, 160, 256), ("r", "r", "rr", "rr"), ("r", "r", "c"), _WINDOWS, 256)
RESNET = Shape((64, 128, 256), ("rrr", "drrr", "drrrrr"), ("c", "r"), _WINDOWS, 384, stem_px=7)

_LABELLED = {"he/nuinsseg": 0.42, "he/tnbc": 0.26, "he/dsb2018": 0.09, "ihc/endonuke": 0.15, "ihc/deepliif": 0.01}
_NO_CELLS = {"empty": 0.05, "distant": 0.01}
_UNLABELLED = {"mitosis/ami_br": 0.25, "mitosis/atnorm_md": 0.08}
_NUCLEAR = {
    "fluo/dsb2018": 0.3,
    "fluo/bsst265": 0.14,
    "crowded": 0.12,
    "he/nuinsseg": 0.2,
    "he/tnbc": 0.08,
    "he/dsb2018": 0.02,
    "ihc/endonuke": 0.08,
    "empty": 0.06,
}

RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            name="brightfield",
            description="The default for H&E, immunohistochemistry and the counterstain of in situ hybridisation.",
            channels=3,
            shape=SMALL,
            prototype="brightfield-small",
            shares=_LABELLED | _NO_CELLS | {"mitosis/ami_br": 0.1},
            schedule=Schedule(8000, 6e-4),
            stop_step=2100,
            quantised=True,
            halo_px=66,
            threshold=0.45,
        ),
        Recipe(
            name="brightfield-accurate",
            description="A larger network for the same stains: more accurate, and much slower.",
            channels=3,
            shape=LARGE,
            prototype="brightfield-large",
            heads_only=True,
            shares=_LABELLED | _NO_CELLS | {"mitosis/ami_br": 0.1},
            schedule=Schedule(700, 1e-3),
            stop_step=500,
            threshold=0.55,
            halo_px=64,
        ),
        Recipe(
            name="fluorescence",
            description="The default for one nuclear channel, such as DAPI or Hoechst, in tissue or in culture.",
            channels=1,
            shape=SMALL,
            prototype="fluorescence-small",
            shares=_NUCLEAR,
            schedule=Schedule(5000, 6e-4),
            stop_step=1100,
            scaling=1.5,
            threshold=0.5,
            nucleus_area_px=170,
        ),
    )
}


def from_scratch(recipe: Recipe) -> Recipe:
    """Return a recipe for the same network that needs no prototype: it learns from a ResNet teacher. For a GPU."""
    labelled = {name: share for name, share in recipe.shares.items() if name not in _UNLABELLED}
    afresh = replace(recipe, prototype=None, heads_only=False, stop_step=None, batch=64, shares=labelled)
    teacher = replace(
        afresh,
        name=f"{'brightfield' if recipe.channels == 3 else 'fluorescence'}-teacher",
        shape=RESNET,
        schedule=Schedule(4000, 1e-3),
        from_imagenet=True,
        quantised=False,
    )
    shares = labelled | _UNLABELLED if recipe.channels == 3 else labelled
    return replace(afresh, shares=shares, schedule=Schedule(30_000, 4e-3), teacher=teacher)
