"""What `evaluate`, `compare` and `consensus` are given, and which of its images belong together."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from qpcell.errors import InputError
from qpcell.evaluation.marks import Marks
from qpcell.evaluation.sources import MarkSource, Source, distinct_names, listed, open_slides, open_source, open_sources
from qpcell.objects.regions import Regions
from qpcell.slides.locations import Location
from qpcell.slides.opening import open_slide
from qpcell.slides.slide import Slide

logger = logging.getLogger(__name__)


class Inputs:
    """The slides and regions, either of which may be absent, and the sources of marks that go with them."""

    def __init__(self, slides: Sequence[Location], regions: MarkSource | None) -> None:
        self.slides = open_slides(slides) if slides else None
        # A slide that lies among its marks could pass for a label image.
        found = self.slides.images.values() if self.slides else ()
        self._slide_paths = {each.resolve() for each in found if isinstance(each, Path)}
        self.regions = None if regions is None else self.source(regions, "regions")

    def source(self, marks: MarkSource, name: str) -> Source:
        """Open the marks of one annotator or detector. `name` serves if they are in memory."""
        return open_source(marks, name, self._slide_paths)

    def sources(self, marks: Iterable[MarkSource], name: str) -> list[Source]:
        """Open several, with a source for each rater of a table. Those in memory get `name` and a number."""
        opened = (open_sources(each, f"{name} {number}", self._slide_paths) for number, each in enumerate(marks, 1))
        return [source for raters in opened for source in raters]

    def slide(self, image: str, pixel_size_um: float | None) -> AbstractContextManager[Slide | None]:
        return open_slide(self.slides.entry(image), pixel_size_um=pixel_size_um) if self.slides else nullcontext()

    def areas(self, image: str, slide: Slide | None, marks: Sequence[Marks]) -> list[Regions]:
        """Return what an object must lie in to count: the given regions, or else those that `marks` were made in."""
        if self.regions is None:
            return [area for each in marks for area in each.marked_areas()]
        given = Regions.read(self.regions.objects(image, slide), slide=slide)
        return [given, *(area for each in marks for area in each.ignored_areas())]


def pair_images(inputs: Iterable[Source | None], *, skip_unpaired: bool) -> tuple[list[str], list[str]]:
    """Return the images that every source covers, and those that only some do.

    Single files are one image, which takes the name of the first.
    """
    sources = list(filter(None, inputs))
    singles = [image for source in sources if source.is_single for image in source.images]
    sets = [source for source in sources if not source.is_single]
    if not sets:
        return singles[:1], []
    every = sorted({image for source in sets for image in source.images})
    if singles:
        every = sorted(set(every) & set(singles))
        if len(every) != 1:
            raise InputError(
                f"Cannot tell which image of {sets[0].name} goes with {listed(singles)}. "
                "Give one file for each side, or folders whose files have the same names."
            )
    unpaired = {image for source in sets if not source.is_table for image in every if image not in source.images}
    paired = [image for image in every if image not in unpaired]
    if not any(sum(image in source.images for source in sets) > 1 for image in paired) and len(sets) > 1:
        examples = "; ".join(f"{source.name} has {listed(source.images, 2)}" for source in sets[:3])
        raise InputError(f"No image has the same name on every side: {examples}. Give partners the same name.")
    for name, source in zip(distinct_names(sets), sets, strict=True):
        absent = [image for image in (paired if source.is_table else every) if image not in source.images]
        if absent and source.is_table:
            logger.warning("%s has no rows for %s, which counts as no marks there.", name, listed(absent))
        elif absent:
            problem = f"{name} has no file for {listed(absent)}."
            if not skip_unpaired:
                raise InputError(f"{problem} Add what is missing, or leave those images out with --skip-unpaired.")
            logger.warning("%s Left out.", problem)
    return paired, sorted(unpaired)
