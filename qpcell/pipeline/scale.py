"""The working scale: from the pixel size where there is one, else from the size of the nuclei."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from qpcell.detectors.detector import Image, Nuclei
from qpcell.detectors.onnx.model import OnnxModel
from qpcell.errors import InputError
from qpcell.pipeline.appearance import Appearance
from qpcell.pipeline.overview import FIELD_PX, Contrast
from qpcell.slides.resampling import Resampled
from qpcell.slides.slide import Slide

COARSEST_PIXEL_UM = 2.5
# Models do not notice this much error in scale, and whole downsamples need no interpolation.
_SNAP_TOLERANCE = 0.05
_TRIAL_DOWNSAMPLES = (1, 2, 0.5, 4, 8)
_LEAST_DOWNSAMPLE = 0.4
_CONVINCING_COUNT = 30
_TRIAL_FIELDS = 4
_FINAL_FIELDS = 12


def working_view(slide: Slide, pixel_size_xy_um: tuple[float, float], working_um: float) -> Resampled:
    """Return the slide in square pixels of about `working_um`."""
    if max(pixel_size_xy_um) > COARSEST_PIXEL_UM:
        raise InputError(
            f"{slide.name} has pixels of {max(pixel_size_xy_um):.3g} µm; nuclei need {COARSEST_PIXEL_UM} or less. "
            "Use a scan at higher magnification or, if that value is wrong, give --pixel-size."
        )
    exact = [working_um / size_um for size_um in pixel_size_xy_um]
    x, y = (round(each) if abs(round(each) / each - 1) <= _SNAP_TOLERANCE else each for each in exact)
    return Resampled(slide, x, y)


@dataclass(frozen=True)
class Trial:
    """What a model finds in a few fields at one scale."""

    downsample: float
    evidence: float
    """The share of the fields that nuclei cover, weighted by their confidence."""
    size_ratio: float
    """The median nucleus's diameter over the one that the model expects."""

    @classmethod
    def run(cls, view: Resampled, appearance: Appearance, contrast: Contrast, model: OnnxModel, count: int) -> Self:
        fields = [view.read(*window, appearance.channels) for window in contrast.fields(view, count)]
        appearance = appearance.fitted_to(fields, view.downsample_x)
        images = [padded(appearance.image(field), model.stride_px, appearance.blank) for field in fields]
        found = [model.detect(image) for image in images]
        if not sum(map(len, found)):
            return cls(view.downsample_x, 0, 1)
        areas = np.concatenate([shapely.area(nuclei.outlines.to_shapely()) for nuclei in found])
        weights = np.concatenate([nuclei.confidence for nuclei in found]).astype(float) ** 4
        if appearance.is_fluorescence:  # grains of noise are many, but faint
            weights *= np.concatenate([_prominence(*each) for each in zip(images, found, strict=True)]) ** 3
        # The median by confident area, so that specks of chromatin do not outvote the nuclei that hold them.
        typical = np.quantile(areas, 0.5, weights=weights * np.sqrt(areas), method="inverted_cdf")
        covered = (areas * weights).sum() / sum(field[..., 0].size for field in fields)
        # From far enough away a few glands look like nuclei, so doubt small counts and coarse scales.
        # Enlarged noise looks like nuclei too, so doubt enlarging even more.
        doubt = max(math.sqrt(view.downsample_x), view.downsample_x**-1.5)
        evidence = covered * len(areas) / (len(areas) + _CONVINCING_COUNT) / doubt
        return cls(view.downsample_x, float(evidence), math.sqrt(typical / model.card.nucleus_area_px))


def best_trial(slide: Slide, appearance: Appearance, contrast: Contrast, model: OnnxModel) -> Trial:
    """Return the trial at the slide's own scale or, if it has none, at the scale that shows nuclei best."""
    if slide.pixel_size_xy_um:
        views = [working_view(slide, slide.pixel_size_xy_um, model.pixel_size_um)]
    else:
        largest = max(1, min(slide.width, slide.height) / (FIELD_PX * 3 / 8))
        views = [Resampled(slide, each, each) for each in _TRIAL_DOWNSAMPLES if each <= largest]
    trials = (Trial.run(view, appearance, contrast, model, _TRIAL_FIELDS) for view in views)
    return max(trials, key=lambda trial: trial.evidence)


def estimated_pixel_size_um(
    slide: Slide, appearance: Appearance, contrast: Contrast, model: OnnxModel, trial: Trial
) -> float:
    """Refine a trial's scale until the nuclei have the model's size. The result is no calibration."""
    downsample = trial.downsample
    for _ in range(2):
        downsample = min(max(downsample * trial.size_ratio, _LEAST_DOWNSAMPLE), 16)
        trial = Trial.run(Resampled(slide, downsample, downsample), appearance, contrast, model, _FINAL_FIELDS)
        if abs(trial.size_ratio - 1) < 2 * _SNAP_TOLERANCE:
            break
    # In steps, so that the last digits of another processor's arithmetic do not move every outline.
    steps = round(8 * math.log2(min(max(downsample * trial.size_ratio, _LEAST_DOWNSAMPLE), 16)))
    return model.pixel_size_um / 2 ** (steps / 8)


def _prominence(image: Image, nuclei: Nuclei) -> np.ndarray:
    """How far each centre is above the image's darker pixels, up to 1 for half of the whole range."""
    x, y = nuclei.centres_px.astype(int).T
    return ((image[y, x, 0] - np.quantile(image, 0.3)) / 128).clip(0.01, 1)


def padded(image: np.ndarray, stride_px: int, blank: int) -> np.ndarray:
    return np.pad(
        image, [(0, -image.shape[0] % stride_px), (0, -image.shape[1] % stride_px), (0, 0)], constant_values=blank
    )
