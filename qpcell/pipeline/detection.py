"""A slide in, every cell out."""

import logging
import os
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from qpcell.detectors.catalogue import load_model
from qpcell.detectors.detector import Stain
from qpcell.detectors.onnx.session import Device
from qpcell.errors import UsageError
from qpcell.objects.collection import Objects
from qpcell.objects.reading import ObjectSource
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable
from qpcell.pipeline.appearance import Appearance
from qpcell.pipeline.ids import run_key
from qpcell.pipeline.measuring import Measurer
from qpcell.pipeline.outputs import check_output
from qpcell.pipeline.plan import Box, plan_tiles
from qpcell.pipeline.progress import Progress, no_progress
from qpcell.pipeline.settings import (
    EXPANSION_UM,
    TILE_SIZE_PX,
    MeasurementSet,
    MeasureSettings,
    StainVectors,
    checked_stain,
    checked_workers,
    within,
)
from qpcell.pipeline.store import TileStore
from qpcell.pipeline.survey import Survey
from qpcell.pipeline.tile import TileTask
from qpcell.pipeline.workers import in_order
from qpcell.slides.opening import SlideSource, open_slide
from qpcell.version import __version__

FORMAT_VERSION = 1

PathLike = str | os.PathLike[str]

logger = logging.getLogger(__name__)


def detect(
    slide: SlideSource,
    output: PathLike | Sequence[PathLike] = (),
    *,
    model: PathLike | None = None,
    pixel_size_um: float | tuple[float, float] | None = None,
    stain: Stain | None = None,
    channel: str | int | None = None,
    series: int | str | None = None,
    z: int | None = None,
    t: int | None = None,
    regions: ObjectSource | None = None,
    region_class: str | Sequence[str] = (),
    exclude_class: str | Sequence[str] = (),
    nuclei_only: bool = False,
    expansion_um: float = EXPANSION_UM,
    measurements: MeasurementSet = True,
    stain_vectors: StainVectors | None = None,
    full_resolution: bool = False,
    tile_size_px: int = TILE_SIZE_PX,
    workers: int | None = None,
    device: Device = "auto",
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Objects:
    """Find and measure every cell of a slide. The options are those of `qpcell detect`.

    `slide` is a path, an open `Slide`, or an array. The stain, nuclear channel, model and scale are worked out unless
    given, and recorded in the result's `provenance`. The cells are kept on disk for as long as the result lives.
    Naming an `output` file, or several, is faster than writing afterwards: it is filled while tiles still run.

    >>> cells = qpcell.detect("slide.svs", regions="tumour.geojson")  # doctest: +SKIP
    >>> cells.write("cells.geojson.gz")  # doctest: +SKIP
    """
    outputs = [Path(each) for each in _several(output)]
    measure = MeasureSettings.of(measurements, stain_vectors, full_resolution)
    stain, workers = checked_stain(stain), checked_workers(workers)
    within(tile_size_px, 64, 4096, "The tile size")
    expansion_um = 0.0 if nuclei_only else float(within(expansion_um, 0.5, 25, "The expansion in µm"))
    if regions is None and (region_class or exclude_class):
        raise UsageError("Classes of regions need regions. Add --regions.")
    if channel is not None and stain not in (None, "fluorescence"):
        raise UsageError(f"A channel is for fluorescence, not for {stain}. Leave out --channel or --stain.")
    chosen_model = None if model is None else load_model(model, device)

    with open_slide(slide, pixel_size_um=pixel_size_um, series=series, z=z, t=t) as image:
        areas = None
        if regions is not None:
            classes, excluded = _several(region_class), _several(exclude_class)
            areas = Regions.read(regions, slide=image, classes=classes, exclude_classes=excluded)
        inputs = [*filter(None, [image.path]), *(areas.sources if areas else ())]
        for path in outputs:
            check_output(path, inputs, overwrite=overwrite)

        appearance = Appearance.recognise(image, stain, channel, workers, progress)
        survey = Survey.of(image, appearance, chosen_model, device)
        measurer = Measurer.of(survey.view, survey.appearance, measure)
        provenance = _provenance(survey, expansion_um)
        task = TileTask(survey, areas, expansion_um, measurer, run_key(provenance))
        provenance["settings"] |= {"measurements": measure.scheme_name} | (measurer.describe() if measurer else {})
        provenance["settings"]["regions"] = areas and areas.describe()

        store = TileStore(outputs[0].parent if outputs else None)
        try:
            with closing(_run(task, plan_tiles(survey, areas, tile_size_px), store, workers, progress)) as tables:
                for path in outputs[:1]:
                    Objects(lambda: tables, provenance).write(path)
                deque(tables, maxlen=0)
            cells = Objects(store.tables, provenance, len(store), inputs)
            for path in outputs[1:]:
                cells.write(path)
        except BaseException:
            store.discard()
            raise
    if not len(cells):
        found = (
            "tissue but no nuclei. Check the stain, channel and pixel size" if survey.tissue.mask.any() else "no tissue"
        )
        logger.warning("%s: found %s.", image.name, found)
    return cells


def _run(
    task: TileTask, cores: list[Box], store: TileStore, workers: int, progress: Progress
) -> Generator[ObjectTable, None, None]:
    def finish(tile: int) -> ObjectTable:
        table = task(cores[tile])
        store.put(tile, table)
        return table

    done, total = 0, sum(core.area for core in cores)
    progress("Detecting cells", 0)
    with closing(in_order(finish, range(len(cores)), workers)) as tables:
        for core, table in zip(cores, tables, strict=True):
            yield table
            done += core.area
            progress("Detecting cells", done / total)


def _provenance(survey: Survey, expansion_um: float) -> dict[str, Any]:
    """Record what decides the outlines. Tiles and workers do not, so they are left out."""
    view, appearance = survey.view, survey.appearance
    facts = view.slide.describe()
    recorded = ("name", "width", "height", "pixel_size_um", "pixel_size_xy_um", "series", "z", "t", "origin_px")
    return {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "command": "detect",
        "slide": {key: facts[key] for key in recorded},
        "model": survey.model.describe(),
        "settings": {
            "stain": appearance.stain,
            "channel": survey.channel_name,
            "intensity_range": [appearance.low, appearance.high],
            "downsample": [view.downsample_x, view.downsample_y],
            "scale_estimated": view.slide.pixel_size_um is None,
            "expansion_um": expansion_um,
        },
    }


def _several(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(values or ())
