"""From a fitted histogram and a reference to DNA indices and a ploidy, by the ESACP consensus."""

from dataclasses import dataclass
from typing import Any, Self

from qpcell.assays.ploidy.cycles import Histogram
from qpcell.assays.ploidy.photometry import Floats

LEAST_NUCLEI, LEAST_REFERENCE_NUCLEI, MOST_REFERENCE_CV = 300, 30, 0.05
_DIPLOID, _TETRAPLOID = (0.9, 1.1), (1.8, 2.2)


@dataclass(frozen=True)
class Reference:
    """The diploid G0/G1 peak. `signal` is None if its nuclei form no peak."""

    source: str
    nuclei: int
    signal: float | None
    cv: float | None

    @classmethod
    def of(cls, source: str, signal: Floats, *, lowest: bool = False) -> Self:
        histogram = Histogram.fitted(signal)
        if not histogram.cycles:
            return cls(source, len(signal), None, None)
        cycle = histogram.cycles[0] if lowest else histogram.main
        return cls(source, round(cycle.shares[0] * len(signal)) if lowest else len(signal), cycle.signal, cycle.cv)

    @property
    def fault(self) -> str | None:
        if self.nuclei < LEAST_REFERENCE_NUCLEI:
            return f"only {self.nuclei} reference nuclei, and {LEAST_REFERENCE_NUCLEI} are needed"
        if self.cv is None:
            return "the reference nuclei form no peak"
        if self.cv > MOST_REFERENCE_CV:
            return f"the reference peak has a CV of {self.cv:.1%}, and at most {MOST_REFERENCE_CV:.0%} is allowed"
        return None


def scores(signal: Floats, histogram: Histogram, reference: Reference | None, doubt: str | None) -> dict[str, Any]:
    """Return one group's part of NAME.json. `doubt` is a reason, from outside the histogram, to give no verdict."""
    diploid = reference and reference.signal
    modelled = sum(sum(cycle.shares) for cycle in histogram.cycles)
    stemlines: list[dict[str, Any]] = [
        {
            "dna_index": diploid and cycle.signal / diploid,
            "peak_ratio": cycle.signal / histogram.cycles[0].signal,
            "cv": cycle.cv,
            "fraction": sum(cycle.shares) / modelled,
            **{key: share / sum(cycle.shares) for key, share in zip(("g0_g1", "s", "g2_m"), cycle.shares, strict=True)},
            "g2_ratio": cycle.g2_ratio,
        }
        for cycle in histogram.cycles
    ]
    if len(signal) < LEAST_NUCLEI:
        doubt = doubt or f"only {len(signal)} nuclei, and {LEAST_NUCLEI} are needed"
    if reference is None:
        doubt = doubt or "no reference cells, and a pure aneuploid tumour also has one peak"
    doubt = doubt or (reference and reference.fault) or (None if stemlines else "the histogram has no peak")

    def outside(index: float, *ranges: tuple[float, float]) -> bool:
        return not any(low <= index <= high for low, high in ranges)

    # The stemline that decides the verdict is the one that the slide's figures describe.
    aneuploid = [each for each in stemlines if diploid and outside(each["dna_index"], _DIPLOID, _TETRAPLOID)]
    abnormal = aneuploid or [each for each in stemlines if diploid and outside(each["dna_index"], _DIPLOID)]
    leading = max(abnormal or stemlines, key=lambda each: each["fraction"], default={})
    ploidy = "aneuploid" if aneuploid else "tetraploid" if abnormal else "diploid"
    return {
        "nuclei": len(signal),
        "ploidy": "indeterminate" if doubt else ploidy,
        "reason": doubt,
        **{key: leading.get(key) for key in ("dna_index", "cv", "g0_g1", "s", "g2_m")},
        "exceeding_5c": diploid and int((signal > 2.5 * diploid).sum()),
        "exceeding_9c": diploid and int((signal > 4.5 * diploid).sum()),
        "stemlines": stemlines,
    }
