"""The work on one tile: read, detect, expand, measure. It needs nothing from any other tile."""

import math
from dataclasses import dataclass, replace

import numpy as np
import shapely

from qpcell.detectors.detector import Nuclei
from qpcell.measure.expansion import expand_nuclei
from qpcell.objects.classification import Classification
from qpcell.objects.geometry import Geometries
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.objects.validity import importable
from qpcell.pipeline.ids import cell_ids
from qpcell.pipeline.measuring import Measurer
from qpcell.pipeline.plan import Box
from qpcell.pipeline.survey import Survey

# Between the centres of two nuclei whose cells still meet, there is twice the expansion and about this much.
_NEIGHBOUR_UM = 5.0


@dataclass(frozen=True, eq=False)
class CellFinder:
    survey: Survey
    regions: Regions | None
    expansion_um: float
    """0 for nuclei only."""
    measurer: Measurer | None
    run_key: bytes

    def __call__(self, core: Box) -> ObjectTable:
        """Return the cells whose nucleus has its centre in the core."""
        view, survey = self.survey.view, self.survey
        nuclei = self._detect(self.window(core))
        owned = core.holds(nuclei.centres_px)
        expansion_px = self.expansion_um / survey.pixel_size_um
        cells = expand_nuclei(nuclei.outlines, expansion_px, owned) if expansion_px else None
        nuclei = nuclei[owned]
        nucleus = self._on_slide(nuclei.outlines)
        outline = nucleus if cells is None else self._on_slide(cells)

        table = ObjectTable.of(
            outline,
            object_type=ObjectType.DETECTION if cells is None else ObjectType.CELL,
            nucleus=None if cells is None else nucleus,
            ids=cell_ids(self.run_key, nuclei.centres_px),
            classes=[Classification.named(name) for name in survey.model.classes],
            class_codes=-1 if nuclei.class_codes is None else nuclei.class_codes,
            plane=(-1, view.slide.z, view.slide.t),
        )
        kept = ~nucleus.is_empty & ~outline.is_empty
        if self.regions is not None:
            inside, region_codes = self.regions.locate(outline.centroids())
            table, kept = replace(table, regions=self.regions.names, region_codes=region_codes), kept & inside
        table = table if kept.all() else table[kept]
        if self.measurer is not None and len(table):
            table = replace(table, measurements=dict(self.measurer(table.geometry, table.nucleus)))
        return table

    def window(self, core: Box) -> Box:
        """The core with its halo: far enough for the neighbours that shape its cells, and for their own context."""
        view, model = self.survey.view, self.survey.model
        neighbours_px = math.ceil((2 * self.expansion_um + _NEIGHBOUR_UM) / self.survey.pixel_size_um)
        padded_slide = Box(0, 0, view.width, view.height).grown(0 if model.overlap_px else min(model.halo_px, 16))
        needed = core.grown(model.halo_px + neighbours_px) & padded_slide
        return needed.aligned(model.stride_px).grown(model.overlap_px)

    def _detect(self, window: Box) -> Nuclei:
        """Return the nuclei on tissue, in the pixels of the whole view."""
        view, appearance = self.survey.view, self.survey.appearance
        seen = window & Box(0, 0, view.width, view.height)
        image = appearance.image(view.read(*seen.window, appearance.channels))
        if seen != window:
            rows, columns = (
                (seen.top - window.top, window.bottom - seen.bottom),
                (seen.left - window.left, window.right - seen.right),
            )
            image = np.pad(image, [rows, columns, (0, 0)], constant_values=appearance.blank)
        found = self.survey.detector(image)
        corner = np.array(window.corner, float)
        centres = found.centres_px + corner
        # A nucleus that the slide's edge cuts may have its centre just beyond it.
        inside = centres.clip(0, [view.width - 0.5, view.height - 0.5])
        nuclei = replace(found, outlines=found.outlines.moved(1.0, corner), centres_px=inside)
        real = (np.abs(centres - inside).max(axis=1) <= 2) & self.survey.tissue.holds(inside * view.downsample_xy)
        return nuclei if real.all() else nuclei[real]

    def _on_slide(self, polygons: Geometries) -> Geometries:
        """Bring outlines to full resolution, cut at the slide's edge, exactly as they will be written."""
        slide = self.survey.view.slide
        polygons = polygons.moved(self.survey.view.downsample_xy, 0.0)
        bounds = polygons.bounds()
        cut = np.flatnonzero(
            (bounds[:, :2] < 0).any(axis=1) | (bounds[:, 2:] > [slide.width, slide.height]).any(axis=1)
        )
        if len(cut):
            whole = shapely.make_valid(polygons[cut].to_shapely(), method="structure", keep_collapsed=False)
            inside = shapely.intersection(whole, shapely.box(0, 0, slide.width, slide.height))
            polygons = polygons.with_rows(cut, Geometries.from_shapely([_largest_part(shape) for shape in inside]))
        return importable(polygons, one_part=True).geometries


def _largest_part(shape: shapely.Geometry) -> shapely.Polygon:
    return max(
        (part for part in shapely.get_parts(shape) if part.area > 0), key=shapely.area, default=shapely.Polygon()
    )
