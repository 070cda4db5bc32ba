"""`qpcell ihc`: the share of cells that hold a marker, with its H-score, hot spot and guideline band."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.assays.assay import Assay, AssayOptions, Result, run_assay
from qpcell.assays.density import Grid
from qpcell.assays.ihc.finding import Strengthened
from qpcell.assays.ihc.page import Evidence, headline
from qpcell.assays.ihc.protocol import MARKER_NAMES, Marker, Protocol, TumourType
from qpcell.assays.ihc.scores import GUIDELINES, INTENSITY_CLASSES, LEAST_CELLS, NO_BAND, scores
from qpcell.assays.ihc.signal import GRADES_OD, Compartment, MarkerTask, Signal
from qpcell.assays.scope import Scope, is_tumour
from qpcell.assays.tallying import tallied
from qpcell.assays.tma import find_cores
from qpcell.errors import InputError, UsageError
from qpcell.objects.classification import Classification
from qpcell.objects.collection import Objects
from qpcell.objects.operations.classes import classify
from qpcell.objects.reading import ObjectSource
from qpcell.objects.table import ObjectTable, ObjectType
from qpcell.pipeline.appearance import channel_index
from qpcell.pipeline.measuring import measuring_view
from qpcell.pipeline.options import Options, PathLike, Settings, several
from qpcell.pipeline.run import Run
from qpcell.pipeline.tiling import TileTask
from qpcell.slides.opening import SlideSource

_UNSCORED = len(INTENSITY_CLASSES)
_OTHER = _UNSCORED + 1
"""Of a class that is not counted, such as stroma."""


def ihc(
    slide: SlideSource,
    output: PathLike | None = None,
    *,
    marker: Marker | None = None,
    tumour_type: TumourType | None = None,
    tumour_class: str | Sequence[str] | None = None,
    compartment: Compartment | None = None,
    marker_channel: str | int | None = None,
    thresholds: float | Sequence[float] | None = None,
    grades: bool | None = None,
    tma: bool | None = None,
    settings: PathLike | None = None,
    objects: ObjectSource | None = None,
    formats: str | Sequence[str] = (),
    **options: Unpack[AssayOptions],
) -> Result:
    """Class every cell as negative or positive, and score the slide and each region.

    The arguments are the options of `qpcell ihc`. Stains, background and cut-off come from the slide, unless fixed
    `thresholds` are given. With an `output` folder, NAME.geojson, NAME.json and NAME.html are written to it.
    """
    given = {
        "marker": marker and _plain_name(marker),
        "tumour_type": tumour_type,
        "tumour_class": several(tumour_class) or None,
        "compartment": compartment,
        "marker_channel": marker_channel,
        "thresholds": None if thresholds is None else np.ravel(thresholds).tolist(),
        "grades": grades,
        "tma": tma,
        "stain_vectors": Settings(Options(stain_vectors=options.get("stain_vectors"))).stains,
        "expansion_um": options.get("expansion_um"),
        "full_resolution": options.get("full_resolution"),
    }
    protocol = Protocol.of(settings, given)
    options["stain_vectors"], options["expansion_um"] = protocol.stain_vectors, protocol.expansion_um
    options["full_resolution"] = protocol.full_resolution
    if protocol.compartment != "nucleus" and options.get("nuclei_only"):
        raise UsageError(f"Nuclei alone have no {protocol.compartment}. Leave out --nuclei-only or --compartment.")
    if protocol.tma and options.get("regions") is not None:
        raise UsageError("--tma finds the cores itself. To use QuPath's cores, give --regions alone.")
    return run_assay(Ihc(protocol), slide, output, objects, formats, options)


class Ihc(Assay):
    command = "ihc"

    def __init__(self, protocol: Protocol) -> None:
        self.protocol, self.tumour_classes = protocol, protocol.tumour_class
        self.guideline = GUIDELINES.get((protocol.marker, protocol.tumour_type))

    def prepare(self, run: Run) -> dict[str, Any]:
        self.signal, self.limits, gain = self._signal(run), self.protocol.thresholds, 1.0
        if not self.limits:
            self.signal, cut_off, gain = self.signal.fitted(run.survey, self.protocol.stain_vectors)
            self.limits = (cut_off, *(GRADES_OD if self.signal.stains else ()))
        self.limits = self.limits if self.protocol.grades else self.limits[:1]
        if self.protocol.tma and run.regions is None:
            run.regions = find_cores(run.slide, run.survey.tissue)
        stains = self.signal.stains
        # A model of the user's choice gets the pixels that it was trained or tuned on.
        gain = gain if run.model is None else 1.0
        if stains and gain > 1:
            run.survey = replace(run.survey, detector=Strengthened(run.survey.detector, stains, gain))
        return {
            "protocol": self.protocol,
            "measurement": self.signal.name,
            "cut_offs": self.limits,
            "detection_gain": gain,
            "stain_vectors": stains and dict(zip(stains.names, stains.vectors, strict=True)),
            "background": stains.background if stains else self.signal.floor,
        }

    def task(self, run: Run) -> TileTask:
        return MarkerTask(run.find_cells, self.signal)

    def is_item(self, each: Classification) -> bool:
        return each.names[-1] in INTENSITY_CLASSES

    def score(self, run: Run, scope: Scope, found: Objects) -> Result:
        bases = {_base(Classification.named(name)) for name in run.survey.model.classes} or {None}
        cells = classify(found, self.signal.name, self.limits)
        result = self._tally(run, scope, cells, bases, graded=len(self.limits) > 1)
        if self.protocol.tma and run.regions:
            return replace(result, annotations=run.regions.table)
        return result

    def rescore(self, run: Run, scope: Scope, corrected: Objects) -> Result:
        classes = {table.classes[code] for table in corrected.batches() for code in set(table.class_codes) - {-1}}
        scored = set(filter(self.is_item, classes))
        if not scored:
            raise InputError(
                f"No object for {run.slide.name} is Negative, Positive, 1+, 2+ or 3+. "
                "Export the classified cells from QuPath, or leave out --objects."
            )
        levels = {each.names[-1] for each in scored}
        graded = bool(levels - {"Negative", "Positive"}) or ("Positive" not in levels and len(self.limits) > 1)
        return self._tally(run, scope, corrected, set(map(_base, scored)), graded=graded)

    def page(self, run: Run, scope: Scope, result: Result) -> dict[str, Any]:
        heading = f"{self._name}, {result['counted']}"
        return self.evidence.page(run, scope, result) | {"heading": heading, "guideline": self.guideline}

    def _signal(self, run: Run) -> Signal:
        """Return what to measure, as QuPath would measure it."""
        slide, protocol = run.slide, self.protocol
        if run.appearance.stain == "he":
            raise InputError(
                f"{slide.name} looks like H&E, which has no marker to score. If it is H-DAB, give --stain hdab."
            )
        survey = run.survey
        stains, channel = survey.appearance.stains(protocol.stain_vectors), None
        if survey.appearance.is_fluorescence:
            channel = self._marker_channel(run)
            label = slide.channel_names[channel]
        elif stains is None:
            raise InputError(f"{slide.name} is grey, so DAB cannot be told from haematoxylin. Use a colour image.")
        elif protocol.marker_channel is not None:
            raise InputError(f"{slide.name} is brightfield. Leave out --marker-channel, or give --stain fluorescence.")
        else:
            label = next((name for name in stains.names if name.upper() == "DAB"), stains.names[1])
        view = measuring_view(survey.view, run.settings)
        pixel_size_um = view.downsample_x / survey.slide_px_per_um
        return Signal(view, pixel_size_um, survey.appearance, protocol.compartment, label, stains, channel)

    def _marker_channel(self, run: Run) -> int:
        names, protocol = run.slide.channel_names, self.protocol
        if protocol.marker_channel is not None:
            return channel_index(run.slide, protocol.marker_channel)
        others = [index for index in range(len(names)) if index not in run.survey.appearance.channels]
        if not others:
            raise InputError(f"{run.slide.name} has only its nuclear channel. Use an image that also holds the marker.")
        named = [index for index in others if _plain_name(names[index]) == protocol.marker]
        if len(named or others) != 1:
            raise InputError(
                f"Which channel of {run.slide.name} is the marker? Give --marker-channel, from: {', '.join(names)}."
            )
        return (named or others)[0]

    def _tally(self, run: Run, scope: Scope, cells: Objects, bases: set[str | None], *, graded: bool) -> Result:
        """`bases` are the classes of the cells without their intensity. If some are tumour, the others do not count."""
        tumour = {base for base in bases if is_tumour(base, self.tumour_classes)}
        if self.tumour_classes and not tumour and not any(group.is_tumour for group in scope.groups):
            raise InputError(f'No region or cell has the class "{self.tumour_classes[0]}". Check --tumour-class.')
        wanted = tumour | {None} if tumour or None in bases else bases

        def columns(table: ObjectTable) -> NDArray[np.int64]:
            counted = (_base(each) in wanted or is_tumour(_base(each), self.tumour_classes) for each in table.classes)
            levels = [_level(each) if counts else _OTHER for each, counts in zip(table.classes, counted, strict=True)]
            return np.array([*levels, _UNSCORED])[table.class_codes]

        counts, grid = np.zeros((len(scope.groups), _OTHER + 1), np.int64), Grid(run, scope, 2)
        self.evidence = evidence = Evidence(self.signal, self.limits, grid)

        def add(table: ObjectTable) -> None:
            xy, levels = table.geometry.centroids(), columns(table)
            counts[:] += scope.sums(xy, levels[:, None] == np.arange(_OTHER + 1)).astype(np.int64)
            scored = levels < _UNSCORED
            grid.add(xy, np.column_stack([scored & (levels > 0), scored]))
            evidence.add(table, scored & scope.in_total(xy) if scope.pooled else scored, levels > 0)

        note = run.note("tally", ascii((scope.groups, scope.pooled)))
        cells = tallied(cells, add, [counts, grid.sums, *evidence.sums], evidence.borderline, note)

        # The cores of a TMA are different tumours, so only each core has a result.
        cores = run.regions.table if run.regions and (run.regions.table.types == ObjectType.TMA_CORE).any() else None
        evidence.spot = spot = None if cores else grid.hot_spot(grid.sums[0], grid.sums[1], LEAST_CELLS)
        hot = scores([int(spot.weight - spot.value), 0, 0, 0, int(spot.value), 0], graded=False) if spot else None
        by_group = [scores(row[:_OTHER], graded=graded) for row in counts.tolist()]
        for group, each in zip(scope.groups, by_group, strict=True):
            each |= {"cells_per_mm2": group.per_mm2(each["cells"]), "positive_per_mm2": group.per_mm2(each["positive"])}
            each |= NO_BAND
            if self._has_bands and self.guideline and group.is_tumour and (group.kind == "region" or not cores):
                each |= self.guideline.judge(
                    (hot if group.kind == "slide" else None) if self.guideline.on_hot_spot else each
                )
        if cores:
            for each, missing in zip(by_group[-len(cores) :], cores.extra("is_missing"), strict=True):
                each["missing"] = bool(missing)

        summary, rows = scope.tabulate(by_group)
        noun = "nuclei" if self.protocol.compartment == "nucleus" else "cells"
        counted = f"tumour {noun}" if tumour and None not in bases else noun
        counted = f"{counted} {scope.label}".strip()
        summary = {"marker": self.protocol.marker, "counted": f"all {noun}" if counted == noun else counted} | summary
        summary |= {"other_cells": counts[0, _OTHER], "hot_spot": None}
        rows[0] |= {"counted": summary["counted"], "hot_spot_percent": hot and hot["positive_percent"]}
        annotations = ObjectTable.concat([])
        if spot and hot:
            shown = {key: value for key, value in hot.items() if value is not None}
            summary["hot_spot"] = shown | {"bounds_px": shapely.bounds(spot.shape)}
            annotations = spot.annotation(
                {"qpcell: cells": hot["cells"], "qpcell: positive %": hot["positive_percent"]}
            )
        summary["warnings"] = self._warnings(
            scope, summary, counts[0], unsorted=bases - {None} if not tumour else set()
        )
        return Result(summary, cells, rows, headline(self._name, summary), annotations)

    @property
    def _name(self) -> str:
        return MARKER_NAMES.get(self.protocol.marker or "", self.signal.label)

    @property
    def _has_bands(self) -> bool:
        return self.signal.stains is not None and self.protocol.compartment == "nucleus"

    def _warnings(self, scope: Scope, summary: dict[str, Any], counts: NDArray[np.int64], unsorted: set) -> list[str]:
        scored, ungraded, unscored = counts[:_UNSCORED].sum(), counts[_UNSCORED - 1], counts[_UNSCORED]
        asked = self.protocol.tumour_type is not None and not any(
            each["band"] for each in (summary, *summary["regions"])
        )
        said = {
            "No cells were found. Check the stain, the pixel size and the regions.": not summary["cells"],
            f"Only {scored} cells were scored. A hot spot or a band needs {LEAST_CELLS}.": 0 < scored < LEAST_CELLS,
            f"{unscored:,} cells have no intensity class, so the percentage leaves them out.": unscored,
            f"{ungraded:,} cells are Positive with no grade. As in QuPath, the H-score leaves them out.": (
                ungraded and summary["h_score"] is not None
            ),
            f"All cells count ({', '.join(sorted(unsorted))}). Name the tumour's with --tumour-class.": unsorted,
            "No band: there is a guideline only for Ki-67, and for ER and PR in breast. Check --marker.": (
                asked and not self.guideline
            ),
            "No band: the guidelines are for DAB in nuclei.": asked and not self._has_bands,
            "No band: it needs tumour regions. Give them the class Tumor, or name theirs with --tumour-class.": (
                asked and not any(group.is_tumour for group in scope.groups)
            ),
            "Fluorescence has no absolute scale, so the cut-off follows this slide's brightest cells. "
            "To compare slides, fix it with --threshold.": self.signal.stains is None and not self.protocol.thresholds,
        }
        return [text for text, applies in said.items() if applies]


def _base(each: Classification) -> str | None:
    return ": ".join(name for name in each.names if name not in INTENSITY_CLASSES) or None


def _level(each: Classification) -> int:
    return INTENSITY_CLASSES.index(each.names[-1]) if each.names[-1] in INTENSITY_CLASSES else _UNSCORED


def _plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
