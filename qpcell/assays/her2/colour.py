"""The three primaries of a slide (nuclei, HER2, CEP17): estimating them, deconvolution, and colour correction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.assays.her2.probes import PROBES
from qpcell.detectors.detector import Detector, Image, Nuclei
from qpcell.errors import InputError
from qpcell.objects.table import ObjectTable
from qpcell.slides.slide import Slide
from qpcell.stains.deconvolution import HEMATOXYLIN

Plane = NDArray[np.float32]

BACKGROUND_REACH_PX = 48
"""How far beyond a pixel `Correction` looks."""

_MARGIN_UM = 1.5
_GRAIN_UM = 0.07
_FLARE = 0.04
"""Added to every pixel, as a share of white, so that the noise of a nearly black one does not swamp its density."""
_CHROMOGEN_COSINE, _FLUORESCENCE_COSINE = 0.93, 0.75
"""How near a sample must be to the expected colour."""
_CROSSTALK = 0.12
"""Dense chromogens depart from Beer and Lambert's law, so this much of one may show as the other."""
_LEAST_VOLUME = 0.05
_REFERENCE_OD, _REFERENCE_WHITE = 0.8, 245


@dataclass(frozen=True, eq=False)
class Patch:
    """An outline and its surroundings at full resolution, in units that add up: optical density, or light."""

    outline: shapely.Polygon
    density: Plane
    corner: NDArray[np.int64]
    inside: NDArray[np.bool_]
    pixel_size_um: float

    def excess(self, smoothing_um: float) -> np.ndarray:
        """Return each channel less its level in the nucleus, which also takes out uneven light."""
        smooth = cv2.GaussianBlur(self.density, (0, 0), smoothing_um / self.pixel_size_um)
        sample = np.sort(smooth.reshape(-1, 3)[np.flatnonzero(self.inside)[::7]], axis=0)
        median = (sample[len(sample) // 2] + sample[(len(sample) - 1) // 2]) / 2  # np.median takes five times as long
        return cv2.subtract(smooth, (*median.tolist(), 0))  # type: ignore[call-overload]


@dataclass(frozen=True, eq=False)
class Primaries:
    vectors: NDArray[np.float64]
    """Rows of unit length for nuclei, HER2 and CEP17."""
    channels: tuple[int, ...]
    white: float | None
    """None for fluorescence."""

    def density(self, pixels: np.ndarray) -> Plane:
        if pixels.dtype == np.uint8:
            return cv2.LUT(pixels, self._byte_densities)  # type: ignore[return-value]
        values = pixels.astype(np.float32)
        if self.white is None:
            return values
        return np.log10((1 + _FLARE) / (values.clip(0) / np.float32(self.white) + _FLARE))

    def patches(self, slide: Slide, outlines: NDArray[np.object_], pixel_size_um: float) -> list[Patch]:
        margins = np.array([[-1], [1]]) * _MARGIN_UM / pixel_size_um
        boxes = np.rint(shapely.bounds(outlines).reshape(-1, 2, 2) + margins).astype(int)
        patches = []
        for outline, (corner, end) in zip(outlines, boxes.clip(0, [slide.width, slide.height]), strict=True):
            density = self.density(slide.read(*corner.tolist(), *(end - corner).tolist(), channels=self.channels))
            inside = np.zeros(density.shape[:2], np.uint8)
            sixteenths = np.rint((shapely.get_coordinates(outline) - corner - 0.5) * 16).astype(np.int32)
            cv2.fillPoly(inside, [sixteenths], 1, shift=4)
            patches.append(Patch(outline, density, corner, inside.view(bool), pixel_size_um))
        return patches

    def deconvolved(self, density: Plane) -> Sequence[Plane]:
        """Return the amounts of nuclear stain, HER2 and CEP17."""
        return cv2.split(cv2.transform(density, self._unmixing))  # type: ignore[return-value]

    def probes_in(self, patch: Patch) -> list[Plane]:
        """Return how far each probe rises above its level in the nucleus.

        No probe can be stronger than its own channels allow. Without that bound, a gap in the chromatin or the
        saturated core of a red dot would pass for HER2.
        """
        excess = patch.excess(_GRAIN_UM)
        channels = cv2.split(excess)
        first, second = (
            reduce(
                np.minimum, (each / share for each, share in zip(channels, vector, strict=True) if share > 0.45), amount
            )
            for amount, vector in zip(self.deconvolved(excess)[1:], self.vectors[1:].tolist(), strict=True)
        )
        if self.white is None:
            return [first, second]
        return [first - _CROSSTALK * second.clip(0), second - _CROSSTALK * first.clip(0)]

    def fitted_to(self, patches: Sequence[Patch]) -> Self:
        """Take each colour where it is strongest in a nucleus; a counterstain, being smooth, against the glass."""
        samples = np.zeros((len(patches), 3, 3))
        for colours, patch in zip(samples, patches, strict=True):
            excess = patch.excess(2 * _GRAIN_UM)
            inside, around = excess[patch.inside], excess[~patch.inside][::5]
            colours[:] = inside[
                [inside[:, 0].argmax(), *(each[patch.inside].argmax() for each in self.probes_in(patch))]
            ]
            if self.white is not None:
                colours[0] = -np.median(around[around.sum(axis=1) <= np.median(around.sum(axis=1))], axis=0)
        vectors = self.vectors.copy()
        for vector, colours in zip(vectors, samples.swapaxes(0, 1), strict=True):
            # Black has no hue to drift, and a reddish one is only the core of a red dot.
            least = _FLUORESCENCE_COSINE if self.white is None else 0.98 if vector.min() > 0.5 else _CHROMOGEN_COSINE
            amounts = colours @ vector
            alike = amounts > least * np.linalg.norm(colours, axis=1)
            if alike.sum() >= 6:
                vector[:] = np.median(colours[alike & (amounts >= np.median(amounts[alike]))], axis=0)
        return self._with(vectors) or self

    def marked_in(self, marks: ObjectTable, slide: Slide, pixel_size_um: float) -> Self:
        """Take each primary from small annotations of its class, against what surrounds them."""
        vectors = []
        for name in ("Nucleus", *PROBES):
            shapes = marks.geometry[marks.in_classes([name, name.replace("us", "i")])].to_shapely()
            shapes = shapes[shapely.within(shapes, shapely.box(0, 0, slide.width, slide.height))]
            if not len(shapes):
                raise InputError(f"The primaries have no annotation of class {name} on {slide.name}. Draw one.")
            samples, hulls = [], shapely.convex_hull(shapely.buffer(shapes, 1, quad_segs=16))
            # The ground of a nuclear mark is the glass beyond the nucleus, so look four times as far for it.
            for patch in self.patches(slide, hulls, pixel_size_um / (4 if name == "Nucleus" else 1)):
                ground = np.quantile(cv2.blur(patch.density, (5, 5)), 0.1 if name == "Nucleus" else 0.5, axis=(0, 1))
                samples.append(np.median(patch.density[patch.inside], axis=0) - ground)
            vectors.append(np.mean(samples, axis=0))
        if (primaries := self._with(np.array(vectors))) is None:
            raise InputError("The three primaries are too alike to separate. Mark one pure colour in each annotation.")
        return primaries

    def _with(self, vectors: np.ndarray) -> Self | None:
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return replace(self, vectors=vectors) if abs(np.linalg.det(vectors)) > _LEAST_VOLUME else None

    @cached_property
    def _byte_densities(self) -> Plane:
        return self.density(np.arange(256))

    @cached_property
    def _unmixing(self) -> np.ndarray:
        return np.linalg.inv(self.vectors).T


@dataclass(frozen=True, eq=False)
class Correction:
    """Redraws brightfield in even light with the reference's nuclear primary, and with the probes' weights at zero.

    A detector would otherwise take a cluster for a nucleus of its own, and so lose the most amplified cells.
    """

    primaries: Primaries
    strong: float = 1.0
    """The amount of nuclear stain that gets the reference's strength."""

    def fitted_to(self, fields: Sequence[Image]) -> Self:
        amounts = np.concatenate([self._nuclear(field).ravel() for field in fields] or [np.zeros(1)])
        return replace(self, strong=max(float(np.quantile(amounts, 0.995)), 0.1))

    def __call__(self, image: Image) -> Image:
        levels = np.sqrt((np.arange(256) / 128 - 0.03).clip(0))  # the root brings out the palest nuclei
        table = _REFERENCE_WHITE * 10 ** (-_REFERENCE_OD * np.outer(levels, HEMATOXYLIN))
        rows = (self._nuclear(image) * (128 / self.strong)).clip(0, 255).astype(np.uint8)
        return table.astype(np.uint8).take(rows, axis=0)

    def _nuclear(self, image: Image) -> np.ndarray:
        density = replace(self.primaries, white=255).density(image)
        wide, small = np.ones((41, 41), np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3))
        density -= cv2.dilate(cv2.blur(cv2.erode(cv2.blur(density, (3, 3)), wide), (11, 11)), wide)
        # Red light shows pale nuclei best. Deconvolution is noisier, and only has to take the clusters out.
        by_red = cv2.morphologyEx(density[..., 0], cv2.MORPH_OPEN, small) / self.primaries.vectors[0, 0]
        nuclear = np.minimum(by_red, self.primaries.deconvolved(density)[0].clip(0) + 0.1)
        return cv2.morphologyEx(nuclear.astype(np.float32), cv2.MORPH_CLOSE, small)


@dataclass(frozen=True, eq=False)
class OnCorrected:
    detector: Detector
    correction: Correction

    def __call__(self, image: Image) -> Nuclei:
        return self.detector(self.correction(image))
