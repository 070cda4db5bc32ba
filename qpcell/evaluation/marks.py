"""What one annotator or detector marked on one image."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.objects.classification import IGNORED_CLASS, UNCLASSIFIED
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.pipeline.ids import are_qpcells

logger = logging.getLogger(__name__)

_REGION_AREA_PX2 = 200**2
"""No file's typical nucleus is this large: it is 20 × 20 µm even at 0.1 µm per pixel."""


@dataclass(frozen=True, eq=False)
class Marks:
    """One point or outline per nucleus, with its class and its centroid, in full-resolution pixels."""

    shapes: Geometries
    classes: NDArray[np.object_]
    xy: NDArray[np.float64]
    by_qpcell: NDArray[np.bool_]
    regions: ObjectTable
    """The file's annotations that are too large to be nuclei."""
    provenance: dict[str, Any]

    @classmethod
    def of(cls, objects: Objects, name: str, *, any_size: bool = False) -> Self:
        """Take each cell's nucleus, each point of a group of points, and other outlines as they are.

        With `any_size`, annotations that are all too large for nuclei are marks too, such as glands.
        """
        table = ObjectTable.concat(map(_nuclei, objects.batches()))
        shapes = table.geometry
        usable = (shapes.is_point | shapes.is_area) & ~shapes.is_empty & (table.types != ObjectType.TILE)
        if not usable.all():
            logger.warning("%s: %d lines, tiles or empty objects are left out.", name, (~usable).sum())
            table = table[usable]
        if np.ptp(table.planes[:, 1:], axis=0).any() if len(table) else False:
            raise InputError(f"{name} has objects on several planes. Give one plane's objects at a time.")
        table = table.point_by_point()
        is_region = table.in_classes([IGNORED_CLASS]) & table.geometry.is_area & (table.types == ObjectType.ANNOTATION)
        others = table[~is_region] if is_region.any() else table
        is_region[~is_region] = _is_region(others, detected=bool(objects.provenance.get("model")), any_size=any_size)
        nuclei = table[~is_region] if is_region.any() else table
        classes = np.array([*(each.name for each in nuclei.classes), UNCLASSIFIED], object)[nuclei.class_codes]
        shapes = nuclei.geometry
        xy = shapes.centroids() if shapes.is_area.any() else shapes.xy
        return cls(shapes, classes, xy, are_qpcells(nuclei.ids), table[is_region], objects.provenance)

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.integer]) -> Self:
        return replace(
            self, shapes=self.shapes[rows], classes=self.classes[rows], xy=self.xy[rows], by_qpcell=self.by_qpcell[rows]
        )

    @property
    def are_outlines(self) -> bool:
        return bool(self.shapes.is_area.all())

    @property
    def are_large(self) -> bool:
        """Whether these are structures rather than nuclei, with a margin for a partner's larger outlines."""
        bounds = self.shapes.bounds()
        return bool(len(self) and np.median((bounds[:, 2:] - bounds[:, :2]).prod(axis=1)) > _REGION_AREA_PX2 / 4)

    @property
    def pixel_size_um(self) -> float | None:
        return self.provenance.get("slide", {}).get("pixel_size_um")

    @property
    def channel(self) -> str | None:
        return self.provenance.get("settings", {}).get("channel")

    @property
    def image_shape(self) -> tuple[int, int] | None:
        slide = self.provenance.get("slide", {})
        return (slide["height"], slide["width"]) if "height" in slide and "width" in slide else None

    @property
    def is_label_image(self) -> bool:
        return "labels" in self.provenance

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same marks, in any order and under any file name."""
        return hashlib.sha256(np.sort(np.rint(self.xy @ [1, 1j]) + 0).tobytes()).hexdigest()[:16]

    @property
    def models(self) -> list[str]:
        """If qpcell detected these marks: what identifies the detector at any threshold, or each of a combination."""
        model = self.provenance.get("model")
        return [each.get("sha256") or each.get("name") for each in model.get("members", [model])] if model else []

    def box_centres(self) -> NDArray[np.float64]:
        return self.shapes.bounds().reshape(-1, 2, 2).mean(axis=1)

    def within(self, areas: Iterable[Regions]) -> Self:
        """Return the marks whose centroid lies in every one of `areas`."""
        marks = self
        for area in areas:
            marks = marks[area.locate(marks.xy)[0]]
        return marks

    def ignored_areas(self) -> list[Regions]:
        """Return the whole image less the file's areas of the class Ignore*, if it has any."""
        ignored = self.regions[self.regions.in_classes([IGNORED_CLASS])]
        return [Regions.read(Objects.of(ignored), exclude_classes=[IGNORED_CLASS])] if len(ignored) else []

    def marked_areas(self) -> list[Regions]:
        """Return the file's regions if they hold nearly all its marks, as then nobody looked outside them.

        A result that a person corrected also holds qpcell's cells from elsewhere, so there the person's own regions
        need hold only half of the marks that the person added.
        Areas of the class Ignore* are left out either way.
        """
        rest = self.ignored_areas()
        drawn = self._held_in(self.regions, 0.95, rest)
        if not drawn and 0 < self.by_qpcell.sum() < len(self) and not self.provenance:
            drawn = self[~self.by_qpcell]._held_in(self.regions[~are_qpcells(self.regions.ids)], 0.5, rest)
        if drawn and (outside := len(self.within(rest)) - len(self.within(drawn))):
            logger.info("Left out %d marks that lie outside their own file's regions.", outside)
        return drawn or rest

    def _held_in(self, regions: ObjectTable, share: float, rest: list[Regions]) -> list[Regions]:
        """Return the regions if they hold that share of the marks that lie in `rest`, and otherwise none."""
        if regions.in_classes([IGNORED_CLASS]).all():
            return []
        drawn = [Regions.read(Objects.of(regions))]
        return drawn if len(self.within(drawn)) >= share * len(self.within(rest)) else []


def check_same_image(name: str, marks: Iterable[Marks]) -> None:
    shapes = dict.fromkeys(filter(None, (each.image_shape for each in marks)))
    if len(shapes) > 1:
        sizes = " and ".join(f"{width} × {height} px" for height, width in shapes)
        raise InputError(f"{name}: the files belong to images of {sizes}. Give them for one image, at full resolution.")


def _nuclei(table: ObjectTable) -> ObjectTable:
    return replace(table, geometry=table.nuclei_or_outlines(), nucleus=None, measurements={})


def _is_region(table: ObjectTable, *, detected: bool, any_size: bool) -> NDArray[np.bool_]:
    """People outline both nuclei and regions as annotations, so only size and position tell the two apart."""
    drawn = (table.types != ObjectType.DETECTION) & (table.types != ObjectType.CELL)
    if detected or not (drawn & table.geometry.is_area).any():
        return drawn & table.geometry.is_area
    shapes = table.geometry.to_shapely()
    areas = shapely.area(shapes)
    if not drawn.all():
        return drawn & (areas > 3 * areas[~drawn].max())
    typical, is_area = np.quantile(areas, 0.5, method="lower"), table.geometry.is_area
    is_large = areas > 50 * typical
    held = shapely.STRtree(shapes[is_area & ~is_large]).query(shapes[~is_area], predicate="intersects")[0]
    hold_most_points = 2 * len(np.unique(held)) > (~is_area).sum()
    return is_area if hold_most_points or (typical > _REGION_AREA_PX2 and not any_size) else is_large
