"""Brightfield slides: only the Feulgen reaction stains DNA in proportion to its amount."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from qpcell.errors import InputError
from qpcell.pipeline.appearance import Appearance
from qpcell.slides.slide import Slide

# Schiff's reagent absorbs red at most this much of green; haematoxylin and thionin absorb both alike.
_MAGENTA_RED_SHARE = 0.7
# The most eosin under the nuclei, as an optical density.
_MOST_TINT = 0.025
# Between whole nuclei lies bare glass, while a counterstained section has texture nearly everywhere.
_LEAST_BARE_SHARE, _BARE_CONTRAST_SHARE, _NOISE_DENSITY = 0.4, 0.08, 0.012


@dataclass(frozen=True, eq=False)
class Feulgen(Appearance):
    """The green channel, inverted: nuclei on clear glass then look like fluorescence, whatever the dye's colour."""

    @classmethod
    def checked(cls, slide: Slide, seen: Appearance, *, stated: bool) -> Self:
        """Refuse a slide that is stained outside its nuclei or, unless Feulgen is `stated`, is not magenta on glass."""
        rgb = seen.image(seen.overview.pixels)
        step = max(1, max(rgb.shape) // 1000)
        rgb = rgb[::step, ::step].astype(np.float32).clip(1)
        # Closing removes what is the size of a nucleus, and leaves cytoplasm and stroma.
        side = 9 if slide.pixel_size_um or step > 1 else 21  # with no pixel size, the overview may be much finer
        ground = cv2.morphologyEx(rgb, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
        # A lamp may be warm or cold, but a magenta light is eosin in a frame that has no glass.
        light = np.quantile(ground, 0.9, axis=(0, 1))
        light[1] = max(light[1], light[::2].min())
        nuclear = np.log10(ground / rgb).reshape(-1, 3)
        red, green, _ = nuclear[nuclear[:, 1] >= np.quantile(nuclear[:, 1], 0.99)].mean(axis=0)
        near_nuclei = nuclear[:, 1] > green / 4
        ground = ground.reshape(-1, 3)[near_nuclei if near_nuclei.any() else slice(None)] / light
        tint = np.median(np.log10(ground.max(axis=1) / ground[:, 1]))
        bare = (nuclear[:, 1] < max(_BARE_CONTRAST_SHARE * green, _NOISE_DENSITY)).mean()
        magenta = len(seen.channels) == 1 or red <= _MAGENTA_RED_SHARE * green
        if tint > _MOST_TINT or not (stated or (magenta and bare >= _LEAST_BARE_SHARE)):
            raise InputError(
                f"{slide.name} looks like H&E or another haematoxylin stain, which is not proportional to DNA. "
                "Use Feulgen, DAPI, Hoechst or propidium iodide; if it is Feulgen, give --feulgen."
            )
        return cls("fluorescence", (seen.channels[len(seen.channels) // 2],), seen.overview, seen.high, 0)

    def fitted_to(self, fields: list[np.ndarray], downsample: float) -> Self:
        if not fields:
            return self
        dark, glass = np.quantile(np.concatenate(fields).astype(np.float32), [0.002, 0.9]).tolist()
        return replace(self, low=glass, high=glass - 1.25 * max(glass - dark, 0.15 * glass, 1e-30))
