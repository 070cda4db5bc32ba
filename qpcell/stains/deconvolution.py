"""Colour deconvolution (Ruifrok and Johnston, 2001), with QuPath's conventions and default stains."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import cv2
import msgspec
import numpy as np
from numpy.typing import NDArray

from qpcell.errors import UsageError

Rgb = tuple[float, float, float]

HEMATOXYLIN: Rgb = (0.65, 0.70, 0.29)
EOSIN: Rgb = (0.2159, 0.8012, 0.5581)
DAB: Rgb = (0.27, 0.57, 0.78)
WHITE: Rgb = (255.0, 255.0, 255.0)


def optical_density(rgb: NDArray[np.uint8], background: Rgb = WHITE) -> NDArray[np.float32]:
    """Return max(0, -log10(max(value, 1) / background)) for an image of shape (height, width, 3)."""
    return np.asarray(cv2.merge(_density_planes(rgb, background)), np.float32)


def _density_planes(rgb: NDArray[np.uint8], background: Rgb) -> list[np.ndarray]:
    return list(map(cv2.LUT, cv2.split(rgb), map(_densities, background)))


@lru_cache
def _densities(white: float) -> NDArray[np.float32]:
    return -np.log10(np.maximum(np.arange(256), 1) / white).clip(max=0).astype(np.float32)


@dataclass(frozen=True)
class Stains:
    """Two or three stains. With two, the third direction is a residual that is not reported."""

    names: tuple[str, ...]
    vectors: tuple[Rgb, ...]
    """Optical density in red, green and blue; of any length."""
    background: Rgb = WHITE

    @classmethod
    def from_qupath(cls, text: str) -> Self:
        """Parse the JSON that QuPath's workflow passes to `setColorDeconvolutionStains`."""
        try:
            fields = msgspec.json.decode(text, type=dict[str, str])
            numbers = [n for n in "123" if fields.get(f"Stain {n}", "Residual") != "Residual"]
            *vectors, background = (
                msgspec.convert([float(value) for value in triple.split()], Rgb)
                for triple in [*(fields[f"Values {n}"] for n in numbers), fields.get("Background", "255 255 255")]
            )
            if not np.isfinite([*vectors, background]).all() or min(background) < 1:
                raise ValueError("a value is out of range")
            if len(vectors) < 2 or np.linalg.matrix_rank(vectors, tol=1e-3) < len(vectors):
                raise ValueError("two or three different stains are needed")
        except (msgspec.DecodeError, KeyError, ValueError) as error:
            raise UsageError(
                f"The stain vectors cannot be used ({error}). "
                "Copy the text between the quotes of setColorDeconvolutionStains('...') in QuPath's workflow."
            ) from error
        return cls(tuple(fields[f"Stain {n}"] for n in numbers), tuple(vectors), background)

    @cached_property
    def _unmixing(self) -> NDArray[np.float64]:
        rows = np.vstack([self.vectors, np.cross(self.vectors[0], self.vectors[1])])[:3]
        return np.linalg.inv(rows / np.linalg.norm(rows, axis=1, keepdims=True)).T

    def separate(self, rgb: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
        """Return the amount of each stain at each pixel. Amounts may be negative."""
        red, green, blue = _density_planes(rgb, self.background)
        return {
            name: np.asarray(cv2.scaleAdd(blue, b, cv2.addWeighted(red, r, green, g, 0)), np.float32)
            for name, (r, g, b) in zip(self.names, self._unmixing, strict=False)
        }


DEFAULT_STAINS = {
    "he": Stains(("Hematoxylin", "Eosin"), (HEMATOXYLIN, EOSIN)),
    "hdab": Stains(("Hematoxylin", "DAB"), (HEMATOXYLIN, DAB)),
}
