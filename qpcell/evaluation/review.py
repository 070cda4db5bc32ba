"""Hits, misses and false alarms as classes to look through in QuPath."""

import numpy as np

from qpcell.evaluation.marks import Marks
from qpcell.evaluation.matching import Matching
from qpcell.objects.classification import UNCLASSIFIED, Classification, ungraded
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ABSENT, ObjectTable, ObjectType

OUTCOMES = (
    Classification.named("Hit", (0, 230, 0)),
    Classification.named("Wrong class", (255, 0, 255)),
    Classification.named("False alarm", (0, 200, 255)),
    Classification.named("Miss", (255, 215, 0)),
)


def outcomes(predicted: Marks, truth: Marks, matching: Matching, measurement: str, scale: float) -> ObjectTable:
    """Return each prediction and each missed true object. Pairs carry their IoU or distance, times `scale`."""
    missed = np.delete(np.arange(len(truth)), matching.truth)
    codes = np.repeat([2, 3], [len(predicted), len(missed)])
    codes[matching.predicted] = 0
    if all((side.classes != UNCLASSIFIED).any() for side in (predicted, truth)):
        pairs = zip(predicted.classes[matching.predicted], truth.classes[matching.truth], strict=True)
        codes[matching.predicted] = [not (_is_a(ours, theirs) or _is_a(theirs, ours)) for ours, theirs in pairs]
    values = np.full(len(codes), ABSENT)
    values[matching.predicted] = matching.values * scale
    return ObjectTable.of(
        Geometries.concat([predicted.shapes, truth.shapes[missed]]),
        object_type=ObjectType.DETECTION,
        classes=OUTCOMES,
        class_codes=codes,
        measurements={measurement: values},
    )


def _is_a(name: str, other: str) -> bool:
    return other.casefold() in (name.casefold(), ungraded(name).casefold())
