"""`qpcell mitoses`: mitotic figures, their hot spot and, once they are reviewed, the Nottingham score."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Unpack

import numpy as np
import shapely

from qpcell.assays.assay import Assay, AssayOptions, Result, run_assay
from qpcell.assays.corrections import GIVEN_COUNT
from qpcell.assays.density import HOT_SPOT, Grid, HotSpot
from qpcell.assays.intervals import of_count
from qpcell.assays.mitoses.model import (
    ATYPICAL,
    BUNDLED,
    MITOSIS,
    MODEL_CLASSES,
    NOT_MITOSIS,
    PROBABILITY,
    FigureFinder,
    MitosisModel,
)
from qpcell.assays.mitoses.page import HOT_SPOT_ONLY, headline, page
from qpcell.assays.scope import Scope
from qpcell.errors import InputError, UsageError
from qpcell.objects.classification import Classification
from qpcell.objects.collection import Objects
from qpcell.objects.reading import ObjectSource
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.options import Options, PathLike
from qpcell.pipeline.run import Run
from qpcell.pipeline.tiling import TileTask
from qpcell.slides.opening import SlideSource

HOT_SPOT_MM2 = 2.0
_LIMITS_PER_MM2 = (3.65, 7.3)
_AREA_TOLERANCE = 0.98
"""A hot spot that is drawn, or read back from a file, does not follow the grid."""
_FINE_UM, _COARSEST_UM = 0.35, 0.6


def mitoses(
    slide: SlideSource,
    output: PathLike | None = None,
    *,
    threshold: float = 0.5,
    objects: ObjectSource | None = None,
    formats: str | Sequence[str] = (),
    **options: Unpack[AssayOptions],
) -> Result:
    """Find the mitotic figures on an H&E slide, and its densest 2 mm² of tissue.

    The arguments are the options of `qpcell mitoses`. `score` is None unless `objects` holds figures that a person
    has reviewed. With an `output` folder, NAME.geojson, NAME.json and NAME.html are written to it.
    """
    assay = Mitoses(Path(options.pop("model", None) or BUNDLED), threshold)
    return run_assay(assay, slide, output, objects, formats, options)


def nottingham_score(per_mm2: float) -> int:
    """In 2 mm², up to 7 mitoses score 1, 8 to 14 score 2, and 15 or more score 3."""
    return 1 + sum(per_mm2 > limit for limit in _LIMITS_PER_MM2)


class Mitoses(Assay):
    command = "mitoses"
    # Candidates in the halo are judged twice, so tiles are large.
    defaults: ClassVar[Options] = {"nuclei_only": True, "measurements": False, "tile_size_px": 2048}

    def __init__(self, model: Path, threshold: float) -> None:
        self._model, self._threshold = model, threshold

    def prepare(self, run: Run) -> dict[str, Any]:
        run.model = model = MitosisModel(self._model, run.settings.device)
        if model.classes not in (MODEL_CLASSES, MODEL_CLASSES[:1]):
            raise InputError(
                f"{self._model.name} does not find mitoses: its card has no such class. Leave out --model."
            )
        if not model.card.threshold <= self._threshold <= 1:
            raise UsageError(f"The threshold is {self._threshold}, but must be from {model.card.threshold} to 1.")
        if run.appearance.stain != "he":
            raise InputError(
                f"{run.slide.name} looks like {run.appearance.stain}, and mitoses are counted on H&E. "
                "If it is H&E, give --stain he."
            )
        if (size_um := run.slide.pixel_size_um or 0) > _COARSEST_UM:
            raise InputError(
                f"{run.slide.name} has pixels of {size_um:.3g} µm; chromosomes need {_COARSEST_UM} or less. "
                "Use a 40x scan or, if that value is wrong, give --pixel-size."
            )
        return {"threshold": self._threshold}

    def task(self, run: Run) -> TileTask:
        return FigureFinder(run.survey, run.regions, 0.0, None, run.find_cells.run_key, self._threshold)

    def is_item(self, each: Classification) -> bool:
        return each.matches(MITOSIS.name) or each.matches(NOT_MITOSIS.name)

    def score(self, run: Run, scope: Scope, found: Objects) -> Result:
        self._candidates = found.table()
        figures = self._candidates[self._candidates.in_classes([MITOSIS.name])]
        spot = self._densest(run, scope, figures.geometry.centroids())
        warnings = []
        if run.survey.pixel_size_um * max(1, 1 / run.survey.view.downsample_x) > _FINE_UM:
            warnings.append("The model learnt from 40x scans, and misses more figures on this coarser one.")
        return self._result(run, scope, figures, spot, warnings, reviewed=False)

    def rescore(self, run: Run, scope: Scope, corrected: Objects) -> Result:
        known = [MITOSIS.name, NOT_MITOSIS.name]
        self._candidates = corrected.map(lambda table: table[table.in_classes(known)]).table()
        figures = self._candidates[self._candidates.in_classes([MITOSIS.name])]
        xy, warnings = figures.geometry.centroids(), []
        if others := len(corrected) - len(self._candidates):
            if not len(self._candidates):
                raise InputError(
                    f'None of the {others:,} objects has the class "Mitosis". Give the figures that class.'
                )
            warnings.append(f'{others:,} objects were not counted, because their class is not "Mitosis".')
        if len(figures) and (figures.measurement(GIVEN_COUNT) == len(figures)).all():
            warnings.append("No detection was rejected or added. The score holds only if a person has checked them.")

        spot = self._densest(run, scope, xy)
        drawn = self.drawn.geometry[self.drawn.in_classes([HOT_SPOT.name])].to_shapely()
        if spot and len(drawn) == 1 and (checked := self._measured(run, drawn[0], xy[scope.in_total(xy)])):
            # Rejecting false alarms must not move the score to tissue where nobody has rejected them.
            inside = shapely.intersects_xy(checked.shape, *xy.T)
            seen = self._densest(run, scope, xy[inside | np.isnan(figures.measurement(PROBABILITY))]) or checked
            anywhere, spot = spot, seen if seen.value > checked.value else checked
            if _score(anywhere) > _score(spot):
                warnings.append(
                    f"Detections outside the reviewed hot spot would score {_score(anywhere)}. "
                    "Check them too, delete the hot spot from the file, and run again."
                )
            if (self.drawn.measurement(HOT_SPOT_ONLY) == 1).any() or (inside.all() and not scope.area_is_known):
                # The regions were searched only where they meet the hot spot, so their own areas give no density.
                scope.groups[:] = [replace(group, area_mm2=None) for group in scope.groups]
                if inside.all():
                    scope.groups[0] = replace(scope.groups[0], area_mm2=checked.weight)
        return self._result(run, scope, figures, spot, warnings, reviewed=True)

    def page(self, run: Run, scope: Scope, result: Result) -> dict[str, Any]:
        return page(run, scope, result, self._candidates, self._grid, self._spot)

    def _densest(self, run: Run, scope: Scope, xy: np.ndarray) -> HotSpot | None:
        self._grid = grid = Grid(run, scope, 1)
        grid.add(xy, np.ones((len(xy), 1)))
        return grid.hot_spot(grid.sums[0], grid.tissue_mm2(), HOT_SPOT_MM2) if run.slide.pixel_size_um else None

    def _measured(self, run: Run, shape: shapely.Geometry, xy: np.ndarray) -> HotSpot | None:
        """Return a file's hot spot as it is now, unless it has been made too small or too large."""
        tissue = self._grid.tissue_mm2()
        y, x = (np.array(np.nonzero(tissue)) + 0.5) * self._grid.bin_px
        inside = shapely.intersects_xy(shape, x.clip(max=run.slide.width), y.clip(max=run.slide.height))
        area_mm2 = float(tissue[tissue > 0][inside].sum())
        if not _AREA_TOLERANCE * HOT_SPOT_MM2 <= area_mm2 <= 1.5 * HOT_SPOT_MM2:
            return None
        left, top, right, bottom = shape.bounds
        count = float(shapely.intersects_xy(shape, *xy.T).sum())
        return HotSpot((left, top, right - left, bottom - top), shape, count, area_mm2)

    def _result(
        self, run: Run, scope: Scope, figures: ObjectTable, spot: HotSpot | None, warnings: list[str], *, reviewed: bool
    ) -> Result:
        self._spot = spot
        atypical = (figures.measurement(ATYPICAL) == 1) | figures.in_classes(MODEL_CLASSES[1:])
        sums = scope.sums(figures.geometry.centroids(), np.column_stack([np.ones(len(figures)), atypical]))
        summary, rows = scope.tabulate(
            [
                {"mitoses": count, "per_mm2": group.per_mm2(count), "atypical": odd}
                for group, (count, odd) in zip(scope.groups, sums.astype(int).tolist(), strict=True)
            ]
        )
        score, annotations = _score(spot) if spot and reviewed else None, ObjectTable.concat([])
        hot_spot: dict[str, Any] | None = None
        if spot:
            count, (low, high) = int(spot.value), of_count(int(spot.value))
            hot_spot = {"mitoses": count, "mitoses_low": low, "mitoses_high": high, "per_mm2": count / spot.weight}
            hot_spot |= {"area_mm2": spot.weight, "window_px": spot.window}
            annotations = spot.annotation({"Mitoses": count, "Tissue mm^2": spot.weight})
        elif run.slide.pixel_size_um and scope.pooled:
            warnings.append(f"There is less than {HOT_SPOT_MM2:g} mm² of tissue, so there is no hot spot and no score.")
        rows[0] |= {"hot_spot_mitoses": spot and int(spot.value), "score": score}
        summary |= {"score": score, "reviewed": reviewed, "hot_spot": hot_spot, "warnings": warnings}
        return Result(summary, Objects.of(figures), rows, headline(summary, scope), annotations)


def _score(spot: HotSpot) -> int:
    return nottingham_score(spot.value / spot.weight)
