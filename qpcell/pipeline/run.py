"""One slide on its way through the pipeline. `detect` and every assay take this same way."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from qpcell.detectors.catalogue import load_model
from qpcell.objects.collection import Objects
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.appearance import Appearance
from qpcell.pipeline.ids import run_key
from qpcell.pipeline.measuring import Measurer
from qpcell.pipeline.options import Settings
from qpcell.pipeline.outputs import check_output
from qpcell.pipeline.plan import Box, plan_tiles
from qpcell.pipeline.store import TileStore
from qpcell.pipeline.survey import Survey
from qpcell.pipeline.tile import CellFinder
from qpcell.pipeline.workers import in_order
from qpcell.slides.opening import SlideSource, open_slide
from qpcell.slides.slide import Slide
from qpcell.version import __version__

FORMAT_VERSION = 1

TileTask = Callable[[Box], ObjectTable]
"""Returns the objects that a tile's core owns. It runs on any thread and needs nothing from other tiles."""

logger = logging.getLogger(__name__)


class Run:
    """Each stage is worked out when first needed, so a run pays only for those that it uses."""

    def __init__(self, command: str, slide: Slide, settings: Settings) -> None:
        self.command, self.slide, self.settings = command, slide, settings
        self.model = None if settings.model is None else load_model(settings.model, settings.device)
        self.regions: Regions | None = None
        if settings.regions is not None:
            classes, excluded = settings.region_classes, settings.exclude_classes
            self.regions = Regions.read(settings.regions, slide=slide, classes=classes, exclude_classes=excluded)
        self.inputs = [*filter(None, [slide.path]), *(self.regions.sources if self.regions else ())]

    @classmethod
    @contextmanager
    def opened(cls, command: str, source: SlideSource, settings: Settings) -> Iterator["Run"]:
        with open_slide(source, **settings.opening) as slide:
            yield cls(command, slide, settings)

    def check_outputs(self, paths: Sequence[Path]) -> None:
        for path in paths:
            check_output(path, self.inputs, overwrite=self.settings.overwrite)

    @cached_property
    def appearance(self) -> Appearance:
        """The stain. For the chosen nuclear channel and its range, see `survey.appearance`."""
        settings = self.settings
        return Appearance.recognise(self.slide, settings.stain, settings.channel, settings.workers, settings.progress)

    @cached_property
    def survey(self) -> Survey:
        return Survey.of(self.slide, self.appearance, self.model, self.settings.device)

    @cached_property
    def measurer(self) -> Measurer | None:
        return Measurer.of(self.survey.view, self.survey.appearance, self.settings)

    @cached_property
    def find_cells(self) -> CellFinder:
        """The tile task of `detect`, which an assay's own task builds on."""
        key = run_key([self.command, self._slide_facts, self.survey.describe(), self.settings.expansion_um])
        return CellFinder(self.survey, self.regions, self.settings.expansion_um, self.measurer, key)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """What decides the result. Tiles and workers do not, so they are left out."""
        settings = self.survey.describe() | {"expansion_um": self.settings.expansion_um}
        settings |= {"measurements": self.settings.measurements} | (self.measurer.describe() if self.measurer else {})
        return {
            "format_version": FORMAT_VERSION,
            "version": __version__,
            "command": self.command,
            "slide": self._slide_facts,
            "model": settings.pop("model"),
            "settings": settings | {"regions": self.regions and self.regions.describe()},
        }

    def over_tiles(self, task: TileTask, folder: Path | None = None, stream_to: Path | None = None) -> Objects:
        """Run a task on every tile that has tissue in the regions, and return what it found.

        The objects are stored in `folder`, or else a temporary one, for as long as the result lives.
        `stream_to` is written while the tiles still run.
        """
        store = TileStore(folder)
        try:
            with closing(self._tables(task, store)) as tables:
                if stream_to is not None:
                    Objects(lambda: tables, self.provenance).write(stream_to)
                deque(tables, maxlen=0)
        except BaseException:
            store.discard()
            raise
        return Objects(store.tables, self.provenance, len(store), self.inputs)

    def warn_if_empty(self, cells: Objects) -> None:
        if len(cells):
            return
        if self.survey.tissue.mask.any():
            logger.warning("%s: found no nuclei. Check the stain, channel and pixel size.", self.slide.name)
        else:
            logger.warning("%s: found no tissue.", self.slide.name)

    def _tables(self, task: TileTask, store: TileStore) -> Generator[ObjectTable, None, None]:
        cores = plan_tiles(self.survey, self.regions, self.settings.tile_size_px)

        def finish(tile: int) -> ObjectTable:
            table = task(cores[tile])
            store.put(tile, table)
            return table

        done, total = 0, sum(core.area for core in cores)
        self.settings.progress("Detecting", 0)
        with closing(in_order(finish, range(len(cores)), self.settings.workers)) as tables:
            for core, table in zip(cores, tables, strict=True):
                yield table
                done += core.area
                self.settings.progress("Detecting", done / total)

    @cached_property
    def _slide_facts(self) -> dict[str, Any]:
        facts = self.slide.describe()
        recorded = ("name", "width", "height", "pixel_size_um", "pixel_size_xy_um", "series", "z", "t", "origin_px")
        return {key: facts[key] for key in recorded}
