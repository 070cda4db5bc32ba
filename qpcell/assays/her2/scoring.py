"""From nuclei with counts to a result: choosing the sample, and deciding whether it can carry a status."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.assays.her2 import nuclei, rules
from qpcell.assays.her2.counting import CLUSTERS, COPIES_NAME, SUITABILITY, tally
from qpcell.assays.her2.probes import PROBES
from qpcell.assays.scope import Group, Scope
from qpcell.objects.classification import IGNORED_CLASS
from qpcell.objects.table import ObjectTable

SAMPLE, BORDERLINE_SAMPLE = 60, 180
_STRATA = 3
_MOST_POOR_PERCENT = 25
_MOST_LACKING = 0.75
_SWAPPED_RATIO = 0.75
_CLUSTER_COPIES = 10
"""So many in one nucleus are a cluster, even where each dot can be told apart."""
_IN_SITU = re.compile(r"in.?situ|dcis|lcis|non.?invasive", re.IGNORECASE)

X, Y, CODE, AREA, RANK, HER2, CEP17, CEP17_CLUSTERS = range(8)
"""The columns of an array of nuclei."""


def columns(table: ObjectTable, scope: Scope) -> NDArray[np.float64]:
    """Return the little that scoring needs of each nucleus, so that a whole slide's fit in memory."""
    table = table[is_nucleus(table)]
    names = [each.name.casefold() for each in nuclei.CLASSES]
    # A class of the user's own, or none, asks for the nucleus to be counted.
    known = [
        names.index(name) if (name := each.name.casefold()) in names else -1 if each.matches(nuclei.REJECTED) else 0
        for each in table.classes
    ]
    codes = np.where(table.in_classes([IGNORED_CLASS]), -1, np.array([*known, 0])[table.class_codes])
    shapes = table.geometry.to_shapely()
    her2, cep17, clusters = (table.measurement(name) for name in (*PROBES, CLUSTERS))
    for lacking, code in (her2 == 0, nuclei.NO_HER2), (cep17 == 0, nuclei.NO_CEP17):
        codes[lacking & np.isin(codes, [0, nuclei.FIT])] = code
    if scope.poor is not None:
        touching = shapely.STRtree(scope.poor.geometry.to_shapely()).query(shapes, "intersects")[0]
        codes[touching[codes[touching] == nuclei.FIT]] = nuclei.POOR
    suitability = table.measurement(SUITABILITY)
    return np.column_stack(
        [table.geometry.centroids(), codes, shapely.area(shapes), suitability, her2, cep17, clusters]
    )


def is_nucleus(table: ObjectTable) -> NDArray[np.bool_]:
    return table.geometry.is_area & ~table.in_classes(PROBES)


def recounted(table: ObjectTable) -> ObjectTable:
    """Count, for each nucleus, the signals that it now holds. One with no `Copies`, such as a point, is one copy."""
    rows, signals = np.flatnonzero(is_nucleus(table)), table[table.in_classes(PROBES)]
    tree = shapely.STRtree(table.geometry[rows].to_shapely())
    signal, owner = tree.query(shapely.points(signals.geometry.centroids()), "intersects")
    copies = np.nan_to_num(signals.measurement(COPIES_NAME).astype(float), nan=1)[signal]
    counts = tally(len(table), rows[owner], signals.in_classes(PROBES[1:]).astype(int)[signal], copies)
    counted = {name: np.where(is_nucleus(table), each, table.measurement(name)) for name, each in counts.items()}
    return replace(table, measurements=table.measurements | counted)


def sample(found: NDArray[np.float64]) -> NDArray[np.int64]:
    """Choose the most suitable nuclei of each part of a region in turn, and more of them if the result is close."""
    rows = np.flatnonzero(found[:, CODE] == nuclei.FIT)
    if not len(rows):
        return rows
    # Half the area of the larger nuclei is a lymphocyte, a fibroblast, or the cap of a nucleus that the knife cut.
    rows = rows[found[rows, AREA] >= 0.5 * np.quantile(found[rows, AREA], 0.9)]
    rows = rows[np.lexsort((found[rows, X], found[rows, Y], -found[rows, RANK]))]
    turn = np.zeros(len(rows))
    for strip in np.array_split(np.argsort(found[rows, X], kind="stable"), _STRATA):
        for part in np.array_split(strip[np.argsort(found[rows[strip], Y], kind="stable")], _STRATA):
            turn[np.sort(part)] = np.arange(len(part))
    rows = rows[np.argsort(turn, kind="stable")]
    close = rules.is_borderline(rules.means(*found[rows[:SAMPLE]][:, [HER2, CEP17]].T))
    return rows[: BORDERLINE_SAMPLE if close else SAMPLE]


@dataclass(frozen=True)
class Scorer:
    rules: rules.Rules
    all_tumour: bool
    probes_guessed: bool
    slide_faults: Sequence[str]

    def __call__(self, found: NDArray[np.float64], group: Group, scope: Scope) -> dict[str, Any]:
        """Score the nuclei of one group. Any doubt makes the status indeterminate, and is given as the reason."""
        codes = found[:, CODE]
        counted, fit = found[codes == 0], found[np.isin(codes, [0, nuclei.FIT])]
        scores = rules.means(counted[:, HER2], counted[:, CEP17])
        raised = rules.amplified_subpopulation(fit[:, HER2], fit[:, CEP17]) & (scores["group"] != 1)
        status, reason = self.rules.status(scores["group"]) if len(counted) else ("indeterminate", None)

        borderline = rules.BORDERLINE_RATIOS[0] <= scores["ratio"] <= rules.BORDERLINE_RATIOS[1]
        needed = rules.FEWEST_IF_BORDERLINE if borderline else rules.FEWEST_NUCLEI
        wanted = "a ratio so near 2 needs" if borderline else "it takes"
        lacking = np.isin(codes, [nuclei.NO_HER2, nuclei.NO_CEP17]).sum()
        swapped = len(counted) and (
            scores["ratio"] < _SWAPPED_RATIO
            or (scores["group"] == 5 and scores["cep17_per_cell"] >= 4)  # the other way round, it is not negative
            or ((fit[:, CEP17_CLUSTERS] > 0) | (fit[:, CEP17] >= _CLUSTER_COPIES)).mean() > 0.1
            or rules.amplified_subpopulation(fit[:, CEP17], fit[:, HER2]).any()
        )
        parts = scope.groups if group.kind == "slide" else [group]
        names = (each.class_name or "" for each in parts if each.is_tumour or not group.is_tumour)
        in_situ, poor_percent = next(filter(_IN_SITU.search, names), None), scope.poor_percent
        doubts = dict.fromkeys(self.slide_faults, True) | {
            f"{len(counted)} nuclei could be counted, and {wanted} {needed}.": (len(counted) < needed),
            f"{poor_percent:.0f} % of the tissue is of poor quality.": poor_percent > _MOST_POOR_PERCENT,
            "Most nuclei lack one of the probes, so hybridisation may have failed.": (
                lacking > _MOST_LACKING * (lacking + len(fit))
            ),
            "The probes were guessed, and CEP17 is clustered or outnumbers HER2. Name them with --her2 and --cep17.": (
                self.probes_guessed and bool(swapped)
            ),
            "A status needs invasive tumour: give --regions of class Tumor, or --all-tumour for a cropped field.": (
                not (group.is_tumour or in_situ or (self.all_tumour and group.class_name is None))
            ),
            f'A status needs invasive tumour alone: leave out "{in_situ}" with --exclude-class.': bool(in_situ),
            f"{100 * raised.sum() / max(len(fit), 1):.0f} % of the nuclei are amplified. Draw a region around them.": (
                bool(raised.any()) and status != "positive"
            ),
        }
        if reasons := [text for text, applies in doubts.items() if applies]:
            status, reason = "indeterminate", " ".join(reasons)
        own = rules.means(fit[raised, HER2], fit[raised, CEP17])
        return scores | {
            "status": status,
            "reason": reason,
            "nuclei_found": len(found),
            "nuclei_fit": len(fit),
            "amplified_subpopulation": bool(raised.any()),
            **{f"subpopulation_{key}": own[key] for key in ("nuclei", "ratio", "her2_per_cell", "group")},
        }
