"""How much of the marker each cell holds, and how much makes it positive."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from qpcell.assays.ihc.finding import counterstain_gain
from qpcell.measure.intensity import Intensities
from qpcell.objects.raster import pixel_runs, split_runs
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.appearance import Appearance
from qpcell.pipeline.overview import Contrast
from qpcell.pipeline.plan import Box
from qpcell.pipeline.survey import Survey
from qpcell.pipeline.tile import CellFinder
from qpcell.slides.resampling import Resampled
from qpcell.stains.deconvolution import Stains
from qpcell.stains.estimation import estimate_hdab

Compartment = Literal["nucleus", "cytoplasm", "cell"]

GRADES_OD = (0.4, 0.6)
"""Above background, where 2+ and 3+ begin."""

# The blush on unstained nuclei grows with the strength of the real staining, so the cut-off does too, within limits.
_SHARE_OF_STRONG = 0.13
_LEAST_CUT_OFF_OD, _MOST_CUT_OFF_OD = 0.1, 0.3
# There is no blush to allow for if even the bluest nuclei owe this much of their contrast to DAB.
_ALL_STAINED_SHARES, _ALL_STAINED_CUT_OFF_OD = (0.3, 0.45), 0.03
_LEAST_NUCLEAR_CONTRAST_OD = 0.12
# A brown wash is never even, so this much of it may remain after it is taken off.
_UNEVEN_SHARE = 0.1
# Surroundings darker than this are stained nuclei packed together, not background.
_MOST_BACKGROUND_OD = 0.35
_RINGS_UM = np.array([1.5, 3.0])
_DIRECTIONS = np.exp(2j * np.pi * np.arange(16) / 16).view(np.float64).reshape(-1, 2)
# Below the median, so that stained neighbours may fill half of the rings.
_BACKGROUND_QUANTILE = 0.45
_SAMPLE_FIELDS = 16
_SMOOTHING_UM = 2.0


@dataclass(frozen=True, eq=False)
class Signal:
    """DAB by `stains`, or else a fluorescence `channel`."""

    view: Resampled
    pixel_size_um: float
    appearance: Appearance
    compartment: Compartment
    label: str
    stains: Stains | None
    channel: int | None
    floor: float | None = None
    """The background of the slide as a whole. None to take no background off."""
    ceiling: float = 0
    """The most that a nucleus's surroundings can count as background."""

    @property
    def name(self) -> str:
        """The measurement. Without a background it is QuPath's own."""
        return f"{self.compartment.title()}: {self.label}: {'Mean' if self.floor is None else 'Above background'}"

    def fitted(self, survey: Survey, own_stains: Stains | None) -> tuple[Self, float, float]:
        """Take stains and background from all over the tissue. Also return the cut-off and the counterstain's gain."""
        on_tissue = survey.appearance.contrast().strength * survey.tissue.mask
        windows = Contrast(on_tissue, survey.tissue.downsample).fields(survey.view, _SAMPLE_FIELDS) or [(0, 0, 1, 1)]
        fields = [survey.view.read(*window, self._channels) for window in windows]
        step = max(1, round(_SMOOTHING_UM / survey.pixel_size_um))
        smooth = [cv2.blur(field.astype(np.float32), (step, step)).reshape(field.shape) for field in fields]
        coarse = [each[::step, ::step] for each in smooth]
        pixels = np.concatenate([each.reshape(-1, len(self._channels)) for each in coarse])
        if self.channel is None:
            rgb = self.appearance.image(pixels[:, None])[:, 0]
            stains = own_stains or estimate_hdab(rgb)
            signal = replace(self, stains=stains, floor=0.0, ceiling=_MOST_BACKGROUND_OD)
            amounts = signal._amounts(pixels) * rgb.any(axis=1)  # Pure black is padding, or a field stop.
            wash = np.quantile(amounts, 0.25).clip(0, _MOST_BACKGROUND_OD)
            strong = _strong(amounts - wash, 2 * _LEAST_CUT_OFF_OD)
            lowest = _LEAST_CUT_OFF_OD + _UNEVEN_SHARE * wash
            cut_off = np.clip(_SHARE_OF_STRONG * strong, lowest, _MOST_CUT_OFF_OD)
            if self.compartment == "nucleus":
                share = _dab_share_of_bluest([self.appearance.image(each) for each in coarse], stains, self.label)
                cut_off = np.interp(share, _ALL_STAINED_SHARES, [cut_off, _ALL_STAINED_CUT_OFF_OD])
            return signal, round(float(cut_off), 3), counterstain_gain(rgb, stains)
        amounts = np.nan_to_num(pixels[:, 0])
        floor = float(np.quantile(amounts, 0.1))
        noise = 1.25 * np.median([np.nanmean(np.abs(raw - even)) for raw, even in zip(fields, smooth, strict=True)])
        least = max(3 * float(noise), 0.25 * abs(floor), 2 if self.view.slide.dtype.kind != "f" else 1e-9)
        strong = _strong(amounts - floor, least)
        signal = replace(self, floor=floor, ceiling=floor + max(least, strong / 2))
        return signal, float(f"{max(least, _SHARE_OF_STRONG * strong):.3g}"), 1.0

    def __call__(self, table: ObjectTable) -> NDArray[np.float32]:
        scale = self.view.downsample_xy
        nuclei = table.nucleus or table.geometry
        outlines = nuclei if self.compartment == "nucleus" else table.geometry
        bounds = outlines.bounds() / np.tile(scale, 2)
        box = Box.around(np.concatenate([bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)]))
        box = box.grown(int(_RINGS_UM[-1] / self.pixel_size_um) + 2) & Box(0, 0, self.view.width, self.view.height)
        corner, size = np.array(box.corner, float), box.window[2:]
        pixels = self.view.read(*box.window, self._channels)

        outlines = outlines.moved(1 / scale, -corner)
        if self.compartment == "cytoplasm":
            runs = split_runs(outlines, nuclei.moved(1 / scale, -corner), *size)[0]
        else:
            runs = pixel_runs(outlines, *size)
        amounts = self._amounts(runs.pixels(pixels))
        means = Intensities.of(amounts, runs.pixel_counts(len(table))).mean
        if self.floor is None or self.compartment != "nucleus":
            return (means - (self.floor or 0)).astype(np.float32)

        centres, radii = (bounds[:, None, None, 2:] + sign * bounds[:, None, None, :2] for sign in (1, -1))
        around = centres / 2 + (radii / 2 + _RINGS_UM[:, None, None] / self.pixel_size_um) * _DIRECTIONS
        x, y = (np.floor(around) - corner).astype(int).clip(0, np.array(size) - 1).reshape(-1, 2).T
        rings = np.sort(self._amounts(pixels[y, x]).reshape(len(table), -1))
        background = rings[:, int(_BACKGROUND_QUANTILE * rings.shape[1])]
        return (means - background.clip(self.floor, self.ceiling)).astype(np.float32)

    @property
    def _channels(self) -> tuple[int, ...]:
        return self.appearance.channels if self.channel is None else (self.channel,)

    def _amounts(self, pixels: np.ndarray) -> NDArray[np.float32]:
        if self.stains is None or not len(pixels):
            return pixels[:, 0].astype(np.float32)
        return self.stains.separate(self.appearance.image(pixels[None]))[self.label][0]


@dataclass(frozen=True, eq=False)
class MarkerTask:
    find_cells: CellFinder
    signal: Signal

    def __call__(self, core: Box) -> ObjectTable:
        table = self.find_cells(core)
        if not len(table) or self.signal.name in table.measurements:
            return table
        return replace(table, measurements=table.measurements | {self.signal.name: self.signal(table)})


def _dab_share_of_bluest(fields: list[NDArray[np.uint8]], stains: Stains, label: str) -> float:
    """How much of their contrast the bluest 2 % of nuclear pixels owe to DAB. Takes fields at `_SMOOTHING_UM`."""
    wider_than_nuclei, parts = np.ones((9, 9), np.uint8), []
    for rgb in fields:
        amounts = stains.separate(rgb)
        counterstain = next(name for name in amounts if name != label)
        dab, blue = (cv2.morphologyEx(amounts[n], cv2.MORPH_TOPHAT, wider_than_nuclei) for n in (label, counterstain))
        # The darkest DAB is black, and unmixes as haematoxylin.
        nuclear = (dab + blue > _LEAST_NUCLEAR_CONTRAST_OD) & (rgb[..., 2] > 60)
        parts.append(dab[nuclear] / (dab + blue)[nuclear])
    shares = np.concatenate(parts)
    return float(np.quantile(shares, 0.02)) if len(shares) >= 100 else 0.0


def _strong(amounts: NDArray[np.float32], least: float) -> float:
    """The level of well-stained pixels, however few cells are stained. Weak pixels weigh less."""
    stained = np.sort(amounts[amounts > least])
    if len(stained) < 10:
        return 0.0
    running = np.cumsum(stained, dtype=np.float64)
    return float(stained[np.searchsorted(running, 0.75 * running[-1])])
