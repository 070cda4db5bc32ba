"""Where on a slide an assay counts, and the groups that it reports: the total, each class of region, each region."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.objects.classification import UNCLASSIFIED, Classification
from qpcell.objects.geometry import Geometries
from qpcell.objects.raster import pixel_runs
from qpcell.objects.table import ObjectTable, coded
from qpcell.pipeline.run import Run

Points = NDArray[np.float64]
Indices = NDArray[np.int64]

_TUMOUR = re.compile(r"(invasive )?(tumou?r|carcinoma|cancer)( cells?)?|invasive", re.IGNORECASE)
_NO_SHAPES = np.empty(0, object)


def is_tumour(class_name: str | None, named: Sequence[str] = ()) -> bool:
    """Is this one of the `named` classes or, if there are none, a usual word for tumour?"""
    if not class_name:
        return False
    each = Classification.named(class_name)
    return any(map(each.matches, named)) if named else bool(_TUMOUR.fullmatch(each.names[0]))


@dataclass(frozen=True)
class Group:
    kind: Literal["slide", "class", "region"]
    name: str | None
    class_name: str | None
    is_tumour: bool
    area_mm2: float | None
    """Net of exclusions: as drawn, or the tissue's if nothing was drawn. None without a pixel size."""

    def per_mm2(self, count: float) -> float | None:
        return count / self.area_mm2 if self.area_mm2 else None


class Scope:
    """`groups[0]` is the slide's total, which counts a point once however many regions hold it.

    Regions of different classes share a total only if the user named those classes. Otherwise the total is that of
    the tumour regions, and if there are none, `pooled` is false. Coordinates are full-resolution pixels.
    """

    def __init__(
        self,
        run: Run,
        poor: ObjectTable | None = None,
        tumour_classes: Sequence[str] = (),
        *,
        area_is_known: bool = True,
    ) -> None:
        self.slide, self.regions, self.poor, self._tissue = run.slide, run.regions, poor, run.survey.tissue
        self.shapes = run.regions.shapes if run.regions else _NO_SHAPES
        self.excluded = run.regions.excluded if run.regions else _NO_SHAPES
        self._poor = _NO_SHAPES if poor is None else poor.geometry.to_shapely()
        self._inside = shapely.STRtree(self.shapes)
        self._outside = shapely.STRtree(np.concatenate([self.excluded, self._poor]))
        shapely.prepare(self._outside.geometries)

        self._class_names = list(run.regions.table.class_names()) if run.regions else []
        if run.regions and (gone := run.regions.table.extra("is_missing").astype(bool)).any():
            # A missing TMA core must not add a class of its own.
            usual = self._class_names[gone.argmin()]
            self._class_names = [usual if empty else name for name, empty in zip(self._class_names, gone, strict=True)]
        self._classes, self._class_codes = coded(name or UNCLASSIFIED for name in self._class_names)
        self._tumour = np.array([is_tumour(name, tumour_classes) for name in self._class_names], bool)
        one_kind = len(self._classes) < 2 or bool(run.settings.region_classes)
        self.pooled = one_kind or bool(self._tumour.any())
        self._in_total = self._tumour if self.pooled and not one_kind else np.ones(len(self.shapes), bool)
        self._classes = self._classes if len(self._classes) > 1 else ()
        self.area_is_known = area_is_known
        """False for objects from a file with no regions, which may cover any part of the slide."""

    def members(self, xy: Points) -> tuple[Indices, Indices]:
        """Return every pair of a point and a group that holds it. For objects, give `geometry.centroids()`."""
        points = np.flatnonzero(self._is_kept(xy))
        if not len(self.shapes):
            return points, np.zeros_like(points)
        found, region = _pairs(self._inside, xy[points])
        point, count = points[found], len(self._classes)
        total = np.unique(point[self._in_total[region]])
        pairs = [(total, np.zeros_like(total)), (point, 1 + count + region)]
        if count:
            once, code = np.divmod(np.unique(point * count + self._class_codes[region]), count)
            pairs.append((once, 1 + code))
        return np.concatenate([each for each, _ in pairs]), np.concatenate([each for _, each in pairs])

    def points_by_group(self, xy: Points) -> list[Indices]:
        """Return the numbers of the points that each group holds."""
        point, group = self.members(xy)
        sizes = np.bincount(group, minlength=len(self.groups))
        return np.split(point[np.argsort(group, kind="stable")], np.cumsum(sizes)[:-1])

    def in_total(self, xy: Points) -> NDArray[np.bool_]:
        point, group = self.members(xy)
        return np.bincount(point[group == 0], minlength=len(xy)) > 0

    def sums(self, xy: Points, values: NDArray[Any]) -> NDArray[np.float64]:
        """Add up (point, column) into (group, column). Add these over the batches, and memory stays flat."""
        point, group = self.members(xy)
        size = 1 + len(self._classes) + len(self.shapes)
        return np.column_stack([np.bincount(group, column[point], size) for column in values.T])

    def without_poor(self, table: ObjectTable) -> ObjectTable:
        return table[self._is_kept(table.geometry.centroids())] if len(self._poor) else table

    @cached_property
    def groups(self) -> list[Group]:
        def area(rows: NDArray[np.bool_]) -> float | None:
            return self._mm2(_union(self._net_shapes[rows]).area)

        if not self.regions or not len(self.shapes):
            tissue_px = float(self.tissue_mask().sum()) * (self._frame.area / self._tissue.mask.size)
            return [Group("slide", None, None, False, self._mm2(tissue_px) if self.area_is_known else None)]
        groups = [Group("slide", None, None, bool(self._tumour[self._in_total].all()), self._mm2(self.outline.area))]
        for code, name in enumerate(self._classes):
            rows = self._class_codes == code
            groups.append(Group("class", f"All {name}", name, bool(self._tumour[rows].all()), area(rows)))
        regions = zip(self.regions.names, self._class_names, self._tumour.tolist(), self._net_shapes, strict=True)
        return groups + [
            Group("region", name, kind, tumour, self._mm2(net.area)) for name, kind, tumour, net in regions
        ]

    @cached_property
    def outline(self) -> shapely.Geometry:
        """What the total covers."""
        if len(self.shapes):
            return _union(self._net_shapes[self._in_total])
        return self._frame - _union(self._outside.geometries)

    @property
    def label(self) -> str:
        """Where the total was counted, to follow a noun: "in the tumour regions". Empty for the whole slide."""
        if len(self.shapes):
            return "in the tumour regions" if self.groups[0].is_tumour else "in the regions"
        return "outside the excluded regions" if len(self.excluded) else ""

    def tissue_mask(self) -> NDArray[np.bool_]:
        """Return the tissue within the total, at the scale of the survey's mask."""
        if not len(self.shapes) and not len(self._outside.geometries):
            return self._tissue.mask
        return self._tissue.mask & self._painted(self.outline)

    @cached_property
    def poor_percent(self) -> float:
        """How much of the tissue that the total would have covered was left out for its quality."""
        if not len(self._poor):
            return 0.0
        wanted = _union(self.shapes[self._in_total]) if len(self.shapes) else self._frame
        whole = (self._tissue.mask & self._painted(wanted - _union(self.excluded))).sum()
        return float(100 * (1 - self.tissue_mask().sum() / whole)) if whole else 0.0

    def tabulate(self, scores: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Turn the scores of each group, the count first, into NAME.json's content and the rows of summary.csv."""
        total, *parts = (each | {"area_mm2": group.area_mm2} for group, each in zip(self.groups, scores, strict=True))
        if not self.pooled:
            total = {key: None if place else value for place, (key, value) in enumerate(total.items())}
        summary: dict[str, Any] = total | {"classes": [], "regions": []}
        rows = [{"slide": self.slide.name, "region": None, "class": None} | total]
        for group, each in zip(self.groups[1:], parts, strict=True):
            listed = summary["regions" if group.kind == "region" else "classes"]
            listed.append({"name": group.name, "class": group.class_name} | each)
            rows.append({"slide": self.slide.name, "region": group.name, "class": group.class_name} | each)
        return summary, rows

    def warnings(self) -> list[str]:
        said = {
            "The slide has no pixel size, so there are no areas or densities. Give --pixel-size.": (
                self.slide.pixel_size_um is None
            ),
            "The regions have different classes, so there is no total. To pool them, name each with --region-class.": (
                not self.pooled
            ),
            f"{self.poor_percent:.3g} % of the tissue was left out for its quality.": self.poor_percent > 0,
        }
        return [text for text, applies in said.items() if applies]

    def _is_kept(self, xy: Points) -> NDArray[np.bool_]:
        kept = np.isfinite(xy[:, 0])
        kept[_pairs(self._outside, xy)[0]] = False
        return kept

    @cached_property
    def _net_shapes(self) -> NDArray[np.object_]:
        net = self.shapes.copy()
        beyond = ~shapely.covers(self._frame, net)
        net[beyond] = shapely.intersection(net[beyond], self._frame)
        region, hole = self._outside.query(net, predicate="intersects")
        rows, starts = np.unique(region, return_index=True)
        for row, holes in zip(rows, np.split(hole, starts[1:]), strict=False):
            net[row] -= shapely.union_all(self._outside.geometries[holes])
        return net

    @property
    def _frame(self) -> shapely.Polygon:
        return shapely.box(0, 0, self.slide.width, self.slide.height)

    def _painted(self, shape: shapely.Geometry) -> NDArray[np.bool_]:
        height, width = self._tissue.mask.shape
        parts = Geometries.from_shapely(polygons_of(shape)).moved(1 / self._tissue.downsample, 0)
        runs = pixel_runs(parts, width, height)
        steps = np.zeros((height, width + 1), np.int8)
        np.add.at(steps, (runs.row, runs.start), 1)
        np.add.at(steps, (runs.row, runs.stop), -1)
        return steps.cumsum(axis=1, dtype=np.int8)[:, :-1] > 0

    def _mm2(self, area_px: float) -> float | None:
        sizes = self.slide.pixel_size_xy_um
        return area_px * sizes[0] * sizes[1] / 1e6 if sizes else None


def polygons_of(shape: shapely.Geometry) -> NDArray[np.object_]:
    """Return the parts that have an area: an overlay also leaves lines and points where shapes touch."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return parts[shapely.area(parts) > 0]


def _union(shapes: NDArray[np.object_]) -> shapely.Geometry:
    """Only shapes that meet another go through the overlay, which is slow for thousands."""
    parts = polygons_of(shapes)
    first, second = shapely.STRtree(parts).query(parts, predicate="intersects")
    meets = np.bincount(first[first != second], minlength=len(parts)) > 0
    return shapely.MultiPolygon([*parts[~meets], *polygons_of(shapely.union_all(parts[meets]))])


def _pairs(tree: shapely.STRtree, xy: Points) -> tuple[Indices, Indices]:
    """As in QuPath, a point on an edge is inside."""
    if not len(tree.geometries):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    point, shape = tree.query(shapely.points(xy))
    inside = shapely.intersects_xy(tree.geometries[shape], *xy[point].T)
    return point[inside], shape[inside]
