"""`qpcell ploidy`: the DNA of whole nuclei, against that of diploid ones."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Unpack

import numpy as np

from qpcell.assays.assay import Assay, AssayOptions, Result, run_assay
from qpcell.assays.ploidy.cycles import Histogram
from qpcell.assays.ploidy.feulgen import Feulgen, check_nuclei_alone_are_stained
from qpcell.assays.ploidy.gates import KEPT, REASONS, Gates
from qpcell.assays.ploidy.nuclei import CONTENT_C, CONTENT_RATIO, REFERENCE, Nuclei
from qpcell.assays.ploidy.page import ploidy_page
from qpcell.assays.ploidy.photometry import BACKGROUND, SIGNAL, Floats, Photometer
from qpcell.assays.ploidy.shading import illumination
from qpcell.assays.ploidy.verdict import Reference, scores
from qpcell.assays.scope import Scope
from qpcell.errors import InputError, UsageError
from qpcell.objects.classification import UNCLASSIFIED
from qpcell.objects.collection import Objects
from qpcell.objects.reading import ObjectSource
from qpcell.objects.regions import Regions
from qpcell.pipeline.options import Options, PathLike
from qpcell.pipeline.run import Run
from qpcell.pipeline.tiling import TileTask
from qpcell.slides.opening import SlideSource

# Nuclei with less than these shares of the lowest peak's DNA, or of the reference's, are fragments.
_LEAST_CONTENT, _LEAST_DNA_INDEX = 0.7, 0.45
# Past these shares, the nuclei that are left no longer stand for the sample.
_MOST_TOUCHING, _MOST_SATURATED = 0.6, 0.1
_NEEDS_PIXEL_SIZE = "Comparing with a control slide needs the pixel size of both. Give --pixel-size."
_FINDING_OPTIONS = ("model", "pixel_size_um", "stain", "channel", "expansion_um", "keep_poor_quality")


def ploidy(
    slide: SlideSource,
    output: PathLike | None = None,
    *,
    reference: ObjectSource | None = None,
    reference_class: str | None = None,
    control: SlideSource | None = None,
    lowest_peak_is_diploid: bool = False,
    feulgen: bool = False,
    objects: ObjectSource | None = None,
    formats: str | Sequence[str] = (),
    **options: Unpack[AssayOptions],
) -> Result:
    """Measure the DNA of whole nuclei, and call the sample diploid, tetraploid or aneuploid.

    Diploid cells are those inside the `reference` annotations; those in regions or corrected objects of the
    `reference_class` (by default "Reference"); those of a `control` slide; or the lowest peak, if you say so.
    With none of these the ploidy is indeterminate. `feulgen` vouches for a Feulgen stain that is not magenta.
    """
    if (reference is not None or bool(reference_class)) + (control is not None) + lowest_peak_is_diploid > 1:
        raise UsageError("Give one kind of reference: --reference, --control or --lowest-peak-is-diploid.")
    if options.get("stain") in ("he", "hdab"):
        raise InputError("Haematoxylin is not proportional to DNA. Use Feulgen, DAPI, Hoechst or propidium iodide.")
    if options.get("nuclei_only"):
        raise UsageError("DNA is summed within each cell's outline. Leave out --nuclei-only.")
    known = None if control is None else _Control.measured(control, feulgen, options)
    assay = Ploidy(reference, reference_class, known, lowest_peak_is_diploid, feulgen)
    return run_assay(assay, slide, output, objects, formats, options)


@dataclass(frozen=True)
class _Control:
    reference: Reference
    kind: str

    @classmethod
    def measured(cls, source: SlideSource, feulgen: bool, options: Options) -> "_Control":
        assay = Ploidy(None, None, None, lowest_peak_is_diploid=True, feulgen=feulgen)
        shared: Any = {key: value for key, value in options.items() if key in (*_FINDING_OPTIONS, "workers", "device")}
        result = run_assay(assay, source, None, None, (), shared)
        slide = result["qpcell"]["slide"]
        if slide["pixel_size_um"] is None:
            raise InputError(_NEEDS_PIXEL_SIZE)
        if assay.doubt:
            raise InputError(f"{slide['name']} cannot be the control: {assay.doubt}. Use another reference.")
        return cls(Reference(**result["reference"] | {"source": f"control slide {slide['name']}"}), assay.kind)


@dataclass
class Ploidy(Assay):
    command: ClassVar[str] = "ploidy"
    defaults: ClassVar[Options] = {"expansion_um": 2.5, "measurements": False}

    reference_source: ObjectSource | None
    reference_class: str | None
    control: _Control | None
    lowest_peak_is_diploid: bool
    feulgen: bool

    def prepare(self, run: Run) -> dict[str, Any]:
        if not run.appearance.is_fluorescence:
            seen = run.appearance
            run.appearance = Feulgen.checked(run.slide, seen, stated=self.feulgen)
            if not self.feulgen:
                check_nuclei_alone_are_stained(run.slide, seen, 1 / run.survey.slide_px_per_um)
            self.feulgen = True
        elif self.feulgen:
            raise InputError(f"{run.slide.name} is fluorescence, not Feulgen. Leave out --feulgen.")
        if self.control and run.slide.pixel_size_um is None:
            raise InputError(_NEEDS_PIXEL_SIZE)
        self.kind = "Feulgen" if self.feulgen else f"{run.slide.dtype} fluorescence"
        if self.control and self.control.kind != self.kind:
            raise InputError(
                f"{run.slide.name} is {self.kind} and the control is {self.control.kind}, so their signals cannot "
                "be compared. Use a control that was stained and scanned with it."
            )

        self.areas = None
        if self.reference_source is not None:
            self.areas = _reference_areas(self.reference_source, self.reference_class, run)
            run.inputs += self.areas.sources
        elif run.regions and (rows := run.regions.table.in_classes([self.reference_class or REFERENCE.name])).any():
            self.areas, run.regions = run.regions[rows], replace(run.regions[~rows], whole_slide=bool(rows.all()))
        run.also_searched = self.areas
        return {
            "stain": "feulgen" if self.feulgen else "fluorescence",
            "reference": self.areas and self.areas.describe(),
            "control": self.control and asdict(self.control.reference),
            "lowest_peak_is_diploid": self.lowest_peak_is_diploid,
        }

    def task(self, run: Run) -> TileTask:
        return Photometer(run.find_cells, self.feulgen)

    def score(self, run: Run, scope: Scope, found: Objects) -> Result:
        nuclei = Nuclei.of(found, run.slide, self.areas, self.reference_class)
        self.gates = Gates.of(nuclei.columns)
        return self._scored(scope, nuclei, self.gates.reasons(nuclei.columns, nuclei.cut), fresh=True)

    def rescore(self, run: Run, scope: Scope, corrected: Objects) -> Result:
        """A person's classes stand: what they moved out of `Excluded` counts, and what they moved into it does not."""
        nuclei = Nuclei.of(corrected, run.slide, self.areas, self.reference_class)
        self.gates = Gates.of(nuclei.columns)
        if not (nuclei.columns[SIGNAL] > 0).any():
            raise InputError("The objects have no DNA measurements. Export ploidy's result with its measurements.")
        reasons = np.where(nuclei.columns[SIGNAL] > 0, nuclei.given_reasons, REASONS.index("By hand"))
        result = self._scored(scope, nuclei, reasons, fresh=False)
        if unmeasured := int(np.isnan(nuclei.columns[SIGNAL]).sum()):
            result["warnings"].append(f"{unmeasured} added objects have no DNA measurement, and were left out.")
        return result

    def page(self, run: Run, scope: Scope, result: Result) -> dict[str, Any]:
        return ploidy_page(run, result, self.sample, self.histogram, self.gates, self.nuclei.columns, self.areas)

    def _scored(self, scope: Scope, nuclei: Nuclei, reasons: np.ndarray, *, fresh: bool) -> Result:
        kept, signal = reasons == KEPT, nuclei.columns[SIGNAL]
        if not self.feulgen:  # an optical density is already relative to the local light
            signal = signal / illumination(nuclei.xy, signal, nuclei.columns[BACKGROUND], kept, nuclei.is_reference)
        members = [rows[~nuclei.is_reference[rows]] for rows in scope.points_by_group(nuclei.xy)]
        total = members[0]
        if fresh:
            least = self._least_signal(signal[total[kept[total]]], signal[kept & nuclei.is_reference])
            reasons[kept & ~nuclei.is_reference & (signal < least)] = REASONS.index("Debris")
            kept, self.gates = reasons == KEPT, replace(self.gates, least_signal=max(self.gates.least_signal, least))

        signals = [signal[rows[kept[rows]]] for rows in members]
        histograms = [Histogram.fitted(each) for each in signals]
        self.nuclei, self.sample, self.histogram = nuclei, signals[0], histograms[0]
        reference = self._reference(signal[kept & nuclei.is_reference], bool(nuclei.is_reference.any()))
        excluded = dict(zip(REASONS, np.bincount(reasons[total] + 1, minlength=len(REASONS) + 1)[1:], strict=True))
        self.doubt = _doubt(excluded, len(total))
        summary, rows = scope.tabulate(
            [scores(*each, reference, self.doubt) for each in zip(signals, histograms, strict=True)]
        )
        summary["ploidy"], summary["stemlines"] = summary["ploidy"] or "indeterminate", summary["stemlines"] or []
        summary |= {"reference": reference and asdict(reference), "excluded": excluded, "gates": asdict(self.gates)}
        rows = [row | {"stemlines": len(row["stemlines"] or ())} for row in rows]

        if reference and reference.signal:
            content = CONTENT_C, 2 * signal / reference.signal
        else:
            content = CONTENT_RATIO, signal / (self.histogram.cycles[0].signal if self.histogram.cycles else np.nan)
        objects = nuclei.labelled(reasons, self.histogram.phases(np.where(kept, signal, 1)), *content)
        return Result(summary | {"warnings": []}, objects, rows, _headline(summary))

    def _least_signal(self, sample: Floats, marked: Floats) -> float:
        diploid = self.control.reference.signal if self.control else Reference.of("", marked).signal
        floor = _LEAST_DNA_INDEX * (diploid or 0)
        cycles = Histogram.fitted(sample[sample > floor]).cycles
        return max(floor, _LEAST_CONTENT * cycles[0].signal) if cycles else floor

    def _reference(self, signal: Floats, any_marked: bool) -> Reference | None:
        if self.lowest_peak_is_diploid:
            return Reference.of("the lowest peak", self.sample, lowest=True)
        if self.control:
            return self.control.reference
        return Reference.of("marked cells", signal) if any_marked or self.areas or self.reference_class else None


def _reference_areas(source: ObjectSource, class_name: str | None, run: Run) -> Regions:
    """A file exported from QuPath often holds the tumour's annotations too, which must never be the reference."""
    areas = Regions.read(source, slide=run.slide, classes=[class_name] if class_name else [])
    if class_name:
        return areas
    if (marked := areas.table.in_classes([REFERENCE.name])).any():
        return areas[marked]
    if len(classes := {each or UNCLASSIFIED for each in areas.table.class_names()}) > 1:
        raise InputError(
            f"The reference annotations have several classes: {', '.join(sorted(classes))}. "
            "Name the diploid cells' with --reference-class."
        )
    return areas


def _doubt(excluded: dict[str, Any], nuclei: int) -> str | None:
    whole = nuclei - excluded["Cut"] - excluded["Debris"]
    if excluded["Doublet"] > _MOST_TOUCHING * whole:
        return "most nuclei touch others, as in a tissue section, and verdicts need whole, separate nuclei"
    if excluded["Saturated"] > _MOST_SATURATED * whole:
        return f"{excluded['Saturated'] / whole:.0%} of the nuclei are saturated, and may be those with the most DNA"
    return None


def _headline(summary: dict[str, Any]) -> str:
    detail = f"DNA index {summary['dna_index']:.2f}" if summary["ploidy"] != "indeterminate" else summary["reason"]
    return f"{summary['ploidy']} ({detail or 'the regions have different classes'}), {summary['nuclei']:,} nuclei"
