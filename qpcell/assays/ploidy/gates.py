"""Which nuclei are whole, single and in focus."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qpcell.assays.ploidy.photometry import CONTACT, ELONGATION, SATURATION, SHARPNESS, SIGNAL, Floats

REASONS = ("Cut", "Debris", "Doublet", "Saturated", "Blurred", "By hand")
"""In order of precedence."""
KEPT = -1

# Losing a few single nuclei costs little, while a doublet that passes is a false 4c nucleus.
_LEAST_ELONGATION_LIMIT, _ELONGATION_SPREADS = 1.3, 2.5
_MOST_CONTACT = 0.04
_MOST_SATURATION = 0.02
_LEAST_SHARPNESS = 0.6
_LEAST_SIGNAL = 0.15


@dataclass(frozen=True)
class Gates:
    """Shape, focus and size are judged against the slide's own typical nucleus."""

    least_signal: float
    most_elongation: float
    least_sharpness: float
    most_contact: float = _MOST_CONTACT
    most_saturation: float = _MOST_SATURATION

    @classmethod
    def of(cls, columns: dict[str, Floats]) -> "Gates":
        signal = np.nan_to_num(columns[SIGNAL]).clip(0)
        if not signal.any():
            return cls(np.inf, _LEAST_ELONGATION_LIMIT, 0)
        # Weighted by signal, so that plenty of debris does not become the typical nucleus.
        least_signal = _LEAST_SIGNAL * float(np.quantile(signal, 0.25, weights=signal, method="inverted_cdf"))
        elongation, sharpness = (columns[name][signal > least_signal] for name in (ELONGATION, SHARPNESS))
        low, middle = np.quantile(elongation, [0.16, 0.5])
        most_elongation = max(_LEAST_ELONGATION_LIMIT, float(middle + _ELONGATION_SPREADS * (middle - low)))
        return cls(least_signal, most_elongation, _LEAST_SHARPNESS * float(np.median(np.nan_to_num(sharpness))))

    def reasons(self, columns: dict[str, Floats], cut: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Return each nucleus's index into `REASONS`, or `KEPT`."""
        failed = [
            cut,
            ~(columns[SIGNAL] > self.least_signal),
            (columns[ELONGATION] > self.most_elongation) | (columns[CONTACT] > self.most_contact),
            columns[SATURATION] > self.most_saturation,
            columns[SHARPNESS] < self.least_sharpness,
        ]
        return np.select(failed, range(len(failed)), KEPT)
