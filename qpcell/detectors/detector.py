"""What every detector, classical or ONNX, is given and returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from qpcell.objects.geometry import Geometries

Stain = Literal["he", "hdab", "fluorescence"]

Image = NDArray[np.uint8]
"""(height, width, 3) of brightfield colour, or (height, width, 1) of a nuclear stain, bright on dark."""


@dataclass(frozen=True, eq=False)
class Nuclei:
    """The nuclei of one image, in its pixels, in an order that does not depend on where the image was cut."""

    outlines: Geometries
    centres_px: NDArray[np.float64]
    """One point in each nucleus. The tile whose core holds it owns the nucleus."""
    confidence: NDArray[np.floating]
    """From 0 to 1."""
    class_codes: NDArray[np.integer] | None = None
    """Indices into the model's `classes`."""

    def __len__(self) -> int:
        return len(self.outlines)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.integer]) -> Self:
        class_codes = None if self.class_codes is None else self.class_codes[rows]
        return type(self)(self.outlines[rows], self.centres_px[rows], self.confidence[rows], class_codes)


@dataclass(frozen=True, eq=False)
class Scene:
    """What a model may learn about a slide before its first tile. None of it depends on tiles or regions."""

    stain: Stain
    pixel_size_um: float
    """Of the images that the detector will see. Estimated from the nuclei if the slide has no pixel size."""
    samples: Callable[[], Sequence[Image]]
    """Reads fields from across the tissue, for thresholds that must hold for the whole slide."""


class Detector(Protocol):
    """Pixels in, nuclei out. Called from several threads at once."""

    def __call__(self, image: Image) -> Nuclei: ...


class Model(Protocol):
    """A way to find nuclei, before it has met a slide."""

    @property
    def pixel_size_um(self) -> float:
        """The working scale."""

    @property
    def stride_px(self) -> int:
        """An image's size, and its position on the slide, are multiples of this."""

    @property
    def halo_px(self) -> int:
        """A nucleus comes out the same in every image that has this much around its centre."""

    @property
    def overlap_px(self) -> int:
        """A network with a fixed window needs this much more on every side of such an image. For others it is 0."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    def describe(self) -> dict[str, Any]:
        """Return what a result file records: at least `name`, and no paths."""

    def for_scene(self, scene: Scene) -> Detector:
        """Fix whatever holds for the whole slide. Raises `InputError` if the model does not suit the stain."""
