"""The parts of an assay's page, which `templates/assay.html` draws."""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import cv2
import imagecodecs
import numpy as np
import shapely
from numpy.typing import NDArray

from qpcell.objects.collection import Objects
from qpcell.objects.geometry import Geometries
from qpcell.objects.regions import Regions
from qpcell.objects.table import ObjectTable
from qpcell.report.overlay import Window, display_rgb
from qpcell.report.pictures import Outlines
from qpcell.report.tables import Table
from qpcell.slides.resampling import Resampled
from qpcell.slides.slide import Slide

Render = Callable[[np.ndarray], NDArray[np.uint8]]
"""Turns the pixels of all channels into RGB."""

_OVERVIEW_PX = 1200
_MOST_NAMES = 200
_HEAT_COLORS = cv2.applyColorMap(np.arange(256, dtype=np.uint8), cv2.COLORMAP_VIRIDIS).reshape(256, 3)[:, ::-1]


@dataclass(frozen=True)
class Heat:
    address: str
    size: tuple[float, float]
    label: str
    top: float
    gradient: str = ",".join(f"rgb{tuple(color)}" for color in _HEAT_COLORS[::51].tolist())

    @classmethod
    def of(cls, values: NDArray[np.float64], bin_px: float, label: str, top: float) -> Self:
        """Colour a grid from 0 to `top`; NaN stays clear."""
        rgba = np.dstack([_HEAT_COLORS[np.nan_to_num(255 * values / top).clip(0, 255).astype(int)], ~np.isnan(values)])
        rgba[..., 3] *= 255
        png = base64.b64encode(imagecodecs.png_encode(rgba)).decode()
        return cls(f"data:image/png;base64,{png}", (values.shape[1] * bin_px, values.shape[0] * bin_px), label, top)


@dataclass(frozen=True)
class View:
    """A window of the slide with layers that the reader can switch."""

    caption: str
    address: str
    window: Window
    width_um: float | None
    layers: Sequence[Outlines] = ()
    names: Sequence[tuple[float, float, str]] = ()
    heat: Heat | None = None

    @classmethod
    def of(
        cls, slide: Slide, window: Window, caption: str, table: ObjectTable | None, side_px: int, render: Render | None
    ) -> Self:
        """Outline the table's nuclei, or whatever else its objects are."""
        x, y, width, height = window
        step = max(1, max(width, height) / side_px)
        left, top, columns, rows = round(x / step), round(y / step), *(max(1, round(n / step)) for n in (width, height))
        pixels = Resampled(slide, step, step).read(left, top, columns, rows)
        rgb = np.ascontiguousarray(render(pixels) if render else display_rgb(slide, pixels))
        address = f"data:image/jpeg;base64,{base64.b64encode(imagecodecs.jpeg8_encode(rgb, level=85)).decode()}"
        window = left * step, top * step, columns * step, rows * step
        sizes = slide.pixel_size_xy_um
        return cls(caption, address, window, sizes and window[2] * sizes[0], _layers(table, window) if table else ())

    @property
    def scale_bar(self) -> tuple[float, str] | None:
        """Its share of the width, and its text."""
        if not self.width_um:
            return None
        power = 10 ** np.floor(np.log10(self.width_um / 4))
        length = float(max(power * factor for factor in (1, 2, 5) if power * factor <= self.width_um / 3.999))
        return length / self.width_um, f"{length:g} µm" if length < 1000 else f"{length / 1000:g} mm"


@dataclass
class Shortlist:
    """The objects with the lowest ranks so far, whatever their order or batches."""

    count: int
    table: ObjectTable = field(default_factory=lambda: ObjectTable.concat([]))
    ranks: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))

    def add(self, table: ObjectTable, ranks: NDArray[np.floating]) -> None:
        """A rank of NaN is never listed."""
        rows = np.flatnonzero(ranks <= (self.ranks[-1] if len(self.ranks) == self.count else np.inf))
        rows = rows[np.argsort(ranks[rows], kind="stable")[: self.count]]
        if len(rows):
            table, joined = ObjectTable.concat([self.table, table[rows]]), np.concatenate([self.ranks, ranks[rows]])
            order = np.lexsort((*table.geometry.centroids().T, joined))[: self.count]
            self.table, self.ranks = table[order], joined[order].astype(np.float64)


def overview(
    slide: Slide,
    regions: Regions | None,
    annotations: ObjectTable,
    shown: Sequence[View] = (),
    heat: Heat | None = None,
    render: Render | None = None,
) -> View:
    """Show the slide with its regions, the assay's annotations, and the numbered places of the `shown` fields."""
    view = View.of(slide, (0, 0, slide.width, slide.height), "", None, _OVERVIEW_PX, render)
    tolerance = max(slide.width, slide.height) / (4 * _OVERVIEW_PX)

    def layer(label: str, color: str, shapes: Any) -> Outlines:
        return _outlines(label, color, Geometries.from_shapely(shapely.simplify(shapes, tolerance)), view.window)

    boxes = [shapely.box(x, y, x + width, y + height) for x, y, width, height in (each.window for each in shown)]
    layers, places = [], [(box, str(number)) for number, box in enumerate(boxes, 1)]
    if regions:
        layers += [layer("Regions", "#00b050", regions.shapes), layer("Excluded", "#777", regions.excluded)]
        places += zip(regions.shapes, regions.names, strict=True) if len(regions.names) <= _MOST_NAMES else []
    layers += [layer("Fields", "#ff00c8", np.array(boxes, object))]
    for code, each in enumerate(annotations.classes):
        layers.append(
            layer(each.name, _css(each.color), annotations.geometry[annotations.class_codes == code].to_shapely())
        )
    inner = ((shape.point_on_surface(), name) for shape, name in places if shape.area)
    names = [(point.x, point.y, name) for point, name in inner]
    return replace(view, layers=[each for each in layers if each.lines], names=names, heat=heat)


def fields(slide: Slide, objects: Objects, windows: Mapping[str, Window], render: Render | None = None) -> list[View]:
    """Show each captioned window with its objects, in one pass over them."""
    found: dict[str, list[ObjectTable]] = {caption: [] for caption in windows}
    for table in objects.batches() if windows else ():
        bounds = table.geometry.bounds()
        for caption, (x, y, width, height) in windows.items():
            seen = np.flatnonzero(((bounds[:, 2:] > (x, y)) & (bounds[:, :2] < (x + width, y + height))).all(axis=1))
            if len(seen):
                found[caption].append(replace(table, measurements={})[seen])
    return [
        View.of(slide, window, f"{number}. {caption}", ObjectTable.concat(found[caption]), 1024, render)
        for number, (caption, window) in enumerate(windows.items(), 1)
    ]


def gallery(
    slide: Slide, table: ObjectTable, captions: Sequence[str], side_px: float, render: Render | None = None
) -> list[View]:
    """Show each object in a square of `side_px` full-resolution pixels."""
    return [
        View.of(slide, window_around(slide, xy, side_px), caption, table[row : row + 1], 192, render)
        for row, (xy, caption) in enumerate(zip(_shown(table).centroids(), captions, strict=True))
    ]


def window_around(slide: Slide, xy: Any, side_px: float) -> Window:
    """Return a square about a point, moved and cut to lie on the slide."""
    size = np.minimum(round(side_px), [slide.width, slide.height])
    x, y = np.rint(xy - size / 2).clip(0, [slide.width, slide.height] - size).tolist()
    return x, y, int(size[0]), int(size[1])


def what_was_run(provenance: Mapping[str, Any]) -> Table:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(map(text, value))
        return f"{value:.5g}" if isinstance(value, float) else str(value)

    def rows(values: Mapping[str, Any], prefix: str) -> Iterator[list[str]]:
        for key, value in values.items():
            name = prefix + key.replace("_", " ")
            if isinstance(value, dict):
                yield from rows(value, "" if name == "settings" else f"{name}: ")
            elif value not in (None, []):
                yield [name, text(value)]

    return Table("", [], list(rows(provenance, "")))


def _shown(table: ObjectTable) -> Geometries:
    if table.nucleus is None:
        return table.geometry
    lacking = np.flatnonzero(table.nucleus.is_empty)
    return table.nucleus.with_rows(lacking, table.geometry[lacking]) if len(lacking) else table.nucleus


def _layers(table: ObjectTable, window: Window) -> list[Outlines]:
    shapes, looks = _shown(table), [*((each.name, each.color) for each in table.classes), ("Unclassified", (0, 200, 0))]
    return [
        _outlines(looks[code][0], _css(looks[code][1]), shapes[table.class_codes == code], window)
        for code in np.unique(table.class_codes)
    ]


def _outlines(label: str, color: str, shapes: Geometries, window: Window) -> Outlines:
    vertices = [f"{x:.1f} {y:.1f}" for x, y in (shapes.xy - window[:2]).tolist()]
    rings = [vertices[start:stop] for start, stop in pairwise(shapes.ring_offsets)]
    lines = "".join(f"M{' '.join(ring)}" for ring in rings if len(ring) > 1)
    return Outlines(label, color, lines, "".join(f"M{ring[0]}h0" for ring in rings if len(ring) == 1))


def _css(color: Sequence[int]) -> str:
    return f"rgb{tuple(color[:3])}"
