"""Measuring outlines on a slide: the cells of a tile, or objects from a file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.measure.intensity import MeasuredImage
from qpcell.measure.schemes import SCHEMES, Scheme
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.table import ABSENT, ObjectTable, ObjectType
from qpcell.pipeline.appearance import Appearance
from qpcell.pipeline.options import MeasureOptions, Settings
from qpcell.pipeline.plan import Box
from qpcell.pipeline.workers import in_order
from qpcell.slides.opening import SlideSource, open_slide, paths_of
from qpcell.slides.resampling import Resampled
from qpcell.stains.deconvolution import Stains

Columns = dict[str, NDArray[np.float32]]

# Outlines are measured in groups that need at most this much of the slide at once. One outline may need more.
_MOST_PIXELS, _MOST_BYTES, _MOST_VALUES = 4_000_000, 100_000_000, 50_000_000


@dataclass(frozen=True, eq=False)
class Measurer:
    view: Resampled
    appearance: Appearance
    scheme: Scheme
    stains: Stains | None

    @classmethod
    def of(cls, view: Resampled, appearance: Appearance, settings: Settings) -> Self | None:
        if settings.measurements is None:
            return None
        view = measuring_view(view, settings)
        return cls(view, appearance, SCHEMES[settings.measurements], appearance.stains(settings.stains))

    def describe(self) -> dict[str, Any]:
        stains = self.stains and dict(zip(self.stains.names, self.stains.vectors, strict=True))
        return {
            "measured_at_downsample": [self.view.downsample_x, self.view.downsample_y],
            "stain_vectors": stains,
            "background": self.stains and self.stains.background,
        }

    def __call__(self, outlines: Geometries, nuclei: Geometries | None) -> Columns:
        """Measure cells, or plain polygons if `nuclei` is None, given at full resolution. There must be some."""
        columns = self.scheme.shape_measurements(outlines, nuclei, self.view.slide.pixel_size_xy_um)
        for rows, box in self._groups(outlines, nuclei):
            parts = (outlines, nuclei) if len(rows) == len(outlines) else (outlines[rows], nuclei and nuclei[rows])
            for name, values in self._intensities(box, *parts).items():
                columns.setdefault(name, np.empty(len(outlines)))[rows] = values
        return {name: values.astype(np.float32) for name, values in columns.items()}

    def added_to(self, table: ObjectTable) -> ObjectTable:
        """Measure whatever in a table has an area and lies in the slide's plane."""
        slide, outlines = self.view.slide, table.geometry
        wanted = outlines.is_area & ~outlines.is_empty & table.in_plane(slide.z, slide.t)
        cells = np.zeros(len(table), bool)
        if table.nucleus is not None:
            cells = wanted & (table.types == ObjectType.CELL) & table.nucleus.is_area & ~table.nucleus.is_empty
        columns = dict(table.measurements)
        for rows, nucleus in [(cells, table.nucleus), (wanted & ~cells, None)]:
            if rows.any():
                for name, values in self(outlines[rows].closed(), nucleus and nucleus[rows].closed()).items():
                    columns[name] = columns[name].copy() if name in columns else np.full(len(table), ABSENT)
                    columns[name][rows] = values
        return replace(table, measurements=columns)

    def _intensities(self, box: Box, outlines: Geometries, nuclei: Geometries | None) -> dict[str, NDArray[np.float64]]:
        def local(polygons: Geometries) -> Geometries:
            return polygons.moved(1 / self.view.downsample_xy, -np.array(box.corner, float))

        # Channels that are stored apart stay apart, as interleaving them takes longer than measuring them.
        names = self.view.slide.channel_names
        step = len(names) if self.stains else self.view.slide.channels_stored_together
        layers = []
        for first in range(0, len(names), step):
            pixels = self.view.read(*box.window, range(len(names))[first : first + step])
            layers.append((pixels, partial(self.appearance.measured, names=names[first:][:step], stains=self.stains)))
        image = MeasuredImage(layers)
        return self.scheme.intensity_measurements(
            local(outlines), None if nuclei is None else local(nuclei), image, stains=self.stains is not None
        )

    def _groups(self, outlines: Geometries, nuclei: Geometries | None) -> Iterator[tuple[NDArray[np.int64], Box]]:
        """Halve the outlines until each group's pixels are few enough to hold."""
        bounds = np.stack([each.bounds() for each in (outlines, nuclei) if each is not None])
        bounds /= np.tile(self.view.downsample_xy, 2)
        last = [self.view.width - 1, self.view.height - 1]
        low, high = bounds[..., :2].min(axis=0).clip(0, last), bounds[..., 2:].max(axis=0).clip(0, last)
        pending = [np.arange(len(outlines))]
        while pending:
            rows = pending.pop()
            # The margin shows the membrane's outer neighbours, which tell it from the image's edge.
            box = Box.around(np.concatenate([low[rows].min(axis=0), high[rows].max(axis=0)])).grown(1)
            box &= Box(0, 0, self.view.width, self.view.height)
            values = box.area * len(self.view.slide.channel_names)
            is_large = box.area > _MOST_PIXELS or values * self.view.slide.dtype.itemsize > _MOST_BYTES
            if (is_large or values > _MOST_VALUES) and len(rows) > 1:
                order = np.argsort(low[rows, int(box.window[3] > box.window[2])], kind="stable")
                pending += np.array_split(rows[order], 2)
            elif values > _MOST_VALUES:
                raise InputError(
                    f"An object of {box.window[2]} × {box.window[3]} px is too large to measure: the limit is "
                    f"{_MOST_VALUES:,} pixel values. Filter out the large annotations first."
                )
            else:
                yield rows, box


def measuring_view(view: Resampled, settings: Settings) -> Resampled:
    """Measure at the scale of `view`, but never finer than the slide: interpolated pixels are not data."""
    if settings.full_resolution or min(view.downsample_x, view.downsample_y) < 1:
        return Resampled(view.slide, 1, 1)
    return view


def measure(objects: ObjectSource, slide: SlideSource, **options: Unpack[MeasureOptions]) -> Objects:
    """Add shape and intensity measurements, at full resolution, to every object that has an area.

    Measurements of the same name are replaced and others kept. Objects in another plane pass through unchanged.
    """
    settings = Settings(options)
    with open_slide(slide, **settings.opening) as image:
        source = read_objects(objects, slide=image)
        appearance = Appearance.recognise(image, settings.stain, None, settings.workers, settings.progress)

    def batches() -> Iterator[ObjectTable]:
        with open_slide(slide, **settings.opening) as image:
            measurer = Measurer.of(Resampled(image, 1, 1), appearance, settings)
            yield from in_order(measurer.added_to, source.batches(), settings.workers) if measurer else source.batches()

    return Objects(batches, source.with_step("measure"), sources=(*source.sources, *paths_of(image)))
