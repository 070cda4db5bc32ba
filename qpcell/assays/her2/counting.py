"""The work on one tile: keep the singular nuclei, and count the signals of each at full resolution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.assays.her2 import nuclei
from qpcell.assays.her2.colour import BACKGROUND_REACH_PX, Correction, OnCorrected, Patch, Plane, Primaries
from qpcell.assays.her2.probes import PROBES, Probes
from qpcell.assays.her2.signals import COPIES, HEIGHT, OWNER, RADIUS, Dot, Mask
from qpcell.detectors.detector import Scene
from qpcell.objects.classification import Classification
from qpcell.objects.geometry import Geometries
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.pipeline.ids import cell_ids, run_key
from qpcell.pipeline.plan import Box
from qpcell.pipeline.run import Run
from qpcell.pipeline.tile import CellFinder

SIGNAL_CLASSES = (Classification.named(PROBES[0], (255, 220, 0)), Classification.named(PROBES[1], (0, 255, 255)))
COPIES_NAME, SUITABILITY, CLUSTERS = "Copies", "Suitability", "CEP17 clusters"

_NEIGHBOURS_UM = 16.0
_BOUNDARY_UM = 0.3
"""How far the boundary reaches beyond the outline. A signal that reaches further crosses it."""
_SAMPLE_FIELDS, _SAMPLE_NUCLEI = 6, 64
_CLUSTER_DOTS = (3.0, 7.0)
"""The smallest cluster of each probe. A centromere's signal varies more in size, and seldom clusters."""
_TRACE = 0.3
_NUCLEI_AT_ONCE = 64
_PROBE = OWNER + 1
"""One more column of an array of signals."""
_CIRCLE = np.column_stack([wave(np.arange(12) * np.pi / 6) for wave in (np.cos, np.sin)])


class _Finder(CellFinder):
    def window(self, core: Box) -> Box:
        return super().window(core.grown(BACKGROUND_REACH_PX * isinstance(self.survey.detector, OnCorrected)))


@dataclass(frozen=True, eq=False)
class Counter:
    finder: CellFinder
    regions: Regions | None
    pixel_size_um: float
    """At full resolution. Only a guide to sizes if the slide has none."""
    area_um2: tuple[float, float]
    primaries: Primaries
    dots: Sequence[Dot]
    nuclear_contrast: float
    """Of the median nucleus, in optical density or the camera's counts."""
    nuclear_edge_um: float

    @classmethod
    def fitted(cls, run: Run, probes: Probes, marks: ObjectTable | None, area_um2: tuple[float, float]) -> Self:
        """Learn the colours and the signals' sizes from nuclei across the slide, whatever its regions."""
        survey, view, appearance = run.survey, run.survey.view, run.survey.appearance
        size_um = full_resolution_um(run)
        finder = _Finder(survey, None, 0.0, None, run.find_cells.run_key)
        windows = appearance.contrast().fields(view, _SAMPLE_FIELDS)
        found = ObjectTable.concat(finder(Box(x, y, x + width, y + height)) for x, y, width, height in windows)
        shapes = found.geometry[np.unique(found.ids, axis=0, return_index=True)[1]].to_shapely()
        codes = nuclei.by_shape(shapes, (run.slide.width, run.slide.height), size_um, area_um2)
        shapes = shapes[codes == nuclei.FIT][:_SAMPLE_NUCLEI]  # the order of their ids is as good as random

        primaries = Primaries(
            np.array(probes.vectors), probes.channels, None if appearance.is_fluorescence else appearance.high
        )
        patches = primaries.patches(run.slide, shapes, size_um)
        primaries = primaries.fitted_to(patches) if marks is None else primaries.marked_in(marks, run.slide, size_um)
        dots = [
            Dot.fitted_to(each, size_um, least)
            for each, least in zip(_by_probe(primaries, patches), _CLUSTER_DOTS, strict=True)
        ]
        contrast = float(np.median(nuclei.edges_of(patches)[0])) if patches else 0.0
        edge_um = float(np.median(nuclei.edge_widths_um(patches))) if patches else np.inf

        if not appearance.is_fluorescence:
            fields = [appearance.image(view.read(*window, appearance.channels)) for window in windows]
            correction = Correction(primaries).fitted_to(fields)
            scene = Scene("hdab", survey.pixel_size_um, lambda: [*map(correction, fields)])
            finder = replace(
                finder, survey=replace(survey, detector=OnCorrected(survey.model.for_scene(scene), correction))
            )
        return cls(finder, run.regions, size_um, area_um2, primaries, dots, contrast, edge_um)

    def __call__(self, core: Box) -> ObjectTable:
        """Return the nuclei whose centroid is in the core, then the signals of those that are singular."""
        survey, view = self.finder.survey, self.finder.survey.view
        around = self.finder(core.grown(round(_NEIGHBOURS_UM / survey.pixel_size_um)))
        every, xy = around.geometry.to_shapely(), around.geometry.centroids()
        codes = nuclei.by_shape(every, (view.slide.width, view.slide.height), self.pixel_size_um, self.area_um2)
        owned = core.holds(xy / view.downsample_xy)
        owned &= self.regions.locate(xy)[0] if self.regions else True
        table, shapes, codes = around[owned], every[owned], codes[owned]

        clear, found = np.full(len(table), np.nan), [np.empty((0, _PROBE + 1))]
        fit, edges = np.flatnonzero(codes == nuclei.FIT), shapes.copy()
        for start in range(0, len(fit), _NUCLEI_AT_ONCE):
            rows = fit[start : start + _NUCLEI_AT_ONCE]
            patches = self.primaries.patches(view.slide, shapes[rows], self.pixel_size_um)
            clear[rows] = nuclei.edges_of(patches)[1]
            is_clear = clear[rows] >= nuclei.LEAST_CLEAR_SHARE
            if not is_clear.any():
                continue
            rows, patches = rows[is_clear], list(compress(patches, is_clear))
            if self.primaries.white is None:  # in brightfield, the signals themselves blur the stain's edge
                overshoots_px = nuclei.overshoots_um(patches) / self.pixel_size_um
                edges[rows] = shapely.buffer(shapes[rows], -overshoots_px, quad_segs=16)
            found.append(signals := self._signals(patches))
            signals[:, OWNER] = rows[signals[:, OWNER].astype(int)]
        codes[clear < nuclei.LEAST_CLEAR_SHARE] = nuclei.UNCLEAR
        signals = np.vstack(found)
        signals = signals[self._belongs(signals, edges[signals[:, OWNER].astype(int)], every)]
        owners, probes = signals[:, [OWNER, _PROBE]].astype(int).T

        counts = tally(len(table), owners, probes, signals[:, COPIES])
        examined = codes == nuclei.FIT
        codes[examined & (counts[PROBES[1]] == 0)] = nuclei.NO_CEP17
        codes[examined & (counts[PROBES[0]] == 0)] = nuclei.NO_HER2
        measurements = {name: np.where(examined, values, np.nan) for name, values in counts.items()}
        measurements[SUITABILITY] = nuclei.suitability(shapes, clear, self.pixel_size_um).round(3)
        table = replace(table, classes=nuclei.CLASSES, class_codes=codes, measurements=measurements)

        circles = signals[:, None, :2] + signals[:, RADIUS, None, None].clip(1) * _CIRCLE
        signal_table = ObjectTable.of(
            Geometries.from_vertices(circles.round(2)),
            object_type=ObjectType.DETECTION,
            ids=cell_ids(
                run_key([self.finder.run_key.hex(), PROBES]), 2 * signals[:, :2].round(1) + probes[:, None] / 16
            ),
            classes=SIGNAL_CLASSES,
            class_codes=probes,
            plane=(-1, view.slide.z, view.slide.t),
            measurements={COPIES_NAME: signals[:, COPIES]},
        )
        return ObjectTable.concat([table, signal_table])

    def _signals(self, patches: Sequence[Patch]) -> NDArray[np.float64]:
        """Return the signals of both probes, nucleus by nucleus, in the slide's pixels."""
        found = [dot.find(each) for dot, each in zip(self.dots, _by_probe(self.primaries, patches), strict=True)]
        if all(dot.height for dot in self.dots):
            found = self._without_traces(*found)
        signals = np.column_stack([np.vstack(found), np.repeat([0, 1], [len(each) for each in found])])
        signals[:, :2] += np.array([patch.corner for patch in patches])[signals[:, OWNER].astype(int)]
        return signals[np.argsort(signals[:, OWNER], kind="stable")]

    def _without_traces(self, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        """Of two dots in one place, drop the one that is only a trace of the other and, in fluorescence, both if they
        coincide: debris shines in every channel.
        """
        single = np.outer(first[:, COPIES] == 1, second[:, COPIES] == 1)
        rows, columns = np.nonzero(single & (first[:, None, OWNER] == second[:, OWNER]))
        one, other = first[rows], second[columns]
        apart = np.hypot(*(one[:, :2] - other[:, :2]).T) / np.maximum(one[:, RADIUS], other[:, RADIUS])
        strength = (one[:, HEIGHT] / self.dots[0].height) / (other[:, HEIGHT] / self.dots[1].height)
        if self.primaries.white is None:
            least = np.select([(apart < 0.25) & (abs(np.log(strength)) < 1), apart < 1], [np.inf, _TRACE])
        else:
            least = np.select([apart < 0.6, apart < 1.4], [1, 2 * _TRACE])
        return [np.delete(first, rows[strength < least], 0), np.delete(second, columns[1 / strength < least], 0)]

    def _belongs(
        self, signals: np.ndarray, owners: NDArray[np.object_], every: NDArray[np.object_]
    ) -> NDArray[np.bool_]:
        """A signal counts inside its nucleus or on its boundary, but not across it, nor where two outlines overlap."""
        points = shapely.points(signals[:, :2])
        reach_px = np.where(signals[:, COPIES] > 1, 0, signals[:, RADIUS] - _BOUNDARY_UM / self.pixel_size_um)
        holders = np.bincount(shapely.STRtree(every).query(points, "within")[0], minlength=len(points))
        deep = shapely.distance(points, shapely.boundary(owners)) >= np.maximum(reach_px, 0.1)
        return deep & shapely.within(points, owners) & (holders == 1)


def _by_probe(primaries: Primaries, patches: Sequence[Patch]) -> list[list[tuple[Plane, Mask]]]:
    """Return, for HER2 and for CEP17, its amount in each patch and where the nucleus is."""
    amounts = [(primaries.probes_in(patch), patch.inside) for patch in patches]
    return [[(both[probe], inside) for both, inside in amounts] for probe in (0, 1)]


def tally(count: int, owners: np.ndarray, probes: np.ndarray, copies: np.ndarray) -> dict[str, np.ndarray]:
    """Add up signals into the measurements of their nuclei."""
    weights = {name: copies * (probes == probe) for probe, name in enumerate(PROBES)}
    weights[CLUSTERS] = (copies > 1) * (probes == 1)
    return {name: np.bincount(owners, each, count).astype(np.float64) for name, each in weights.items()}


def full_resolution_um(run: Run) -> float:
    view = run.survey.view
    return run.slide.pixel_size_um or 2 * run.survey.pixel_size_um / (view.downsample_x + view.downsample_y)
