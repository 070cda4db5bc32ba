"""Everything that is settled once for a whole slide, before its first tile and whatever its regions."""

import logging
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from qpcell.detectors.catalogue import default_model
from qpcell.detectors.detector import Detector, Model, Scene
from qpcell.detectors.onnx.session import Device
from qpcell.pipeline.appearance import Appearance
from qpcell.pipeline.dust import without_dust
from qpcell.pipeline.overview import TissueMask
from qpcell.pipeline.scale import best_trial, estimated_pixel_size_um, working_view
from qpcell.slides.resampling import Resampled
from qpcell.slides.slide import Slide

_SAMPLE_FIELDS = 24
_TISSUE_MARGIN_UM = 12.0
# The nuclear stain is nearly always first, or blue. Another channel has to show clearly more nuclei.
_USUAL_CHANNEL_ODDS = 1.5

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Survey:
    view: Resampled
    """The slide at the working scale."""
    pixel_size_um: float
    """Of the view. Only a guide to sizes if the slide has no pixel size."""
    appearance: Appearance
    tissue: TissueMask
    model: Model
    detector: Detector

    @classmethod
    def of(cls, slide: Slide, appearance: Appearance, model: Model | None, device: Device) -> Self:
        pixel_size_xy_um = slide.pixel_size_xy_um
        candidates = [appearance]
        if appearance.is_fluorescence:
            candidates = [appearance.with_channel(channel) for channel in appearance.channels]
        if len(candidates) > 1 or pixel_size_xy_um is None:
            scout = default_model(appearance.stain, device)
            trials = [best_trial(slide, each, each.contrast(), scout) for each in candidates]
            evidence = np.array([trial.evidence + 1e-9 for trial in trials])
            evidence[-1 if slide.is_rgb else 0] *= _USUAL_CHANNEL_ODDS
            appearance, trial = candidates[evidence.argmax()], trials[evidence.argmax()]
            if pixel_size_xy_um is None:
                estimate_um = estimated_pixel_size_um(slide, appearance, appearance.contrast(), scout, trial)
                pixel_size_xy_um = (estimate_um, estimate_um)

        model = model or default_model(appearance.stain, device)
        view = working_view(slide, pixel_size_xy_um, model.pixel_size_um)
        pixel_size_um = (view.downsample_x * pixel_size_xy_um[0] + view.downsample_y * pixel_size_xy_um[1]) / 2
        contrast, channels = appearance.contrast(), appearance.channels
        fields = cache(lambda: [view.read(*window, channels) for window in contrast.fields(view, _SAMPLE_FIELDS)])
        if appearance.is_fluorescence:
            appearance = appearance.fitted_to(fields(), view.downsample_x)
        scene = Scene(appearance.stain, pixel_size_um, lambda: [appearance.image(field) for field in fields()])
        tissue = contrast.tissue(_TISSUE_MARGIN_UM / min(pixel_size_xy_um))
        tissue = without_dust(tissue, appearance, min(pixel_size_xy_um))
        survey = cls(view, pixel_size_um, appearance, tissue, model, model.for_scene(scene))
        logger.info("%s: %s", slide.name, survey)
        return survey

    @property
    def slide_px_per_um(self) -> float:
        """At full resolution. Like `pixel_size_um`, it may be an estimate."""
        return self.view.downsample_x / self.pixel_size_um

    @property
    def channel_name(self) -> str | None:
        return self.view.slide.channel_names[self.appearance.channels[0]] if self.appearance.is_fluorescence else None

    def describe(self) -> dict[str, Any]:
        return {
            "model": self.model.describe(),
            "stain": self.appearance.stain,
            "channel": self.channel_name,
            "intensity_range": [self.appearance.low, self.appearance.high],
            "downsample": [self.view.downsample_x, self.view.downsample_y],
            "scale_estimated": self.view.slide.pixel_size_um is None,
        }

    def __str__(self) -> str:
        stain = {"he": "H&E", "hdab": "H-DAB"}.get(
            self.appearance.stain, f"fluorescence, nuclei in {self.channel_name}"
        )
        if pixel_size_um := self.view.slide.pixel_size_um:
            scale = f"{pixel_size_um:.4g} µm per pixel, working at {self.pixel_size_um:.3g} µm."
        else:
            scale = (
                f"no pixel size, so the scale was estimated from the nuclei (downsample {self.view.downsample_x:.3g}) "
                "and measurements are in pixels. Give --pixel-size for µm."
            )
        return f"{stain}; model {self.model.describe()['name']}; {scale}"
