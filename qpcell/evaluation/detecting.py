"""Running detectors on the slides that marks belong to."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypedDict

from qpcell.detectors.catalogue import load_model, parse_model, with_threshold
from qpcell.detectors.detector import Stain
from qpcell.detectors.onnx.session import Device
from qpcell.errors import UsageError
from qpcell.evaluation.marks import Marks
from qpcell.objects.collection import Objects
from qpcell.objects.regions import Regions
from qpcell.pipeline.detection import detect
from qpcell.pipeline.options import Settings
from qpcell.slides.locations import file_name
from qpcell.slides.slide import Slide


class DetectorOptions(TypedDict, total=False):
    """Those of the `Options` that the models of a comparison or consensus are run with."""

    stain: Stain | None
    channel: str | int | None
    workers: int | None
    device: Device | None


@dataclass(frozen=True)
class Runner:
    """A `--model`, with the options of `detect` to run it with."""

    model: str
    options: dict[str, Any]

    @classmethod
    def of_each(cls, models: Sequence[str], options: Any) -> list[Runner]:
        """Fail on a wrong name or option before any work."""
        if unknown := options.keys() - DetectorOptions.__optional_keys__:
            raise UsageError(f'There is no option "{min(unknown)}".')
        device = Settings(options).device
        for model in models:
            load_model(model, device)
        return [cls(str(model), options) for model in dict.fromkeys(models)]

    @property
    def name(self) -> str:
        """The model without the folders of its files."""
        spec = parse_model(self.model)
        return str(replace(spec, members=tuple(replace(each, name=file_name(each.name)) for each in spec.members)))

    def at_threshold(self, threshold: float) -> Runner:
        return replace(self, model=with_threshold(self.model, threshold))

    def detect(self, slide: Slide | None, areas: Sequence[Regions]) -> Objects:
        if slide is None:
            raise UsageError("A --model needs slides to run on.")
        regions = Objects.of(areas[0].table) if areas and not areas[0].whole_slide else None
        return detect(slide, model=self.model, regions=regions, nuclei_only=True, measurements=False, **self.options)

    def run(self, slide: Slide | None, areas: Sequence[Regions]) -> Marks:
        return Marks.of(self.detect(slide, areas), self.name)


@contextmanager
def repeated_run() -> Iterator[None]:
    """Hold back the pipeline's notes, which the first run on the slide has given."""
    notes = logging.getLogger("qpcell.pipeline")
    level = notes.level
    notes.setLevel(logging.ERROR)
    try:
        yield
    finally:
        notes.setLevel(level)
