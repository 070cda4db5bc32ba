"""What the report on mitoses shows, and the objects that its gallery saves."""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from qpcell.assays.assay import Result
from qpcell.assays.corrections import marked
from qpcell.assays.density import Grid, HotSpot
from qpcell.assays.mitoses.model import ATYPICAL, MITOSIS, NOT_MITOSIS, PROBABILITY
from qpcell.assays.scope import Scope
from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.run import Run
from qpcell.report.assay import gallery, overview
from qpcell.report.pictures import Heat
from qpcell.report.tables import Table

HOT_SPOT_ONLY = "qpcell: hot spot only"
"""A measurement on the saved file's annotations: the figures elsewhere were left out, not rejected."""
_MOST_FIGURES, _MOST_DOUBTFUL = 300, 24
_GALLERY_UM = 32.0
_HEAT_SIGMA_UM = 200.0


def headline(summary: dict[str, Any], scope: Scope) -> str:
    count, spot = summary["mitoses"], summary["hot_spot"]
    parts = [f"{count:,} {'mitosis' if count == 1 else 'mitoses'} {scope.label}".strip()]
    if summary["per_mm2"] is not None:
        parts.append(f"{summary['per_mm2']:.1f} per mm²")
    if spot:
        parts.append(f"{spot['mitoses']} in the hot spot")
    if not summary["reviewed"]:
        parts.append("not reviewed")
    return ", ".join([*parts, f"score {summary['score']}"] if summary["score"] else parts)


def page(
    run: Run, scope: Scope, result: Result, candidates: ObjectTable, grid: Grid, spot: HotSpot | None
) -> dict[str, Any]:
    slide, px_per_um = run.slide, run.survey.slide_px_per_um
    xy = candidates.geometry.centroids()
    candidates = candidates[scope.in_total(xy) & shapely.intersects_xy(spot.shape if spot else scope.outline, *xy.T)]
    ranked = candidates[np.lexsort((*candidates.geometry.centroids().T, -candidates.measurement(PROBABILITY)))]
    counted = ranked.in_classes([MITOSIS.name])
    shown = ranked[np.concatenate([np.flatnonzero(counted)[:_MOST_FIGURES], np.flatnonzero(~counted)[:_MOST_DOUBTFUL]])]
    captions = [
        ("Added" if np.isnan(probability) else f"{probability:.2f}") + (", atypical" if atypical == 1 else "")
        for probability, atypical in zip(shown.measurement(PROBABILITY), shown.measurement(ATYPICAL), strict=True)
    ]
    pictures = gallery(slide, shown, captions, _GALLERY_UM * px_per_um)
    shown = replace(shown, parents=np.zeros_like(shown.parents))
    drawn = result.annotations
    drawn = replace(drawn, measurements=drawn.measurements | {HOT_SPOT_ONLY: np.ones(len(drawn), np.float32)})
    # Without its regions, a file with no hot spot would pass for a search of the whole slide, and be scored.
    searched = [scope.outline] if not spot and len(scope.shapes) and scope.outline.area else []
    regions = ObjectTable.of(Geometries.from_shapely(searched), plane=(-1, slide.z, slide.t))
    saved = ObjectTable.concat([marked(Objects.of(shown)).table(), drawn, regions])

    heat = None
    if spot:
        density = grid.heat(grid.sums[0], grid.tissue_mm2(), _HEAT_SIGMA_UM * px_per_um)
        heat = Heat.of(density, grid.bin_px, "Mitoses per mm²", max(2 * spot.value / spot.weight, 10))
    columns = {"mitoses": "{:,}", "atypical": "{:,}", "area_mm2": "{:.3g}", "per_mm2": "{:.1f}"}
    rows = [
        [
            row["region"] or "Total",
            *("" if row[key] is None else form.format(row[key]) for key, form in columns.items()),
        ]
        for row in result.rows
    ]
    return {
        "overview": overview(run, ObjectTable.concat([result.annotations, result.objects.table()]), heat=heat),
        "table": Table("", ["", "Mitoses", "Atypical", "Area, mm²", "Per mm²"], rows),
        "candidates": list(zip(pictures, shown.in_classes([MITOSIS.name]).tolist(), strict=True)),
        "not_shown": max(0, int(counted.sum()) - _MOST_FIGURES),
        "review": {
            "file": Objects.of(saved, result["qpcell"]).__geo_interface__,
            "name": f"{slide.name}.reviewed.geojson",
            "classes": [{"name": each.name, "color": each.color} for each in (NOT_MITOSIS, MITOSIS)],
        },
    }
