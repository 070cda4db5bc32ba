"""Classes from thresholds on a measurement."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from qpcell.errors import UsageError
from qpcell.objects.classification import INTENSITY_SHADES, Classification
from qpcell.objects.collection import Objects
from qpcell.objects.operations.measurements import MeasurementName
from qpcell.objects.reading import ObjectSource, read_objects
from qpcell.objects.table import ObjectTable, coded, is_absent
from qpcell.slides.opening import SlideSource, paths_of


def classify(
    source: ObjectSource,
    measurement: str,
    thresholds: float | Sequence[float],
    *,
    names: Sequence[str] = (),
    slide: SlideSource | None = None,
) -> Objects:
    """Grade objects as QuPath's `setCellIntensityClassifications` does: a value at a threshold takes the higher class.

    One threshold gives Negative and Positive; two or three give Negative, 1+, 2+ and 3+; `names` gives other classes,
    lowest first. The grade is added to an object's class, as in "Tumor: Positive", and replaces an earlier grade.
    NaN leaves an object without a grade, and an object that lacks the measurement stays as it is.
    """
    limits = np.array(thresholds, np.float64).ravel()
    if not len(limits) or not np.isfinite(limits).all() or (np.diff(limits) <= 0).any():
        raise UsageError(f"The thresholds must be numbers in rising order, not {limits.tolist()}.")
    grades = list(names) or (["Negative", "Positive"] if len(limits) == 1 else ["Negative", "1+", "2+", "3+"])
    grades = grades if names else grades[: len(limits) + 1]
    if len(grades) != len(limits) + 1 or not all(map(Classification.parse, grades)):
        raise UsageError(f"{len(limits)} threshold(s) make {len(limits) + 1} classes. Give a --name for each.")
    objects = read_objects(source, slide=slide)

    def batches() -> Iterator[ObjectTable]:
        name = MeasurementName(measurement)
        for table in objects.batches():
            values = name.values(table)
            # In the values' own precision, so that a 0.7 in memory and a 0.7 in a file get the same grade.
            levels = np.searchsorted(limits.astype(values.dtype), values, side="right")
            levels[np.isnan(values)] = len(grades)
            levels[is_absent(values)] = len(grades) + 1
            outcomes = [
                outcome
                for old in (*table.classes, None)
                for outcome in (*(_graded(old, grade, grades) for grade in (*grades, None)), old)
            ]
            used, rows = np.unique(table.class_codes * (len(grades) + 2) + levels, return_inverse=True)
            classes, codes = coded(outcomes[index] for index in used)
            yield replace(table, classes=classes, class_codes=codes[rows])
        if len(objects):
            name.check_found()

    step = objects.with_step("classify", measurement=measurement, thresholds=limits.tolist(), names=grades)
    return Objects(batches, step, sources=(*objects.sources, *paths_of(slide)))


def _graded(old: Classification | None, grade: str | None, grades: Sequence[str]) -> Classification | None:
    base = old.names if old else ()
    if base and base[-1] in (INTENSITY_SHADES if set(grades) <= set(INTENSITY_SHADES) else grades):
        base = base[:-1]
    names = (*base, grade) if grade else base
    if old and names == old.names:
        return old
    return Classification(names) if names else None
