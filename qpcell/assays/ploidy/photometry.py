"""Each nucleus's DNA signal, and the signs that it cannot be trusted, from the slide's raw pixels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qpcell.measure.intensity import Intensities
from qpcell.measure.shape import Shapes
from qpcell.objects.geometry import Geometries
from qpcell.objects.ragged import owners_of
from qpcell.objects.raster import pixel_runs, split_runs
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.plan import Box
from qpcell.pipeline.tile import CellFinder

Floats = NDArray[np.float64]

SIGNAL, BACKGROUND, ELONGATION = "DNA: Signal", "DNA: Background", "DNA: Elongation"
SHARPNESS, CONTACT, SATURATION = "DNA: Edge sharpness", "DNA: Contact share", "DNA: Saturated share"

COLUMNS = (SIGNAL, BACKGROUND, ELONGATION, SHARPNESS, CONTACT, SATURATION)

_BAND_UM = 1.0
# A neighbour shows as pixels of the background ring that reach this share of the nucleus's own brightness.
_CONTACT_LEVEL = 0.3
_FULL_SCALES = (1023, 4095, 16383, 32767, 65535)
_MOST_TIES = 3
_NUCLEI_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class Photometer:
    """The tile task. A cell's outline is the aperture: wide enough for its nucleus's halo, and clear of neighbours."""

    find_cells: CellFinder
    feulgen: bool

    def __call__(self, core: Box) -> ObjectTable:
        table = self.find_cells(core)
        if table.nucleus is None or not len(table):
            return table
        survey = self.find_cells.survey
        slide, band_px = survey.view.slide, max(_BAND_UM * survey.slide_px_per_um, 1.5)
        rings = _offset(table.geometry, band_px)
        bounds = rings.bounds()
        box = Box.around(np.concatenate([bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)]))
        box &= Box(0, 0, slide.width, slide.height)
        image = np.ascontiguousarray(slide.read(*box.window, channels=survey.appearance.channels)[..., 0])
        nuclei, apertures = (each.moved(1.0, -np.array(box.corner)) for each in (table.nucleus, table.geometry))
        groups = [slice(first, first + _NUCLEI_AT_ONCE) for first in range(0, len(table), _NUCLEI_AT_ONCE)]
        parts = [self._measure(image, nuclei[rows], apertures[rows], band_px) for rows in groups]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

        pixel_xy = slide.pixel_size_xy_um or (1.0, 1.0)
        shapes = Shapes(table.nucleus, pixel_xy)
        columns[SIGNAL] *= pixel_xy[0] * pixel_xy[1]
        columns[ELONGATION] = shapes.max_caliper / shapes.min_diameter
        return replace(table, measurements=table.measurements | {k: v.astype(np.float32) for k, v in columns.items()})

    def _measure(
        self, image: np.ndarray, nuclei: Geometries, apertures: Geometries, band_px: float
    ) -> dict[str, Floats]:
        height, width = image.shape

        def pixels(outer: Geometries, inner: Geometries | None = None) -> _Pixels:
            runs = pixel_runs(outer, width, height) if inner is None else split_runs(outer, inner, width, height)[0]
            return _Pixels(runs.pixels(image).astype(float), runs.pixel_counts(len(outer)))

        ring, nucleus = pixels(_offset(apertures, band_px), apertures), pixels(nuclei)
        background = ring.clipped_mean(least_spread=0 if image.dtype.kind == "f" else 1)

        def stain(part: _Pixels) -> Floats:
            if self.feulgen:
                return np.log10(part.spread(background.clip(1e-9)) / part.values.clip(self._darkest(image)))
            return part.values - part.spread(background)

        def mean_stain(part: _Pixels) -> Floats:
            return part.mean(stain(part))

        aperture, level = pixels(apertures), mean_stain(nucleus)
        step = mean_stain(pixels(nuclei, _offset(nuclei, -band_px))) - mean_stain(
            pixels(_offset(nuclei, band_px), nuclei)
        )
        return {
            SIGNAL: mean_stain(aperture) * aperture.counts,
            BACKGROUND: background,
            SHARPNESS: step / np.where(level > 0, level, np.nan),
            CONTACT: ring.mean(stain(ring) > _CONTACT_LEVEL * ring.spread(level)),
            SATURATION: nucleus.mean(self._saturated(image, nucleus, ring)),
        }

    def _darkest(self, image: np.ndarray) -> float:
        """Under a hundredth of the light, an optical density is mostly glare and rounding."""
        return self.find_cells.survey.appearance.low / 100

    def _saturated(self, image: np.ndarray, nucleus: "_Pixels", ring: "_Pixels") -> NDArray[np.bool_]:
        if self.feulgen:
            return nucleus.values <= self._darkest(image)
        if image.dtype == np.uint8:
            return nucleus.values >= 254  # JPEG roughens a plateau
        brightest = Intensities.of(nucleus.values, nucleus.counts).max
        at_top = nucleus.values == nucleus.spread(brightest)
        # After a dark frame or a rescaling the limit can be any value, but in a noisy image only clipping is flat.
        noisy = ring.deviation > (1e-3 * brightest if image.dtype.kind == "f" else 1.5)
        flat = noisy & (nucleus.mean(at_top) * nucleus.counts > _MOST_TIES + 0.5)
        return at_top & nucleus.spread(flat | np.isin(brightest, _FULL_SCALES))


@dataclass(frozen=True, eq=False)
class _Pixels:
    """The pixels of many objects, end to end."""

    values: Floats
    counts: NDArray[np.int64]

    def spread(self, per_object: np.ndarray) -> np.ndarray:
        return np.repeat(per_object, self.counts)

    def mean(self, per_pixel: np.ndarray) -> Floats:
        return Intensities.of(per_pixel.astype(float, copy=False), self.counts).mean

    def clipped_mean(self, least_spread: float) -> Floats:
        """As deaf to neighbours as the median, but not held to whole counts."""
        limit = 4 * np.maximum(self.deviation, least_spread)
        return self.mean(np.where(self._from_median <= self.spread(limit), self.values, np.nan))

    @cached_property
    def deviation(self) -> Floats:
        """Each object's median absolute deviation."""
        return Intensities.of(self._from_median, self.counts).median

    @cached_property
    def _from_median(self) -> Floats:
        return np.abs(self.values - self.spread(Intensities.of(self.values, self.counts).median))


def _offset(polygons: Geometries, distance_px: float) -> Geometries:
    """Move each vertex away from the centroid, or towards it by at most half the way."""
    spokes = polygons.xy - polygons.centroids()[owners_of(polygons.vertex_offsets)]
    lengths = np.linalg.norm(spokes, axis=1, keepdims=True).clip(1e-9)
    return polygons.with_xy(polygons.xy + spokes * np.maximum(distance_px / lengths, -0.5))
