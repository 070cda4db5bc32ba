"""Pixel sizes: their units, and which of them to believe."""

import math

import numpy as np

from qpcell.errors import UsageError

PixelSize = tuple[float, float]
"""Width and height of a pixel, in µm."""

# Light microscopes, from expansion and super-resolution work to the overview of a whole slide.
BELIEVABLE_UM = (0.02, 50.0)
# Most programs fill a dots-per-inch field with a screen or print setting: 2400 dpi is 10.6 µm.
_BELIEVABLE_AS_RESOLUTION_UM = (0.02, 10.0)
# A tiny size is a slip of the unit, unless the file gives it in nanometres, as electron microscopes do.
_BELIEVABLE_IN_NM_UM = (0.001, 50.0)
_LARGEST_ASPECT = 10.0

_UM_PER_UNIT = {
    spelling: um
    for um, spellings in {
        1e-6: "pm picometer",
        1e-4: "å angstrom",
        1e-3: "nm nanometer",
        1.0: r"um µm μm \u00b5m \u03bcm micron micrometer",  # ImageJ writes µ as the six characters of its escape
        1e3: "mm millimeter",
        1e4: "cm centimeter",
        25400.0: "in inch inche",
        1e6: "m meter",
    }.items()
    for spelling in spellings.split()
}


def to_um(length: float | str | None, unit: str | None) -> float | None:
    """A length in µm, or None if it is missing, not positive, or in no unit of length (such as "pixel")."""
    um_per_unit = _UM_PER_UNIT.get(str(unit).strip().lower().replace("metre", "meter").removesuffix("s"))
    try:
        um = float(str(length).replace(",", ".")) * (um_per_unit or 0)
    except ValueError:
        return None
    return float(f"{um:.12g}") if 0 < um < math.inf else None


def pixel_size(x_um: float | None, y_um: float | None) -> PixelSize | None:
    """Pixels are square when a file gives only their width."""
    return (x_um, y_um or x_um) if x_um else None


def believable_range(unit: str | None) -> tuple[float, float]:
    """The sizes, in µm, to believe from a file that gives them in this unit."""
    um_per_unit = to_um(1, unit) or 1
    if um_per_unit < 1:
        return _BELIEVABLE_IN_NM_UM
    return _BELIEVABLE_AS_RESOLUTION_UM if um_per_unit in (1e4, 25400) else BELIEVABLE_UM


def is_believable(size_um: PixelSize, range_um: tuple[float, float] = BELIEVABLE_UM) -> bool:
    in_range = all(range_um[0] <= side <= range_um[1] for side in size_um)
    return in_range and max(size_um) <= _LARGEST_ASPECT * min(size_um)


def given_pixel_size(size_um: float | PixelSize) -> PixelSize:
    """Check a pixel size that the user gave."""
    x_um, y_um = np.broadcast_to(size_um, 2).tolist()
    if not is_believable((x_um, y_um)):
        raise UsageError(
            f"A pixel size of {size_um} µm is not believable. Give it in µm, from {BELIEVABLE_UM[0]:g} to "
            f"{BELIEVABLE_UM[1]:g}: a 20× scan has about 0.5, and a 40× scan about 0.25."
        )
    return float(x_um), float(y_um)
