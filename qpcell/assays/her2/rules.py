"""The ASCO/CAP rules for dual-probe ISH in invasive breast carcinoma, as functions of the counts."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from qpcell.errors import UsageError

Counts = NDArray[np.float64]
Guideline = Literal[2013, 2018, 2023]

FEWEST_NUCLEI, FEWEST_IF_BORDERLINE = 20, 40
BORDERLINE_RATIOS = (1.8, 2.2)
_STUDENT = (1.5895, 2.5558, 2.8225, 2.3723, 1.96)
"""Student's 97.5th percentile as a series in 1 / degrees of freedom; scipy is slow to load."""


def group_of(ratio: float, her2_per_cell: float) -> int:
    if ratio >= 2:
        return 1 if her2_per_cell >= 4 else 2
    return 3 if her2_per_cell >= 6 else 4 if her2_per_cell >= 4 else 5


@dataclass(frozen=True)
class Rules:
    """The guideline, and what it asks for beside the count."""

    guideline: int
    ihc: int | None
    recount: int | None
    """The group that a second, blinded observer found."""

    @classmethod
    def of(cls, guideline: int | str, ihc: int | str | None, recount: int | str | None) -> Self:
        def among(value: Any, choices: tuple[str, ...], what: str) -> Any:
            text = str("" if value is None else value).replace(" ", "").removesuffix(".0")
            if text and text not in choices:
                raise UsageError(f'"{value}" is no {what}. Choose from: {", ".join(choices)}.')
            return int(text.rstrip("+")) if text else None

        return cls(
            among(guideline, ("2013", "2018", "2023"), "guideline") or 2023,
            among(ihc, ("0", "0+", "1", "1+", "2", "2+", "3", "3+"), "IHC score"),
            among(recount, tuple("12345"), "ASCO/CAP group"),
        )

    def status(self, group: int) -> tuple[str, str | None]:
        """Return the status, and why if the group alone does not say."""
        if group in (1, 5) or self.guideline == 2013:
            return {4: "equivocal", 5: "negative"}.get(group, "positive"), None
        if self.ihc is None:
            return "needs IHC", f"Group {group} is decided by this sample's HER2 IHC score. Give --ihc."
        if self.ihc != 2:
            return (
                "positive" if self.ihc == 3 else "negative",
                f"Group {group} with IHC {self.ihc}{'+' * bool(self.ihc)}.",
            )
        if self.recount is None:
            return (
                "needs recount",
                "At IHC 2+, a second, blinded observer counts 20 cells. Give their group as --recount.",
            )
        if self.recount != group:
            return (
                "indeterminate",
                f"The recount gave group {self.recount}, not {group}, so the case needs adjudication.",
            )
        return "positive" if group == 3 else "negative", f"Group {group} with IHC 2+, and the recount agrees."


def means(her2: Counts, cep17: Counts) -> dict[str, Any]:
    """Return the ratio and mean copies with 95 % intervals for the choice of nuclei, and the group."""
    count = len(her2)
    values = [her2.sum() / cep17.sum(), her2.mean(), cep17.mean()] if count else [math.nan] * 3
    errors = [math.nan] * 3
    if count > 1:
        student = np.polyval(_STUDENT, 1 / (count - 1))
        # The ratio's error is that of its linear part, which allows for the two counts rising together.
        spreads = ((her2 - values[0] * cep17) / values[2], her2, cep17)
        errors = [student * each.std(ddof=1) / math.sqrt(count) for each in spreads]
    scores: dict[str, Any] = {"nuclei": count}
    for name, value, error in zip(("ratio", "her2_per_cell", "cep17_per_cell"), values, errors, strict=True):
        scores |= {name: value, f"{name}_low": np.maximum(value - error, 0), f"{name}_high": value + error}
    return scores | {"group": group_of(*values[:2]) if count else None}


def is_borderline(scores: dict[str, Any]) -> bool:
    """Is the ratio near 2, or do the intervals reach into another group?"""
    groups = {group_of(scores[f"ratio_{end}"], scores[f"her2_per_cell_{end}"]) for end in ("low", "high")}
    return BORDERLINE_RATIOS[0] <= scores["ratio"] <= BORDERLINE_RATIOS[1] or len(groups) > 1


def amplified_subpopulation(her2: Counts, cep17: Counts) -> NDArray[np.bool_]:
    """Return the nuclei that stand out from the rest as amplified, or none if they are no more than a tenth.

    Chance and dividing cells give any tumour a few nuclei with five signals, so so modest a rise must be commoner.
    """
    usual = np.quantile(her2, 1 / 3, method="lower") if len(her2) else 0
    raised = (her2 >= max(5, 2 * usual + 1)) & (her2 >= 2 * cep17)
    stands_out = raised.sum() >= 3 and raised.mean() > (0.1 if her2[raised].mean() >= 6 else 0.2)
    return raised & stands_out
