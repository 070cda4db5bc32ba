"""Corrected slides as the detector sees them: the survey of `detect` settles stain, channel, range and scale."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from qpcell.errors import InputError, UsageError
from qpcell.evaluation.marks import Marks
from qpcell.objects.geometry import Geometries
from qpcell.objects.raster import paint_labels
from qpcell.pipeline.options import Options, Settings, several
from qpcell.pipeline.plan import Box
from qpcell.pipeline.run import Run
from qpcell.slides.locations import Location
from qpcell.slides.resampling import Resampled
from qpcell_export.fine_tuning.corrections import Corrections, Markup, RegionChoice
from qpcell_export.fine_tuning.pairing import find_pairs
from qpcell_export.samples import Sample, Stain

MOST_AREA_MM2 = 10
_PATCH_PX, _CONTEXT_PX = 512, 24
_SMALL_IMAGE_MM2 = 0.3
_OVERLOOKED_UM = 30
_OVERLOOKED_COUNT = 30
_FOUND_PER_MARK = 5
_STAINS: dict[str, Stain] = {"he": "he", "hdab": "ihc", "fluorescence": "fluorescence"}


@dataclass(frozen=True, eq=False)
class CorrectedSlide:
    location: Location
    options: Options
    """With which `detect` sees the slide in the same way."""
    inputs: tuple[Path, ...]
    plane: tuple[int, int, int]
    stain: Stain
    pixel_size_um: float
    """Of the full resolution. Only a guide if the slide has none."""
    corrections: Corrections
    patches: tuple[tuple[Box, Box, NDArray[np.uint8]], ...]
    """A core, the window around it, and the window's pixels."""
    downsample_xy: NDArray[np.float64]
    zoom: float

    @property
    def nuclei(self) -> Marks:
        return self.corrections.nuclei[self.corrections.inside()]

    def within(self, area: shapely.Geometry) -> Self:
        return replace(self, corrections=self.corrections.within(area))

    def samples(self, class_codes: Mapping[str, int]) -> Iterator[Sample]:
        """Yield each patch with its labels. What lies outside the corrected area is unlabelled."""
        nuclei, inside, area = self.corrections.nuclei, self.corrections.inside(), self.corrections.area
        if area.is_empty:
            return
        codes = np.array([class_codes.get(name, -1) for name in nuclei.classes], int)
        scale = 1 / self.downsample_xy
        bounds = nuclei.shapes.bounds() * np.tile(scale, 2)
        for core, window, image in self.patches:
            left, top, width, height = window.window
            labelled = paint_labels(Geometries.from_shapely([area]).moved(scale, (-left, -top)), width, height) > 0
            weight = labelled[core.top - top : core.bottom - top, core.left - left : core.right - left].sum()
            if not weight:
                continue
            sides = (bounds[:, 2:] >= window.corner) & (bounds[:, :2] <= (window.right, window.bottom))
            near = np.flatnonzero(sides.all(axis=1))
            shapes = nuclei.shapes[near].moved(scale, (-left, -top))
            labelled &= paint_labels(shapes[shapes.is_area & ~inside[near]], width, height) == 0
            outlined, pointed = shapes.is_area & inside[near], ~shapes.is_area & inside[near]
            labels, shown = compact(paint_labels(shapes[outlined], width, height))
            yield Sample(
                image=image,
                zoom=self.zoom,
                labels=labels if len(shown) else None,
                points_xy=shapes[pointed].xy if pointed.any() or not len(shown) else None,
                classes=np.concatenate([codes[near][outlined][shown], codes[near][pointed]]),
                labelled=labelled,
                stain=self.stain,
                weight=float(weight),
            )


def compact(labels: NDArray[np.integer]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Number the labels without gaps. Also return the old ones, counted from 0."""
    present = np.bincount(labels.ravel()) > 0
    present[0] = False
    return present.cumsum(dtype=np.int32)[labels], np.flatnonzero(present) - 1


def read_corrected(data: Path, objects: Path | None, options: Options, zoom: float = 1) -> list[CorrectedSlide]:
    """Read the corrected areas of every slide, with `zoom` pixels to each of the model's."""
    choice = RegionChoice(options.get("regions"), *map(several, map(options.get, ("region_class", "exclude_class"))))
    options = options | {"regions": None, "region_class": None, "exclude_class": None}
    options = options | {"nuclei_only": True, "measurements": False}
    slides, room_mm2 = [], float(MOST_AREA_MM2)
    pairs = find_pairs(data, objects)
    if len(pairs) > 1 and isinstance(choice.source, str | Path) and Path(choice.source).is_file():
        raise UsageError(f"{choice.source} cannot hold the regions of {len(pairs)} slides. Give --regions a folder.")
    for pair in pairs:
        with Run.opened("train", pair.slide, Settings(options)) as run:
            slide, survey = run.slide, run.survey
            marked = pair.source.objects(pair.name, slide)
            downsample = survey.view.downsample_xy
            pixel_size_um = survey.pixel_size_um / downsample.mean()
            markup = Markup(marked, slide, pixel_size_um, choice)
            area = markup.area()
            area_mm2 = area.area * (pixel_size_um / 1000) ** 2
            room_mm2 -= area_mm2
            is_small_mask = "labels" in marked.provenance and area_mm2 <= _SMALL_IMAGE_MM2
            if not markup.has_regions and not is_small_mask:
                _check_marked_throughout(run, markup.centres_xy, pixel_size_um, area, area_mm2)
            if room_mm2 < 0:
                raise InputError(
                    f"With {slide.name}, the corrected area passes {MOST_AREA_MM2} mm², the most that training takes. "
                    "Use fewer or smaller regions, or choose the corrected ones with --region-class."
                )
            view = Resampled(slide, *(downsample / zoom))
            patches = tuple(
                (core, window, survey.appearance.image(view.read(*window.window, survey.appearance.channels)))
                for core, window in _boxes(area, view, zoom)
            )
            slides.append(
                CorrectedSlide(
                    pair.slide,
                    options | {"progress": None},
                    (*run.inputs, *marked.sources),
                    (-1, slide.z, slide.t),
                    _STAINS[survey.appearance.stain],
                    pixel_size_um,
                    markup.corrections(area),
                    patches,
                    downsample / zoom,
                    zoom,
                )
            )
    return slides


def _check_marked_throughout(
    run: Run, marks_xy: NDArray[np.float64], pixel_size_um: float, area: shapely.Geometry, area_mm2: float
) -> None:
    """With no region, unmarked nuclei would be learnt as background."""
    if len(marks_xy) and area_mm2 <= MOST_AREA_MM2:
        found = run.over_tiles(run.find_cells).table().geometry.centroids()
        found = found[shapely.intersects_xy(area, found)]
        far = KDTree(marks_xy).query(found)[0] * pixel_size_um > _OVERLOOKED_UM
        is_sparse = len(found) > _FOUND_PER_MARK * len(marks_xy) + _OVERLOOKED_COUNT
        if not is_sparse and far.sum() <= max(_OVERLOOKED_COUNT, len(found) / 2):
            return
    raise InputError(
        f"{run.slide.name} has {len(marks_xy):,} marks on {area_mm2:.2g} mm² and no region, so it is unclear where "
        "every nucleus is marked. Draw an annotation around each area that you corrected, and export it too."
    )


def _boxes(area: shapely.Geometry, view: Resampled, zoom: float) -> Iterator[tuple[Box, Box]]:
    """Cover each piece of the area with cores of equal size, and give each its context."""
    whole = Box(0, 0, view.width, view.height)
    scaled = shapely.transform(area, lambda xy: xy / view.downsample_xy)
    for piece in shapely.get_parts(scaled) if not scaled.is_empty else ():
        box = Box.around(np.array(piece.bounds)) & whole
        columns, rows = (
            itertools.pairwise(np.linspace(start, stop, math.ceil((stop - start) / (_PATCH_PX * zoom)) + 1, dtype=int))
            for start, stop in ((box.left, box.right), (box.top, box.bottom))
        )
        for (left, right), (top, bottom) in itertools.product(columns, rows):
            if piece.intersects(shapely.box(left, top, right, bottom)):
                core = Box(*map(int, (left, top, right, bottom)))
                yield core, core.grown(round(_CONTEXT_PX * zoom)) & whole
