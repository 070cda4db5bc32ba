"""From a slide's objects to a few numbers for each nucleus, and back to objects with their classes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from qpcell.assays.ploidy.cycles import PHASES
from qpcell.assays.ploidy.gates import KEPT, REASONS
from qpcell.assays.ploidy.photometry import COLUMNS, Floats
from qpcell.objects.classification import IGNORED_CLASS, Classification
from qpcell.objects.collection import Objects
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable
from qpcell.slides.slide import Slide

REFERENCE, EXCLUDED = Classification.named("Reference", (86, 180, 233)), "Excluded"
CONTENT_C, CONTENT_RATIO = "DNA content c", "DNA content / lowest peak"

_CLASSES = (
    *map(Classification.named, PHASES, [(0, 114, 178), (0, 158, 115), (230, 159, 0)]),
    Classification.named("Outside the cycle", (213, 94, 0)),
    REFERENCE,
    *(Classification.named(f"{EXCLUDED}: {reason}", (150, 150, 150)) for reason in REASONS),
)
_OUTSIDE, _REFERENCE, _FIRST_REASON = range(len(PHASES), len(PHASES) + 3)


@dataclass(frozen=True, eq=False)
class Nuclei:
    """Every nucleus of the slide, in the order of its objects."""

    objects: Objects
    xy: Floats
    columns: dict[str, Floats]
    cut: NDArray[np.bool_]
    is_reference: NDArray[np.bool_]
    given_reasons: NDArray[np.int64]
    """What each one's class says: an index into `REASONS`, or `KEPT`."""

    @classmethod
    def of(cls, objects: Objects, slide: Slide, reference_areas: Regions | None, reference_class: str | None) -> Self:
        def numbers(table: ObjectTable) -> list[np.ndarray]:
            bounds, xy = (table.nucleus or table.geometry).bounds(), table.geometry.centroids()
            cut = np.any((bounds[:, :2] < 1) | (bounds[:, 2:] > (slide.width - 1, slide.height - 1)), axis=1)
            is_reference = table.in_classes([REFERENCE.name, reference_class or REFERENCE.name])
            if reference_areas:
                is_reference |= reference_areas.locate(xy)[0]
            named = [table.in_classes([f"{EXCLUDED}: {reason}"]) for reason in REASONS[:-1]]
            reasons = np.select([*named, table.in_classes([EXCLUDED, IGNORED_CLASS])], range(len(REASONS)), KEPT)
            return [xy, cut, is_reference, reasons, *(table.measurement(name).astype(float) for name in COLUMNS)]

        parts = [numbers(table) for table in objects.batches()] or [numbers(ObjectTable.concat([]))]
        xy, cut, is_reference, reasons, *columns = map(np.concatenate, zip(*parts, strict=True))
        return cls(objects, xy, dict(zip(COLUMNS, columns, strict=True)), cut, is_reference, reasons)

    def labelled(self, reasons: np.ndarray, phases: np.ndarray, content_name: str, content: Floats) -> Objects:
        """Return the objects with their DNA content and classes. A phase of -1 is outside every cycle."""
        choices = [_FIRST_REASON + reasons, _REFERENCE, _OUTSIDE]
        codes = np.select([reasons != KEPT, self.is_reference, phases < 0], choices, phases).astype(np.int32)
        objects = self.objects

        def batches() -> Iterator[ObjectTable]:
            done = 0
            for table in objects.batches():
                rows, done = slice(done, done + len(table)), done + len(table)
                kept = {key: each for key, each in table.measurements.items() if key not in (CONTENT_C, CONTENT_RATIO)}
                measurements = {content_name: content[rows].astype(np.float32)} | kept
                yield replace(table, classes=_CLASSES, class_codes=codes[rows], measurements=measurements)

        return Objects(batches, objects.provenance, len(codes), objects.sources)
