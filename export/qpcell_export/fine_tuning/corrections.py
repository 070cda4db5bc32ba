"""What a user's objects say about one slide: where every nucleus is marked, and the nuclei there."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.assays.density import HOT_SPOT
from qpcell.assays.qc.screen import POOR_QUALITY
from qpcell.errors import InputError
from qpcell.evaluation.marks import Marks
from qpcell.objects.classification import IGNORED_CLASS, UNCLASSIFIED
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.reading import ObjectSource
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.slides.slide import Slide

_UNLABELLED = (IGNORED_CLASS, POOR_QUALITY.name)
"""An assay leaves out the cells in tissue of poor quality, so they are not background."""
_LARGEST_NUCLEUS_UM2 = 1000
_SMALLEST_REGION_UM2 = 200
_MARKS_OF_A_REGION = 3
"""A nucleus that was drawn again may still hold the two halves that it replaces."""
_IGNORED_POINT_UM = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Corrections:
    """In full-resolution pixels."""

    nuclei: Marks
    """Those that touch the area. One with its centroid outside may not have been corrected."""
    area: shapely.Geometry

    def inside(self) -> NDArray[np.bool_]:
        return shapely.intersects_xy(self.area, self.nuclei.xy)

    def within(self, area: shapely.Geometry) -> Self:
        return replace(self, area=shapely.intersection(self.area, area).buffer(0))


@dataclass(frozen=True)
class RegionChoice:
    """`--regions`, `--region-class` and `--exclude-class`."""

    source: ObjectSource | None = None
    classes: Sequence[str] = ()
    excluded: Sequence[str] = ()


class Markup:
    """A slide's objects, told apart into regions and nuclei. Only the nuclei in the regions are ever held together."""

    def __init__(self, objects: Objects, slide: Slide, pixel_size_um: float, choice: RegionChoice) -> None:
        self._objects, self._slide, self._pixel_size_um, self._choice = objects, slide, pixel_size_um, choice
        recorded = objects.provenance.get("slide", {})
        size = recorded.get("width", slide.width), recorded.get("height", slide.height)
        if size != (slide.width, slide.height):
            raise InputError(
                f"{slide.name} has {slide.width} × {slide.height} px, but its objects belong to an image of "
                f"{size[0]} × {size[1]} px. Give those of this slide, at full resolution."
            )
        drawn, centres = [], [np.empty((0, 2))]
        for table in self._batches():
            drawn.append(table[self._is_drawn(table)])
            centres.append(self._marks(table).xy)
        self.centres_xy = np.concatenate(centres)
        """Of every object."""
        outlines = ObjectTable.concat(drawn)
        is_region = self._is_region(outlines)
        self._drawn_nuclei = outlines[~is_region]
        self._region_centres = outlines.geometry.centroids()[is_region]
        # An assay's result brings its hot spot along, which says nothing of what was corrected in the user's regions.
        is_hot_spot = outlines.in_classes([HOT_SPOT.name])
        if not choice.classes and (is_region & ~is_hot_spot & ~outlines.in_classes(_UNLABELLED)).any():
            is_region &= ~is_hot_spot

        excluded = [*choice.excluded, *_UNLABELLED]
        # These hold even if the regions come from another file.
        left_out = outlines.geometry[is_region & outlines.in_classes(excluded)].to_shapely()
        self._left_out = shapely.make_valid(left_out, method="structure", keep_collapsed=False)

        self._regions = None
        if choice.source is not None or is_region.any():
            source = Objects.of(outlines[is_region], {}, objects.sources) if choice.source is None else choice.source
            self._regions = Regions.read(source, slide=slide, classes=choice.classes, exclude_classes=excluded)
        elif choice.classes:
            raise InputError(f"{slide.name} has no regions, so none of class {choice.classes[0]}. Export them too.")

    @property
    def has_regions(self) -> bool:
        return self._regions is not None and not self._regions.whole_slide

    def area(self) -> shapely.Geometry:
        """Return where the user has looked: the regions or, with none, the whole slide."""
        area = shapely.box(0, 0, self._slide.width, self._slide.height)
        if self._regions is None:
            return area
        if self.has_regions:
            area = area.intersection(shapely.union_all(self._marked(self._regions)))
        return area.difference(shapely.union_all([*self._regions.excluded, *self._left_out])).buffer(0)

    def corrections(self, area: shapely.Geometry) -> Corrections:
        shapely.prepare(area)

        def touching(table: ObjectTable) -> ObjectTable:
            return table[shapely.intersects(area, shapely.box(*table.geometry.bounds().T))]

        others = [touching(table[~self._is_drawn(table)]) for table in self._batches()]
        drawn = touching(self._drawn_nuclei)
        nuclei = _without_repeats(self._marks(ObjectTable.concat([*others, drawn])), self._marks(drawn))
        ignored = np.array([name.casefold() == IGNORED_CLASS.casefold() for name in nuclei.classes], bool)
        reach = np.where(nuclei.shapes.is_area, 0, _IGNORED_POINT_UM / self._pixel_size_um)[ignored]
        unsure = shapely.union_all(shapely.buffer(nuclei.shapes[ignored].to_shapely(), reach))
        return Corrections(nuclei[~ignored], area.difference(unsure).buffer(0))

    def _batches(self) -> Iterator[ObjectTable]:
        slide, seen, kept = self._slide, 0, 0
        for table in self._objects.batches():
            is_point = table.geometry.is_point
            usable = (is_point | table.geometry.is_area) & ~table.geometry.is_empty
            usable &= ~np.isin(table.types, [ObjectType.TILE, ObjectType.ROOT])
            here = usable & table.in_plane(slide.z, slide.t)
            seen, kept = seen + usable.sum(), kept + here.sum()
            yield replace(table, measurements={})[here]
        if seen and not kept:
            raise InputError(f"{slide.name} has no objects at z {slide.z}, t {slide.t}. Choose with --z and --t.")

    def _is_drawn(self, table: ObjectTable) -> NDArray[np.bool_]:
        by_hand = np.isin(table.types, [ObjectType.ANNOTATION, ObjectType.TMA_CORE]) & table.geometry.is_area
        return by_hand & ("labels" not in self._objects.provenance)

    def _is_region(self, drawn: ObjectTable) -> NDArray[np.bool_]:
        """Nuclei and regions are both annotations, so size and contents have to tell them apart."""
        shapes = drawn.geometry.to_shapely()
        areas_um2 = shapely.area(shapes) * self._pixel_size_um**2
        is_region = (areas_um2 > _LARGEST_NUCLEUS_UM2) | (drawn.types == ObjectType.TMA_CORE)
        is_region |= drawn.in_classes(["Region*", *_UNLABELLED])
        for row in np.flatnonzero(~is_region & (areas_um2 > _SMALLEST_REGION_UM2)):
            is_region[row] = shapely.intersects_xy(shapes[row], self.centres_xy).sum() > _MARKS_OF_A_REGION
        return is_region

    def _marked(self, regions: Regions) -> NDArray[np.object_]:
        """Unless the user chose the regions, one may have been drawn for another purpose than correcting."""
        shapes, name = regions.shapes, self._slide.name
        if self._choice.classes or self._choice.source is not None:
            return shapes
        outer, inner = shapely.STRtree(shapes).query(shapes, predicate="intersects")
        areas, shared = shapely.area(shapes), shapely.area(shapely.intersection(shapes[outer], shapes[inner]))
        for at in np.flatnonzero((shared > 0.9 * areas[inner]) & (areas[outer] > 2 * areas[inner]))[:1]:
            raise InputError(
                f'{name}: the region "{regions.names[inner[at]]}" lies in "{regions.names[outer[at]]}", so it is '
                "unclear which was corrected. Give the corrected regions a class, and name it with --region-class."
            )
        marks, own = (
            np.array([shapely.intersects_xy(shape, xy).sum() for shape in shapes])
            for xy in (self.centres_xy, self._region_centres)
        )
        for row in np.flatnonzero(marks <= own):
            logger.warning(
                '%s: "%s" holds no marks and is left out. If it has no nuclei, name its class with --region-class.',
                name,
                regions.names[row],
            )
        return shapes[marks > own]

    def _marks(self, table: ObjectTable) -> Marks:
        """A cell with no nucleus says where one is, but not its outline."""
        bare = (table.types == ObjectType.CELL) & (table.nucleus is None or table.nucleus.is_empty)
        geometry = table.geometry
        if bare.any():
            geometry = geometry.with_rows(np.flatnonzero(bare), Geometries.from_points(geometry[bare].centroids()))
        nuclei = replace(table, geometry=geometry, types=np.full_like(table.types, ObjectType.DETECTION))
        return Marks.of(Objects.of(nuclei), self._slide.name)


def _without_repeats(nuclei: Marks, drawn: Marks) -> Marks:
    """A drawn outline replaces the detections under it, and a point in an outline only gives it its class."""
    # Importing a file into QuPath twice doubles every object.
    nuclei = nuclei[np.sort(np.unique(shapely.to_wkb(nuclei.shapes.to_shapely()), return_index=True)[1])]
    shapes, classes = nuclei.shapes.to_shapely(), nuclei.classes.copy()
    is_outline = nuclei.shapes.is_area
    is_drawn = np.isin(nuclei.xy @ [1, 1j], drawn.xy @ [1, 1j]) & is_outline
    outline, mark = shapely.STRtree(shapely.points(nuclei.xy)).query(shapes, predicate="intersects")
    repeat = is_outline[outline] & (~is_outline[mark] | is_drawn[outline] & ~is_drawn[mark])
    click = repeat & ~is_outline[mark]
    # Several points in one detection say that it is several nuclei.
    merged = (np.bincount(outline[click], minlength=len(nuclei)) > 1) & ~is_drawn
    named = click & (classes[mark] != UNCLASSIFIED)
    classes[outline[named]] = classes[mark[named]]
    kept = ~merged
    kept[mark[repeat & ~merged[outline]]] = False
    return replace(nuclei, classes=classes)[kept]
