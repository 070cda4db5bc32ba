"""Regions: the annotations that say where to work."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.objects.classification import IGNORED_CLASS, UNCLASSIFIED
from qpcell.objects.folders import file_for
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.slides.slide import Slide


@dataclass(frozen=True, eq=False)
class Regions:
    """Areas to work in, in the file's order, and areas to leave out. Full-resolution pixels."""

    table: ObjectTable
    shapes: NDArray[np.object_]
    """Empty for a missing TMA core, which keeps its name and its row in the results."""
    excluded: NDArray[np.object_]
    whole_slide: bool
    """True when the file only says what to leave out."""
    sources: tuple[Path, ...]
    excluded_planes: NDArray[np.int32] = field(default_factory=lambda: np.empty((0, 3), np.int32))

    @classmethod
    def read(
        cls,
        source: ObjectSource | Any,
        *,
        slide: Slide | None = None,
        classes: Sequence[str] = (),
        exclude_classes: Sequence[str] = (),
    ) -> Self:
        """Take the annotations and TMA cores that enclose an area, or every area if the file has none of those.

        QuPath's class `Ignore*` is left out unless `classes` names it. With a slide, a folder stands for its file of
        that slide's name, only the slide's plane counts, and a region that misses the slide is an error.
        """
        if slide is not None:
            source = file_for(source, slide.name, slide.path)
        objects = read_objects(source, slide=slide)
        name = objects.sources[-1].name if objects.sources else "The regions"
        table = ObjectTable.concat(batch[_drawn(batch)] for batch in objects.batches())
        if not len(table):
            table = ObjectTable.concat(batch[_areas(batch)] for batch in objects.batches())
        if not len(table):
            raise InputError(f"{name} holds no region with an area. Export polygons, rectangles or ellipses.")
        if slide is not None:
            table = table[table.in_plane(slide.z, slide.t)]
            if not len(table):
                raise InputError(
                    f"{name} has no region at z {slide.z}, t {slide.t}. Choose its plane with --z and --t."
                )

        chosen = table.in_classes(classes) if classes else np.ones(len(table), bool)
        left_out = table.in_classes(exclude_classes) | table.in_classes([IGNORED_CLASS]) & ~(chosen & bool(classes))
        chosen &= ~left_out
        whole_slide = not classes and bool(table.in_classes(exclude_classes).any() and not chosen.any())
        if not chosen.any() and not whole_slide:
            present = ", ".join(sorted({each or UNCLASSIFIED for each in table.class_names()}))
            raise InputError(f"{name} has no region to work in; its classes are {present}. Check --region-class.")

        shapes = shapely.make_valid(table.geometry.to_shapely(), method="structure", keep_collapsed=False)
        shapes[table.extra("is_missing").astype(bool)] = shapely.Polygon()
        if not whole_slide and not shapely.area(shapes[chosen]).any():
            raise InputError(f"The regions of {name} enclose no area. Draw them again.")
        shapely.prepare(shapes)
        regions = cls(
            table[chosen], shapes[chosen], shapes[left_out], whole_slide, objects.sources, table.planes[left_out]
        )
        if slide is not None:
            regions._check_on(slide, name)
        return regions

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Each region's name, else its class; numbered where that would be ambiguous."""
        pairs = zip(self.table.extra("name"), self.table.class_names(), strict=True)
        names = [name or class_name or "Region" for name, class_name in pairs]
        while len(counts := Counter(names)) < len(names):  # a numbered name may be another region's own
            names = [name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]
        return tuple(names)

    def __getitem__(self, rows: NDArray[np.bool_]) -> Self:
        return replace(self, table=self.table[rows], shapes=self.shapes[rows])

    def in_plane(self, z: int, t: int) -> tuple[NDArray[np.int64], Self]:
        """Return the numbers of the regions in one plane, and those regions with what the plane leaves out."""
        here, left_out = ((each[:, 1:] == (z, t)).all(axis=1) for each in (self.table.planes, self.excluded_planes))
        regions = replace(self[here], excluded=self.excluded[left_out], excluded_planes=self.excluded_planes[left_out])
        return np.flatnonzero(here), regions

    def with_areas_of(self, other: "Regions") -> Self:
        table = ObjectTable.concat([self.table, other.table])
        return replace(self, table=table, shapes=np.concatenate([self.shapes, other.shapes]))

    def describe(self) -> dict[str, Any]:
        """Return what a result file records: how many regions, and a digest of their outlines."""
        outlines = b"".join([*shapely.to_wkb(self.shapes), b"less", *shapely.to_wkb(self.excluded)])
        digest = hashlib.sha256(outlines).hexdigest()
        return {"count": len(self.shapes), "excluded": len(self.excluded), "sha256": digest}

    def locate(self, xy: NDArray[np.float64]) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
        """Return which points count, and the smallest region that holds each (-1 for none).

        As in QuPath, a point on an edge is inside. For a cell, give the centroid of its outer outline.
        """
        points = shapely.STRtree(shapely.points(xy))
        region, point = points.query(self.shapes, predicate="intersects")
        largest_first = np.argsort(-shapely.area(self.shapes)[region], kind="stable")
        codes = np.full(len(xy), -1, np.int32)
        codes[point[largest_first]] = region[largest_first]
        counted = (codes >= 0) | self.whole_slide
        counted[points.query(self.excluded, predicate="intersects")[1]] = False
        return counted, np.where(counted, codes, -1)

    def _check_on(self, slide: Slide, name: str) -> None:
        overlap = shapely.area(shapely.intersection(self.shapes, shapely.box(0, 0, slide.width, slide.height)))
        for row in np.flatnonzero((overlap == 0) & ~shapely.is_empty(self.shapes))[:1]:
            left, top = self.shapes[row].bounds[:2]
            raise InputError(
                f'"{self.names[row]}" in {name} lies at x {left:.0f}, y {top:.0f}, off the slide of '
                f"{slide.width} × {slide.height} px. Use the regions that were drawn on {slide.name}."
            )


def _areas(table: ObjectTable) -> NDArray[np.bool_]:
    return table.geometry.is_area & ~table.geometry.is_empty


def _drawn(table: ObjectTable) -> NDArray[np.bool_]:
    return _areas(table) & np.isin(table.types, [ObjectType.ANNOTATION, ObjectType.TMA_CORE])
