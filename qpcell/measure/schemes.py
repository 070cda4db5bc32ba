"""Which measurements are taken, and what QuPath calls them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qpcell.measure.hulls import Floats
from qpcell.measure.intensity import Intensities, MeasuredImage
from qpcell.measure.shape import Shapes
from qpcell.objects.geometry import Geometries
from qpcell.objects.raster import border_runs, pixel_runs, split_runs

# Objects are taken a few at a time, so that their pixels stay in the processor's cache.
_OBJECTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Scheme:
    """A set of measurements. The mappings lead from QuPath's name to an attribute of `Shapes` or `Intensities`."""

    shapes: Mapping[str, str]
    statistics: Mapping[str, Mapping[str, str]]
    """For each compartment of a cell."""
    area_ratio: bool = True
    intensity_name: str = "{channel}: {statistic}"
    stain_suffix: str = ""
    detection_prefix: str = ""

    def shape_measurements(
        self, outlines: Geometries, nuclei: Geometries | None, pixel_size_xy_um: tuple[float, float] | None
    ) -> dict[str, Floats]:
        """Measure cells, or plain detections if `nuclei` is None. With no pixel size, the unit is the pixel."""
        unit, scale = ("µm", pixel_size_xy_um) if pixel_size_xy_um else ("px", (1.0, 1.0))
        whole = Shapes(outlines, scale)
        parts = (
            {self.detection_prefix: whole} if nuclei is None else {"Nucleus: ": Shapes(nuclei, scale), "Cell: ": whole}
        )
        columns = {
            prefix + name.format(unit=unit): getattr(shapes, attribute)
            for prefix, shapes in parts.items()
            for name, attribute in self.shapes.items()
        }
        if nuclei is not None and self.area_ratio:
            columns["Nucleus/Cell area ratio"] = parts["Nucleus: "].share_of(whole)
        return columns

    def intensity_measurements(
        self, outlines: Geometries, nuclei: Geometries | None, image: MeasuredImage, *, stains: bool
    ) -> dict[str, Floats]:
        """Measure cells, or plain detections if `nuclei` is None, given in the pixels of `image`."""
        pieces: dict[str, list[Floats]] = {}
        for first in range(0, max(len(outlines), 1), _OBJECTS_AT_ONCE):
            rows = slice(first, first + _OBJECTS_AT_ONCE)
            compartments = self._compartments(outlines[rows], None if nuclei is None else nuclei[rows], image)
            for compartment, by_channel in compartments.items():
                prefix = self.detection_prefix if nuclei is None else f"{compartment}: "
                for channel, pixels in by_channel.items():
                    label = channel + self.stain_suffix if stains else channel
                    for statistic, attribute in self.statistics[compartment].items():
                        name = prefix + self.intensity_name.format(channel=label, statistic=statistic)
                        pieces.setdefault(name, []).append(getattr(pixels, attribute))
        return {name: np.concatenate(parts) for name, parts in pieces.items()}

    def _compartments(
        self, outlines: Geometries, nuclei: Geometries | None, image: MeasuredImage
    ) -> dict[str, dict[str, Intensities]]:
        width, height = image.width, image.height
        if nuclei is None:
            return {"Nucleus": image.intensities(pixel_runs(outlines, width, height), len(outlines))}
        cytoplasm, protruding, enclosed = (
            image.intensities(runs, len(outlines)) for runs in split_runs(outlines, nuclei, width, height)
        )
        compartments = {
            "Nucleus": {name: enclosed[name] | protruding[name] for name in enclosed},
            "Cytoplasm": cytoplasm,
        }
        if "Membrane" in self.statistics:
            membrane = border_runs(pixel_runs(outlines, width, height), width, height)
            compartments["Membrane"] = image.intensities(membrane, len(outlines))
        return compartments | {"Cell": {name: enclosed[name] | cytoplasm[name] for name in enclosed}}


_SHAPES = {
    "Area {unit}^2": "area",
    "Length {unit}": "length",
    "Circularity": "circularity",
    "Max diameter {unit}": "max_diameter",
    "Min diameter {unit}": "min_diameter",
}
_STATISTICS = {"Mean": "mean", "Min": "min", "Max": "max", "Std.Dev.": "std_dev"}
_ALL_STATISTICS = _STATISTICS | {"Median": "median", "Variance": "variance"}
_BUILTIN_STATISTICS = {"mean": "mean", "std dev": "std_dev", "max": "max", "min": "min"}

SCHEMES = {
    "default": Scheme(_SHAPES, dict.fromkeys(["Nucleus", "Cytoplasm", "Cell"], _STATISTICS), area_ratio=False),
    "all": Scheme(
        _SHAPES | {"Solidity": "solidity"}, dict.fromkeys(["Nucleus", "Cytoplasm", "Membrane", "Cell"], _ALL_STATISTICS)
    ),
    "builtin": Scheme(
        {
            "Area": "area",
            "Perimeter": "length",
            "Circularity": "circularity",
            "Max caliper": "max_caliper",
            "Min caliper": "min_diameter",
            "Eccentricity": "eccentricity",
        },
        {
            "Nucleus": _BUILTIN_STATISTICS | {"sum": "sum", "range": "range"},
            "Cytoplasm": _BUILTIN_STATISTICS,
            "Cell": _BUILTIN_STATISTICS,
        },
        intensity_name="{channel} {statistic}",
        stain_suffix=" OD",
        detection_prefix="Nucleus: ",
    ),
}
