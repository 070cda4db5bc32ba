"""What the classical detectors share: their parameters, and the way from labels to nuclei."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np
from msgspec import Meta

from qpcell.detectors.classical.clumps import GRID_PX, Labels
from qpcell.detectors.classical.confidence import confidence
from qpcell.detectors.classical.signal import Field, Signal
from qpcell.detectors.detector import Detector, Image, Nuclei, Scene
from qpcell.detectors.duplicates import overlap_test
from qpcell.detectors.outlines import Blobs, cast_rays, polygons
from qpcell.objects.geometry import Geometries

# Anything fainter would have next to no confidence, and is not worth outlining.
_LEAST_CONTRAST = 0.12

Segmenter = Callable[[Field], Labels]
Threshold = Annotated[float, Meta(ge=0, le=1, description="The least confidence that counts as a nucleus.")]
Level = Annotated[float, Meta(gt=0, le=1, description="The share of full contrast at which a nucleus begins.")]


class Classical(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A detector's fields are its parameters, and the first line of its docstring describes it to users."""

    name: ClassVar[str]
    pixel_size_um: ClassVar[float] = 0.5
    stride_px: ClassVar[int] = GRID_PX
    overlap_px: ClassVar[int] = 0
    classes: ClassVar[tuple[str, ...]] = ()

    threshold: Threshold = 0.3
    min_diameter_um: Annotated[
        float, Meta(ge=1, le=40, description="Smaller areas are dropped, and closer centres are one nucleus.")
    ] = 3.0
    max_diameter_um: Annotated[float, Meta(ge=4, le=60, description="Larger areas are dropped.")] = 20.0

    def __post_init__(self) -> None:
        if self.min_diameter_um >= self.max_diameter_um:
            raise ValueError("min_diameter_um must be less than max_diameter_um")

    def segmenter(self, signal: Signal) -> Segmenter:
        """Fix the method's thresholds from the signal's samples, and return the function that labels a field."""
        raise NotImplementedError

    def context_um(self) -> float:
        """Return how far the method's own filters look."""
        return 5.0

    @property
    def halo_px(self) -> int:
        """The largest nucleus's radius and the reach of the background's estimate add up to 1.2 of its diameter."""
        return math.ceil((1.2 * self.max_diameter_um + self.context_um()) / self.pixel_size_um)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name} | msgspec.structs.asdict(self)

    def for_scene(self, scene: Scene) -> Detector:
        samples = scene.samples()
        if not samples:
            return lambda _: Nuclei(Geometries.from_vertices(np.empty((0, 3, 2))), np.empty((0, 2)), np.empty(0))
        signal = Signal(replace(scene, samples=lambda: samples), self.max_diameter_um)
        segment = self.segmenter(signal)

        def detect(image: Image) -> Nuclei:
            field = signal(image)
            return self._nuclei(segment(field), field)

        return detect

    def _nuclei(self, labels: Labels, field: Field) -> Nuclei:
        least_px, most_px = self.min_diameter_um * field.px_per_um, self.max_diameter_um * field.px_per_um
        blobs = Blobs.of(labels, field.contrast)
        diameter_px = np.sqrt(blobs.area_px * (4 / np.pi))
        blobs = blobs[(diameter_px >= least_px) & (diameter_px <= most_px) & (blobs.reach_px <= most_px)]
        blobs = blobs[blobs.mean >= _LEAST_CONTRAST]
        rays_px = cast_rays(labels, blobs)
        scores = confidence(blobs, rays_px, field)
        kept = np.flatnonzero(scores >= self.threshold)
        kept = kept[overlap_test(blobs.centres_px[kept], scores[kept], least_px)]
        return Nuclei(polygons(blobs.centres_px[kept], rays_px[kept]), blobs.centres_px[kept], scores[kept])
