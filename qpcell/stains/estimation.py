"""The light and the two stains of an H-DAB slide, from its own pixels.

Methods that take the extreme colours of an image invent a second stain where there is only one. Here each stain is
sought only among the colours that it can have, and keeps its standard vector if the slide does not show it.
"""

import numpy as np
from numpy.typing import NDArray

from qpcell.stains.deconvolution import DAB, HEMATOXYLIN, Rgb, Stains, optical_density

# Haematoxylin absorbs about 0.4 times as much blue as green, and DAB 1.4 times. A slide's bluest nuclei are
# believed between the middle two ratios. Above, they all hold some DAB; below, their surroundings do.
_BLUE_TO_GREEN = (0.2, 0.3, 0.56, 0.66)
# A violet haematoxylin absorbs more blue too, but unlike a mixture with DAB it leaves the plane of the two stains.
_VIOLET = np.cross(DAB, HEMATOXYLIN) * 3.3
_GREYNESS_NOISE = 0.04
_LEAST_DAB_BLUE_TO_RED = 1.8
# Paler pixels have no reliable colour, and darker ones scatter the light.
_USABLE_DENSITY = (0.25, 1.5)
_LEAST_PIXELS = 100
_MOST_TINT = 0.85


def estimate_hdab(rgb: NDArray[np.uint8]) -> Stains:
    """Take (pixel, 3), sampled from tissue and smoothed enough to average out noise."""
    brightness = rgb.sum(axis=1)
    light, pale = (
        np.median(rgb[brightness >= least], axis=0).clip(1) for least in np.quantile(brightness, [0.97, 0.7])
    )
    # Against the pale tissue, so that a brown wash over everything is not taken for part of the haematoxylin.
    density = optical_density(rgb[:, None], _rounded(pale))[:, 0]
    length = np.linalg.norm(density, axis=1)
    usable = (length > _USABLE_DENSITY[0]) & (length < _USABLE_DENSITY[1])
    colours = density[usable] / length[usable, None]
    red, green, blue = colours.T

    hematoxylin, dab = np.array(HEMATOXYLIN), np.array(DAB)
    if (is_blue := (blue < 0.75 * green) & (red > 0.7 * green)).sum() >= _LEAST_PIXELS:
        half, tenth = (_purest(colours[is_blue], blue[is_blue], share) for share in (0.5, 0.1))
        # Where most nuclei hold a little DAB, the few that hold none show the haematoxylin. Noise alone also makes
        # the bluest pixels bluer, so they are followed only until the colour is near the standard vector.
        gap = max(_greyness(half) - _greyness(tenth), 1e-6)
        excess = _greyness(half) - _greyness(hematoxylin) - _GREYNESS_NOISE
        found = half + np.clip(excess / gap, 0, 1) * (tenth - half)
        hematoxylin += np.interp(_greyness(found), _BLUE_TO_GREEN, [0, 1, 1, 0]) * (found - hematoxylin)
    if (is_brown := (blue > _LEAST_DAB_BLUE_TO_RED * red) & (blue > green) & (green > red)).sum() >= _LEAST_PIXELS:
        dab = _purest(colours[is_brown], red[is_brown], 0.5)
    # A frame may hold no glass, and then its lightest pixels are stained.
    white = _rounded(light.clip(_MOST_TINT * light.max()))
    return Stains(("Hematoxylin", "DAB"), (_rounded(hematoxylin), _rounded(dab)), white)


def _purest(colours: NDArray[np.floating], impurity: NDArray[np.floating], share: float) -> NDArray[np.float64]:
    return colours[impurity <= np.quantile(impurity, share)].mean(axis=0, dtype=np.float64)


def _greyness(colour: NDArray[np.float64]) -> float:
    return float(colour[2] / colour[1] - max(0, colour @ _VIOLET))


def _rounded(values: NDArray[np.floating]) -> Rgb:
    red, green, blue = values.round(3).tolist()
    return red, green, blue
