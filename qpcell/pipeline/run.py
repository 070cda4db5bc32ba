"""One slide on its way through the pipeline. `detect` and every assay take this same way."""

import logging
import secrets
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from qpcell.destination import check_destination, hidden_beside, locked
from qpcell.detectors.catalogue import load_model
from qpcell.objects.collection import Objects
from qpcell.objects.outputs import check_output
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.appearance import Appearance
from qpcell.pipeline.ids import run_key
from qpcell.pipeline.measuring import Measurer
from qpcell.pipeline.notes import Note
from qpcell.pipeline.options import Settings
from qpcell.pipeline.plan import Box, plan_tiles
from qpcell.pipeline.scale import working_view
from qpcell.pipeline.stamps import slide_stamp
from qpcell.pipeline.store import LAYOUT, TileStore
from qpcell.pipeline.survey import Survey
from qpcell.pipeline.tile import CellFinder
from qpcell.pipeline.tiling import TileTask, Tiling
from qpcell.pipeline.writing import OutputFile
from qpcell.slides.opening import SlideSource, open_slide, paths_of
from qpcell.slides.slide import Slide
from qpcell.version import __version__

FORMAT_VERSION = 1

logger = logging.getLogger(__name__)


class Run:
    """Each stage is worked out when first needed, so a run pays only for those that it uses."""

    def __init__(self, command: str, slide: Slide, settings: Settings) -> None:
        self.command, self.slide, self.settings = command, slide, settings
        self._outputs: list[Path] = []
        self._stores: list[TileStore] = []
        self._notes: list[Note] = []
        self._count = 0
        self._held = ExitStack()
        self.model = None if settings.model is None else load_model(settings.model, settings.device)
        self.regions = settings.regions_on(slide)
        self.also_searched: Regions | None = None
        """Areas whose objects an assay needs, though it does not count them."""
        self.inputs = [*paths_of(slide), *(self.regions.sources if self.regions else ())]

    @classmethod
    @contextmanager
    def opened(cls, command: str, source: SlideSource, settings: Settings) -> Iterator["Run"]:
        with open_slide(source, **settings.opening) as slide:
            slide.name = settings.name or slide.name
            run = cls(command, slide, settings)
            with run._held:
                yield run
                if not settings.keep_tiles:
                    for store in run._stores:
                        store.make_temporary()
                    for note in run._notes:
                        note.remove()

    def check_outputs(self, paths: Sequence[Path]) -> None:
        """Claim the files that the run will write. Its tiles are kept beside the first until the run has succeeded."""
        self._outputs += paths
        for path in sorted(set(paths)):
            check_destination(path, self.inputs)
            self._held.enter_context(locked(path))
            check_output(path, self.inputs, overwrite=self.settings.overwrite, command=self.command)

    @cached_property
    def appearance(self) -> Appearance:
        """The stain. For the chosen nuclear channel and its range, see `survey.appearance`."""
        settings = self.settings
        slide, note = self.slide, None
        if self._outputs and slide.path:
            key = run_key([__version__, self._slide_stamp, slide.series, slide.z, slide.t]).hex()
            note = Note(hidden_beside(self._outputs[0], f"tiles-overview{len(self._notes)}"), key, self._outputs[0])
            self._notes.append(note)
        return Appearance.recognise(slide, settings.stain, settings.channel, settings.workers, settings.progress, note)

    @cached_property
    def survey(self) -> Survey:
        if self.slide.pixel_size_xy_um:  # refuses pixels that are too coarse, before the whole slide is read
            working_view(self.slide, self.slide.pixel_size_xy_um, 1)
        return Survey.of(self.slide, self.appearance, self.model, self.settings.device)

    @cached_property
    def measurer(self) -> Measurer | None:
        return Measurer.of(self.survey.view, self.survey.appearance, self.settings)

    @cached_property
    def find_cells(self) -> CellFinder:
        """The tile task of `detect`, which an assay's own task builds on."""
        key = run_key([self.command, self.slide.provenance(), self.survey.describe(), self.settings.expansion_um])
        return CellFinder(self.survey, self._searched, self.settings.expansion_um, self.measurer, key)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """What decides the result. Tiles and workers do not, so they are left out."""
        settings = self.survey.describe() | {"expansion_um": self.settings.expansion_um}
        settings |= {"measurements": self.settings.measurements} | (self.measurer.describe() if self.measurer else {})
        return {
            "format_version": FORMAT_VERSION,
            "version": __version__,
            "command": self.command,
            "slide": self.slide.provenance(),
            "model": settings.pop("model"),
            "settings": settings | {"regions": self.regions and self.regions.describe()},
        }

    def over_tiles(self, task: TileTask, folder: Path | None = None, stream_to: Path | None = None) -> Objects:
        """Run a task on every tile that has tissue in the regions, and return what it found.

        The objects stay on disk for as long as the result lives: beside the outputs or, with none, in `folder` or a
        temporary one. Tiles that an unfinished run left for the same outputs, slide and provenance are not run again.
        `stream_to`, an output that `can_grow`, is written while the tiles still run.
        """
        cores = plan_tiles(self.survey, self._searched, self.settings.tile_size_px)
        if self._outputs:
            store = TileStore.resumable(self._outputs[0], len(self._stores), self._resume_key(cores))
            self._stores.append(store)
            self._held.callback(store.discard_if_empty)
        else:
            store = TileStore.temporary(folder)
        file = self._output_file(stream_to, "tiles") if stream_to else None
        self._count = Tiling(task, cores, store, self.survey, self.settings, self._outputs).run(file, self.provenance)
        return Objects(partial(store.tables, len(cores)), self.provenance, self._count, self.inputs)

    def kept(self, name: str, make: Callable[[], ObjectTable]) -> ObjectTable:
        """Return a small table that follows from the tiles alone, and that a resumed run need not make again."""
        return self._stores[-1].kept(name, make) if self._stores else make()

    def note(self, name: str, facts: Any) -> Note | None:
        """Return the note of a step that follows from the tiles and `facts`, if this run can be resumed."""
        return self._stores[-1].note(name, run_key(facts).hex()) if self._stores else None

    def write(self, objects: Objects, path: Path, facts: Any = None) -> None:
        """Write one of the outputs, or go on with it. `facts` are what decides the objects, besides the tiles."""

        def batches() -> Iterator[ObjectTable]:
            done = 0
            for table in objects.batches():
                yield table
                done += len(table)
                self.settings.progress("Writing", done / max(done, self._count))

        if file := self._output_file(path, facts):
            file.write(Objects(batches, self.provenance), self.settings.workers)
        else:
            objects.write(path, overwrite=True)

    def warn_if_empty(self, cells: Objects) -> None:
        if len(cells):
            return
        if self.survey.tissue.mask.any():
            logger.warning("%s: found no nuclei. Check the stain, channel and pixel size.", self.slide.name)
        else:
            logger.warning("%s: found no tissue.", self.slide.name)

    @property
    def _searched(self) -> Regions | None:
        return self.regions.with_areas_of(self.also_searched) if self.regions and self.also_searched else self.regions

    def _output_file(self, path: Path, facts: Any) -> OutputFile | None:
        note = self.note(run_key(ascii(path.name)).hex(), facts)
        return OutputFile(path, note) if note else None

    @cached_property
    def _slide_stamp(self) -> str | None:
        return slide_stamp(self.slide.path) if self.slide.path else None

    def _resume_key(self, cores: list[Box]) -> str:
        slide, searched = self.slide, self._searched
        if slide.path is not None:
            pixels: Any = self._slide_stamp
        elif isinstance(slide.source, str):
            pixels = slide.source, zlib.crc32(self.appearance.overview.pixels.data)
        else:  # nothing cheap tells one array from another
            pixels = secrets.token_hex()
        decisive = LAYOUT, self.provenance, pixels, cores, searched and (searched.names, searched.describe())
        return run_key(repr(decisive)).hex()
