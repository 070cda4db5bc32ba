"""Pixel sizes: their units, and which of them to believe."""

import math

from qpcell.errors import UsageError

PixelSize = tuple[float, float]
"""Width and height of a pixel, in µm."""

# Light microscopes, from expansion and super-resolution work to the overview of a whole slide.
SMALLEST_UM, LARGEST_UM = 0.02, 50.0
# A dots-per-inch field that gives more than this is a print setting: 2400 dpi is 10.6 µm.
LARGEST_FROM_RESOLUTION_UM = 10.0
LARGEST_ASPECT = 10.0

_UM_PER_UNIT = {
    spelling: um
    for um, spellings in {
        1e-6: "pm picometer",
        1e-4: "å angstrom",
        1e-3: "nm nanometer",
        1.0: r"um µm μm \u00b5m \u03bcm micron micrometer",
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


def is_believable(size_um: PixelSize, *, from_resolution: bool = False) -> bool:
    largest = LARGEST_FROM_RESOLUTION_UM if from_resolution else LARGEST_UM
    return all(SMALLEST_UM <= side <= largest for side in size_um) and max(size_um) <= LARGEST_ASPECT * min(size_um)


def given_pixel_size(size_um: float | PixelSize) -> PixelSize:
    """Check a pixel size that the user gave."""
    x_um, y_um = size_um if isinstance(size_um, tuple | list) else (size_um, size_um)
    if not is_believable((x_um, y_um)):
        raise UsageError(
            f"A pixel size of {size_um} µm is not believable. Give it in µm, from {SMALLEST_UM:g} to {LARGEST_UM:g}: "
            "a 20× scan has about 0.5, and a 40× scan about 0.25."
        )
    return float(x_um), float(y_um)
