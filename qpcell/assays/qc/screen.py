"""Judging a slide square by square, on one grid that depends on neither tiles nor regions."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.measure import quality_marks
from qpcell.measure.quality import PER_NOISE, PIXEL_SIZE_UM, SQUARE_PX, Quality
from qpcell.objects.classification import Classification
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.pipeline.appearance import Appearance
from qpcell.pipeline.ids import cell_ids, run_key
from qpcell.pipeline.plan import Box
from qpcell.pipeline.run import Run
from qpcell.pipeline.tiling import TileTask
from qpcell.slides.resampling import Resampled

POOR_QUALITY = Classification.named("Poor quality")
VERDICTS = (
    Classification.named("Good quality", (0, 158, 115)),
    Classification.named("Poor quality: Blur", (230, 159, 0)),
    Classification.named("Poor quality: Noise", (204, 121, 167)),
    Classification.named("Poor quality: Fold", (213, 94, 0)),
    Classification.named("Poor quality: Pen", (0, 114, 178)),
)
GOOD, BLUR, NOISE, FOLD, PEN = range(len(VERDICTS))
INDEX, EDGE_WIDTH, NOISE_LEVEL, WHITE = "Quality index", "Edge width px", "Noise", "White %"

# Both are a blur of about 1.3 µm on typical tissue. Nuclei in fluorescence have softer edges to begin with.
_LIMIT, _FLUORESCENCE_LIMIT = 370.0, 740.0
_MOST_WHITE = 0.5
_MARKED_SHARE = 0.15
_NO_SQUARES = ObjectTable.concat([])
_KEY = run_key("quality")


@dataclass(frozen=True, eq=False)
class Screen:
    view: Resampled
    appearance: Appearance
    regions: Regions | None
    limit: float
    """The highest index that passes."""
    tissue: NDArray[np.bool_]
    marks: NDArray[np.int8]
    """`FOLD`, `PEN` or `GOOD` for each square."""

    @classmethod
    def of(cls, run: Run) -> Self:
        survey, view = run.survey, run.survey.view
        factor = max(PIXEL_SIZE_UM / survey.pixel_size_um, 1 / max(view.downsample_x, view.downsample_y))
        if abs(factor - 1) > 0.06:  # otherwise the pixels that the detector has just read serve again
            view = Resampled(run.slide, view.downsample_x * factor, view.downsample_y * factor)
        shape = math.ceil(view.height / SQUARE_PX), math.ceil(view.width / SQUARE_PX)

        def shares(mask: np.ndarray) -> np.ndarray:
            """Return how much of each square a mask of the whole slide covers."""
            sums, size = mask.view(np.uint8), np.ones((1, 1))
            for axis, side in enumerate((view.height, view.width)):
                starts = np.arange(shape[axis]) * SQUARE_PX * mask.shape[axis] // side
                sums = np.add.reduceat(sums, starts, axis, np.int32)
                size = size * np.expand_dims(np.diff(starts, append=mask.shape[axis]).clip(1), 1 - axis)
            return sums / size

        appearance, marks = survey.appearance, np.zeros(shape, np.int8)
        if not appearance.is_fluorescence:
            scale = survey.pixel_size_um / quality_marks.PIXEL_SIZE_UM
            size = math.ceil(survey.view.width * scale), math.ceil(survey.view.height * scale)
            small = cv2.resize(appearance.image(appearance.overview.pixels), size, interpolation=cv2.INTER_AREA)
            pen, folds = quality_marks.pen_and_folds(np.asarray(small, np.uint8))
            marks[shares(folds) > _MARKED_SHARE] = FOLD
            marks[shares(pen) > _MARKED_SHARE] = PEN
        limit = _FLUORESCENCE_LIMIT if appearance.is_fluorescence else _LIMIT
        return cls(view, appearance, run.regions, limit, shares(survey.tissue.mask) > 0, marks)

    def squares(self, bounds_px: NDArray[np.float64], *, poor_only: bool = False) -> ObjectTable:
        """Judge the squares that a box of full-resolution pixels touches. Those of empty glass are left out."""
        view = self.view
        side = SQUARE_PX * np.tile(view.downsample_xy, 2)
        grid = Box.around((bounds_px + np.array([1, 1, -1, -1]) * 1e-3) / side) & Box(0, 0, *self.marks.shape[::-1])
        x, y, width, height = (SQUARE_PX * each for each in grid.window)
        pixels = view.read(x, y, width, height, self.appearance.channels)
        quality = Quality.of(self.appearance.image(pixels))
        part = np.s_[grid.top : grid.bottom, grid.left : grid.right]
        index, noise = quality.index, PER_NOISE * quality.noise
        codes = np.where(np.fmax(index, noise) > self.limit, np.where(noise > self.limit / 2, NOISE, BLUR), GOOD)
        codes = np.where(self.marks[part], self.marks[part], codes)
        # Pale tissue is white too, so a white square is glass only if it has no edges either.
        empty = np.isnan(index) & (self.appearance.is_fluorescence | (quality.white_share > _MOST_WHITE))
        kept = (codes >= FOLD) | (self.tissue[part] & ~(empty & (codes == GOOD)))
        rows, columns = np.nonzero(kept & (codes != GOOD) if poor_only else kept)
        if not len(rows):
            return _NO_SQUARES

        corners = np.column_stack([columns + grid.left, rows + grid.top])
        edges = (np.hstack([corners, corners + 1]) * side).round().clip(0, [view.slide.width, view.slide.height] * 2)
        values = {INDEX: index, EDGE_WIDTH: quality.edge_width_px, NOISE_LEVEL: quality.noise}
        values[WHITE] = 100 * quality.white_share
        table = ObjectTable.of(
            Geometries.from_vertices(edges[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]),
            object_type=ObjectType.TILE,
            ids=cell_ids(_KEY, corners.astype(float)),
            classes=VERDICTS,
            class_codes=codes[rows, columns],
            plane=(-1, view.slide.z, view.slide.t),
            measurements=None if poor_only else {name: each[rows, columns].round(2) for name, each in values.items()},
        )
        table = table[(edges[:, 2:] > edges[:, :2]).all(axis=1)]
        if self.regions and not self.regions.whole_slide and len(table):
            table = table[
                np.unique(shapely.STRtree(table.geometry.to_shapely()).query(self.regions.shapes, "intersects")[1])
            ]
        return table


@dataclass(frozen=True, eq=False)
class Screened:
    """A tile task that also returns the poor squares of its tile, while their pixels are still at hand."""

    task: TileTask | None
    """With none, every square is returned, with its measurements."""
    screen: Screen
    downsample: tuple[float, float]
    """Of the view that the tiles are in."""

    @classmethod
    def of(cls, run: Run, task: TileTask | None) -> Self:
        return cls(task, Screen.of(run), (run.survey.view.downsample_x, run.survey.view.downsample_y))

    def __call__(self, core: Box) -> ObjectTable:
        bounds_px = np.array([core.left, core.top, core.right, core.bottom]) * np.tile(self.downsample, 2)
        if self.task is None:
            return self.screen.squares(bounds_px)
        found, poor = self.task(core), self.screen.squares(bounds_px, poor_only=True)
        return ObjectTable.concat([found, poor]) if len(poor) else found


def over_screened_tiles(run: Run, task: TileTask, folder: Path | None) -> tuple[Objects, ObjectTable]:
    """Like `Run.over_tiles`, and also return annotations around the tissue that is unfit to score."""

    def without_squares(table: ObjectTable) -> ObjectTable:
        own = table.types != ObjectType.TILE
        if own.all():
            return table
        return replace(table[own], classes=tuple(each for each in table.classes if each not in VERDICTS))

    found = run.over_tiles(Screened.of(run, task), folder)
    return found.map(without_squares), run.kept("poor", lambda: poor_areas(squares_of(found)))


def squares_of(found: Objects) -> ObjectTable:
    """Return each square once, row by row: one that lies in several tiles was judged by each."""
    tiles = ((table, table.types == ObjectType.TILE) for table in found.batches())
    table = ObjectTable.concat(table[rows] for table, rows in tiles if rows.any())
    return table[np.unique(table.geometry.bounds()[:, 1::-1], axis=0, return_index=True)[1]]


def poor_areas(squares: ObjectTable) -> ObjectTable:
    """Join neighbouring squares that have the same fault."""
    shapes, codes = [], []
    for code, verdict in enumerate(VERDICTS[BLUR:], BLUR):
        parts = shapely.get_parts(shapely.union_all(squares.geometry[squares.in_classes([verdict.name])].to_shapely()))
        shapes += shapely.simplify(parts, 0).tolist()
        codes += [code] * len(parts)
    areas = Geometries.from_shapely(shapes)
    ids = cell_ids(run_key("poor quality"), areas.centroids() + np.array(codes)[:, None] / 16)
    return ObjectTable.of(areas, ids=ids, classes=VERDICTS, class_codes=codes)
