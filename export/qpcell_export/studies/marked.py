"""A user's brightfield images with the nuclei that they marked in QuPath."""

from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.errors import InputError
from qpcell.evaluation.marks import Marks
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.raster import paint_labels
from qpcell.objects.reading import read_objects
from qpcell.objects.regions import Regions
from qpcell.pipeline.plan import Box
from qpcell.pipeline.scale import working_view
from qpcell.slides.locations import slide_name
from qpcell.slides.opening import open_slide
from qpcell_export.public_data import PIXEL_SIZE_UM
from qpcell_export.samples import Sample
from qpcell_export.studies.patches import PATCH_PIXEL_UM

_CONTEXT_PX = 32
_MOST_MM2 = 2.5


def marks_of(slide: Path) -> Path:
    return slide.with_name(f"{slide_name(slide)}.geojson")


def read_marked(path: Path, pixel_size_um: float | None = None) -> list[Sample]:
    """Return one sample for each region in NAME.geojson beside the slide, or the whole image if that has no regions."""
    marks_path = marks_of(path)
    with open_slide(path, pixel_size_um=pixel_size_um) as slide:
        if slide.pixel_size_xy_um is None:
            raise InputError(f"{slide.name} has no pixel size. Give --pixel-size.")
        if not slide.is_rgb or slide.dtype != np.uint8:
            raise InputError(f"{slide.name} is not 8-bit RGB, which these networks need. Export it as such.")
        marks = Marks.of(read_objects(marks_path, slide=slide), marks_path.name)
        regions = Regions.read(Objects.of(marks.regions), slide=slide) if len(marks.regions) else None
        view = working_view(slide, slide.pixel_size_xy_um, PATCH_PIXEL_UM)
        scale, whole = np.array([view.downsample_x, view.downsample_y]), Box(0, 0, view.width, view.height)
        boxes = [whole]
        if regions and not regions.whole_slide:
            parts = shapely.get_parts(shapely.union_all(regions.shapes))
            boxes = [Box.around(each / np.tile(scale, 2)).grown(_CONTEXT_PX) & whole for each in shapely.bounds(parts)]
        area_mm2 = sum(box.area for box in boxes) * (PATCH_PIXEL_UM / 1000) ** 2
        if area_mm2 > _MOST_MM2:
            raise InputError(
                f"{slide.name}: the marked area spans {area_mm2:.1f} mm², and the limit is {_MOST_MM2}. "
                "Draw an annotation around each place where every nucleus is marked."
            )
        points, samples = marks.xy / scale, []
        for box in boxes:
            labelled = None
            if regions:
                labelled = _mask(regions.shapes, box, scale) | regions.whole_slide
                labelled &= ~_mask(regions.excluded, box, scale)
            image, own = view.read(*box.window), points[box.holds(points)] - box.corner
            samples.append(Sample(image=image, zoom=PIXEL_SIZE_UM / PATCH_PIXEL_UM, points_xy=own, labelled=labelled))
        if not any(box.holds(points).any() for box in boxes):
            raise InputError(f"{marks_path.name} marks no nucleus on {slide.name}. Export the points with the regions.")
    return samples


def _mask(shapes: NDArray[np.object_], box: Box, scale: NDArray[np.float64]) -> NDArray[np.bool_]:
    moved = Geometries.from_shapely(shapes).moved(1 / scale, -np.array(box.corner))
    return paint_labels(moved, *box.window[2:]) > 0
