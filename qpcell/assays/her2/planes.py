"""Every plane of a z-stack as one image."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from qpcell.slides.slide import Slide


class Projection(Slide):
    """Each pixel comes from the plane where it is strongest, so a signal shows whichever plane it is sharp in."""

    def __init__(self, slide: Slide, planes: Sequence[Slide], strongest: np.ufunc) -> None:
        vars(self).update(vars(slide.borrow()))
        self._parts = slide, planes, strongest

    def read(self, *window: int, **options: Any) -> np.ndarray:
        _, planes, strongest = self._parts
        return reduce(strongest, (plane.read(*window, **options) for plane in planes))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._parts
