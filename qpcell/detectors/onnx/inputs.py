"""A network's input: its layout, its type and the range of its values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from qpcell.detectors.detector import Image, Scene
from qpcell.detectors.onnx.card import Card
from qpcell.detectors.onnx.hematoxylin import BRIGHT_LEVEL
from qpcell.errors import InputError

IMAGENET_MEAN_AND_SPREAD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)

_TYPES: dict[str, type[np.generic]] = {
    "tensor(uint8)": np.uint8,
    "tensor(float16)": np.float16,
    "tensor(float)": np.float32,
}
_RANGES = {
    "none": (0, 1),
    "unit": (0, 255),
    "imagenet": IMAGENET_MEAN_AND_SPREAD,
    "percentile": (0, BRIGHT_LEVEL),  # a nuclear channel arrives with its percentiles there
}
_LEAST_SPAN = 40
"""So that the noise of an empty slide is not stretched into nuclei."""


@dataclass(frozen=True, eq=False)
class NetworkInput:
    name: str
    dtype: type[np.generic]
    channels: int
    channels_last: bool
    size_px: tuple[int, int] | None
    """Height and width, if they are fixed."""
    zero: Sequence[float] | float = 0
    span: Sequence[float] | float = 1
    """The network is given (pixel - zero) / span."""

    @classmethod
    def of(cls, inputs: Sequence[onnxruntime.NodeArg], file_name: str) -> Self:
        if len(inputs) == 1 and inputs[0].type in _TYPES and len(inputs[0].shape) == 4:
            batch, *sides = (side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape)
            last = sides[0] not in (1, 3)
            channels, height, width = (sides[2], *sides[:2]) if last else sides
            if batch in (1, None) and channels in (1, 3) and (height is None) == (width is None):
                size_px = (height, width) if height and width else None
                return cls(inputs[0].name, _TYPES[inputs[0].type], channels, last, size_px)
        found = " and ".join(f"{each.name} {each.type} {each.shape}" for each in inputs)
        raise InputError(
            f"{file_name} does not fit: expected one float or uint8 input [1, channels, height, width] or "
            f"[1, height, width, channels] with 1 or 3 channels, but found {found or 'none'}. Export it again."
        )

    def as_on(self, card: Card, file_name: str) -> Self:
        """Take on what the card says, and check that it can be so."""
        if self.channels == 1 and (card.input == "rgb" or card.normalisation == "imagenet"):
            raise InputError(
                f"{file_name} does not fit: expected 3 input channels for colour, but found 1. "
                'Set "input": "nuclear", with a normalisation other than "imagenet".'
            )
        if self.dtype is np.uint8 and card.normalisation != "none":
            raise InputError(f'{file_name} takes uint8 pixels, which cannot be normalised. Leave out "normalisation".')
        zero, span = _RANGES[card.normalisation]
        window = (card.window_px, card.window_px) if card.window_px else None
        return replace(self, size_px=self.size_px or window, zero=zero, span=span)  # type: ignore[arg-type]

    def fitted_to(self, scene: Scene) -> Self:
        """Map the 1st and 99.8th percentile of each colour, over the whole slide, to 0 and 1."""
        pixels = [field[::2, ::2].reshape(-1, 3) for field in scene.samples()] or [np.full((1, 3), 255)]
        low, high = np.quantile(np.concatenate(pixels), [0.01, 0.998], axis=0)
        span = np.maximum(high - low, _LEAST_SPAN)
        return replace(self, zero=(high - span).tolist(), span=span.tolist())

    def feed(self, image: Image) -> dict[str, NDArray[np.generic]]:
        values: np.ndarray = np.broadcast_to(image, (1, *image.shape[:2], self.channels))
        if self.dtype is not np.uint8:
            values = (values - np.array(self.zero, np.float32)) / np.array(self.span, np.float32)
        return {
            self.name: np.ascontiguousarray(values if self.channels_last else np.moveaxis(values, 3, 1), self.dtype)
        }
