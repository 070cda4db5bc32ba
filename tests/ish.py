"""Simulated dual-probe ISH fields with known counts, in brightfield and fluorescence.

Nuclei touch, overlap and are cut by the knife and the frame. Signals touch, cluster, differ in size and strength, and
lie out of focus. There are lymphocytes, dust, blur, noise, uneven light, and stains that drift from case to case.
"""

from dataclasses import dataclass

import cv2
import numpy as np

GROUPS = {
    1: lambda random: (cep17 := random.uniform(1.8, 2.6), max(4.8, cep17 * random.uniform(2.4, 8))),
    2: lambda random: (cep17 := random.uniform(1.1, 1.3), min(3.6, cep17 * random.uniform(2.4, 3))),
    3: lambda random: (cep17 := random.uniform(4.4, 5.5), max(6.8, cep17 * random.uniform(1.3, 1.65))),
    4: lambda random: (random.uniform(3.2, 4), random.uniform(4.5, 5.4)),
    5: lambda random: (cep17 := random.uniform(1.8, 2.4), cep17 * random.uniform(0.9, 1.4)),
}
"""Draw the mean copies of CEP17 and HER2, a tenth or more away from the cut-offs."""

TUMOUR, NORMAL, LYMPHOCYTE, CAP = range(4)


@dataclass
class Case:
    pixels: np.ndarray
    pixel_size_um: float
    centres_px: np.ndarray
    kinds: np.ndarray
    counts: np.ndarray
    """HER2 and CEP17 in each nucleus."""

    @property
    def means(self):
        """HER2 and CEP17 per whole tumour nucleus."""
        return self.counts[self.kinds == TUMOUR].mean(axis=0)


def case(seed, *, side_um=130):
    """Return the case of a seed. Ten seeds in a row cover every group in both modalities."""
    random = np.random.default_rng([seed, 1])
    cep17, her2 = GROUPS[1 + seed % 5](random)
    size_um = random.choice([0.13, 0.16, 0.2, 0.25])
    return simulate(seed, her2, cep17, fish=seed % 10 >= 5, pixel_size_um=size_um, side_um=side_um)


def simulate(
    seed, her2, cep17, *, fish=False, pixel_size_um=0.2, side_um=110, normal=0.0, lymphocytes=0.1, blur_um=None
):
    random = np.random.default_rng(seed)
    side = round(side_um / pixel_size_um)
    layers = np.zeros((3, side, side), np.float32)
    widths_um = random.uniform(0.14, 0.2), random.uniform(0.17, 0.22 if fish else 0.28)
    centres, radii, kinds, counts = [], [], [], []
    for _ in range(round(side_um**2 / 22)):
        kind = random.choice(4, p=np.array([1 - normal, normal, lymphocytes, 0.08]) / (1.08 + lymphocytes))
        radius = random.uniform(*[(3.8, 5.6), (3.4, 4.6), (2.2, 2.8), (2, 3)][kind])
        centre = random.uniform(0, side_um, 2)
        nearest = random.choice([0.75, 1.0, 1.15], p=[0.02, 0.1, 0.88])
        # Small nuclei find room more easily, so hold each kind to its share.
        crowded = centres and (np.hypot(*(centres - centre).T) < nearest * (np.array(radii) + radius)).any()
        if crowded or (kind != TUMOUR and kinds.count(kind) > [1, normal, lymphocytes, 0.08][kind] * len(kinds)):
            continue
        means = np.array([(her2, cep17), (2, 2), (2, 2), (her2 / 3, cep17 / 3)][kind])
        spread = 0.25 * means if kind != NORMAL else 0.3
        copies = np.floor(means + random.normal(0, spread, 2) + random.random(2)).clip(kind != CAP).astype(int)
        axes = _nucleus(layers[0], centre, radius, kind, pixel_size_um, random)
        for probe in (0, 1):
            for place in _places(copies[probe], probe, axes, widths_um[probe], random):
                defocus = random.choice([1, 1.4], p=[0.88, 0.12])
                height = random.lognormal(0, 0.2) / defocus**2
                width = widths_um[probe] * random.lognormal(0, 0.1) * defocus
                _spot(layers[1 + probe], (centre + place) / pixel_size_um, width / pixel_size_um, height)
        centres.append(centre), radii.append(radius), kinds.append(kind), counts.append(copies)

    for place in random.uniform(0, side, (round(side_um**2 / 500), 2)):
        width, height = random.uniform(0.1, 0.5) / pixel_size_um, random.uniform(0.3, 1.2)
        for layer in layers[1 : 3 if fish else 2]:
            _spot(layer, place, width, height)
    blur_um = random.uniform(0.05, 0.14) if blur_um is None else blur_um
    pixels = _photograph(np.dstack(layers), fish, blur_um / pixel_size_um, random)
    return Case(pixels, float(pixel_size_um), np.array(centres) / pixel_size_um, np.array(kinds), np.array(counts))


def _nucleus(layer, centre, radius, kind, pixel_size_um, random):
    """Paint a lobed ellipse with chromatin, and return the matrix that maps the unit disc into it."""
    stretch, angle = np.sqrt(random.uniform(1, 1.1 if kind == LYMPHOCYTE else 1.5)), random.uniform(0, np.pi)
    axes = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * [stretch, 1 / stretch] * radius
    window, x, y = _grid(layer, centre / pixel_size_um, 1.4 * radius / pixel_size_um)
    u, v = (row[0] * x + row[1] * y for row in np.linalg.inv(axes) * pixel_size_um)
    reach = np.hypot(u, v) / (1 + 0.025 * np.cos(3 * np.arctan2(v, u) + random.uniform(0, 7)))
    chromatin = cv2.resize(random.normal(1, 0.12, (10, 10)), reach.shape[::-1], interpolation=cv2.INTER_CUBIC)
    strength = random.uniform(0.6, 1.1) * [1, 1, 1.5, 0.6][kind]
    layer[window] += strength * chromatin * ((1 - reach) * radius / 0.3 + 0.5).clip(0, 1)
    return axes


def _places(count, probe, axes, width_um, random):
    """Dots may touch, but two of one colour do not hide each other unless they are in a cluster."""

    def anywhere(reach):
        return axes @ (
            reach * np.sqrt(random.random()) * np.array([np.cos(turn := random.uniform(0, 7)), np.sin(turn)])
        )

    places = []
    if probe == 0 and count >= 9 and random.random() < 0.7:
        middle, members = anywhere(0.45), count - 2
        places = list(middle + random.normal(0, 0.17 * np.sqrt(members), (members, 2)).clip(-1.3, 1.3))
    while len(places) < count:
        for _ in range(20):
            place = anywhere(0.85)
            if places and random.random() < 0.12:
                turn = random.uniform(0, 7)
                place = places[-1] + 3.2 * width_um * np.array([np.cos(turn), np.sin(turn)])
            gaps = [np.hypot(*(place - other)) / width_um for other in places]
            if min(gaps, default=9) > 3.1 and np.hypot(*np.linalg.solve(axes, place)) < 0.9:
                break
        places.append(place)
    return places


def _spot(layer, centre_px, sigma_px, height):
    window, x, y = _grid(layer, centre_px, 4 * sigma_px + 1)
    layer[window] += height * np.exp(-(x * x + y * y) / (2 * sigma_px**2))


def _grid(layer, centre_px, reach_px):
    (left, top), (right, bottom) = (
        np.array([centre_px - reach_px, centre_px + reach_px + 1]).astype(int).clip(0, len(layer))
    )
    x, y = np.arange(left, right) + 0.5 - centre_px[0], np.arange(top, bottom)[:, None] + 0.5 - centre_px[1]
    return np.s_[top:bottom, left:right], x, y


def _photograph(amounts, fish, blur_px, random):
    shape = amounts.shape[:2]
    light = cv2.resize(random.uniform(0.8, 1, (3, 3, 1)) * random.uniform(0.95, 1, (3, 3, 3)), shape).astype(np.float32)
    haze = cv2.resize(random.random((24, 24), np.float32), shape, interpolation=cv2.INTER_CUBIC)[..., None]
    if fish:
        colours = np.array([[0.12, 0.08, 1], [1, 0.12, 0.03], [0.06, 1, 0.08]]) + random.uniform(0, 0.08, (3, 3))
        colours *= random.uniform([70, 90, 90], [130, 190, 190])[:, None]
        image = cv2.transform(amounts, colours.T) + 12 + 10 * haze
    else:
        colours = np.array([[0.78, 0.58, 0.2], [0.58, 0.58, 0.58], [0.14, 0.92, 0.36]]) + random.normal(0, 0.04, (3, 3))
        colours *= random.uniform([0.15, 0.9, 0.8], [0.45, 1.6, 1.3])[:, None]
        image = 250 * 10 ** -(cv2.transform(amounts, colours.T) + 0.02 * haze)
    image = cv2.GaussianBlur(image * light, (0, 0), blur_px)
    return (
        np.rint(image + random.uniform(1.5, 5) * random.standard_normal(image.shape, np.float32))
        .clip(0, 255)
        .astype("u1")
    )
