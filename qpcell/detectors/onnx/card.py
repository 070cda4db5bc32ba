"""The card that an ONNX file carries: everything needed to run it, and where it came from."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

CARD_KEY = "qpcell_card"
"""The key of the card's JSON in the file's `metadata_props`."""

DecoderName = Literal["star", "stardist", "heatmap", "boxes", "boundary"]
"""Each is the `DECODER` of the module of that name."""

Positive = Annotated[float, Meta(gt=0)]


class DataCredit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One data set that a model learnt from."""

    name: str
    licence: str
    credit: str


class Card(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a model expects and returns. Lengths in `_px` are at the model's own scale."""

    format_version: Literal[1] = 1
    name: str
    description: str = ""
    input: Literal["rgb", "nuclear"]
    """`rgb` is brightfield colour. `nuclear` is one fluorescence channel, its slide-wide range mapped to 0..255."""
    pixel_size_um: Annotated[float, Meta(ge=0.05, le=2.5)]
    nucleus_area_px: Positive = 130.0
    """The median nucleus at that scale; an image with no pixel size is scaled to match it."""
    stride_px: Annotated[int, Meta(ge=1, le=256)]
    """Width, height and position of the network's windows are multiples of this."""
    halo_px: Annotated[int, Meta(ge=0, le=512)]
    """The context that the network needs around a nucleus's centre."""
    decoder: DecoderName
    threshold: Annotated[float, Meta(ge=0, le=1)]
    """The least confidence that counts as a nucleus."""
    classes: tuple[str, ...] = ()
    reads_hematoxylin: bool = False
    """Whether a `nuclear` model also runs on brightfield, through the haematoxylin channel."""
    normalisation: Literal["none", "unit", "imagenet", "percentile"] = "none"
    """Of floating-point input: 0..255, 0..1, ImageNet's mean and deviation, or percentiles 1 and 99.8 to 0 and 1."""
    window_px: Annotated[int, Meta(ge=32, le=4096)] | None = None
    """The side of the square that the network must be given, if its input's shape does not say so."""
    logits: bool = False
    """Whether the network's scores still need a sigmoid, or for `boundary` a softmax."""
    max_overlap: Annotated[float, Meta(gt=0, le=1)] = 0.4
    """Of two outlines (`stardist`, as a share of the smaller) or boxes (IoU) that are different nuclei."""
    min_diameter_um: Annotated[float, Meta(gt=0, le=40)] = 3.0
    """Closer centres are one nucleus (`heatmap`, `boxes`); smaller areas are none (`boundary`)."""
    inside_plane: Literal[0, 1, 2] = 2
    """Which of a `boundary` network's three maps is the inside."""
    training: dict[str, str | int | float] = {}
    """The recipe: architecture, ancestor, seed, steps and so on."""
    training_data: tuple[DataCredit, ...] = ()
    licence: str = "unstated"

    @property
    def min_diameter_px(self) -> float:
        return self.min_diameter_um / self.pixel_size_um
