"""The quality index on real tissue: its coefficients, how it ranks degraded copies, and what it rejects undegraded."""

import csv
import logging
import time
from collections.abc import Iterator

import cv2
import numpy as np

import qpcell
from benchmarks.harness import DATA, print_table
from qpcell.measure.quality import PIXEL_SIZE_UM, SQUARE_PX, Quality

BLURS_UM = (0, 0.25, 0.5, 1, 1.5, 2)
NOISES = (0, 3, 5, 10, 20, 40)
FITTED_ON = ("he/nuinsseg", "he/tnbc", "ihc/endonuke", "ihc/deepliif")
BRIGHTFIELD = (*FITTED_ON, "he/monuseg", "ihc/bcdata", "ihc/kinet")
FLUORESCENCE = ("fluo/pecot_polyps", "fluo/bsst265", "fluo/dsb2018")


def images(name: str, split: str, count: int) -> Iterator[tuple[np.ndarray, float | None]]:
    """Yield images from across a split, with their pixel size."""
    with (DATA / name / "split.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    for row in rows[:: -(-len(rows) // count)]:
        with qpcell.open_slide(next((DATA / name / "images").glob(f"{row['name']}.*"))) as slide:
            yield slide.read(0, 0, min(slide.width, 1024), min(slide.height, 1024)), float(row["mpp"] or 0) or None


def degraded(name: str, split: str, count: int) -> np.ndarray:
    """Return (image, copy, value): the edge width, noise, index and true error of each blurred, then noisy, copy."""
    random, found = np.random.default_rng(0), []
    for pixels, pixel_size_um in images(name, split, count):
        scale = pixel_size_um / PIXEL_SIZE_UM
        image = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        side = min(*image.shape[:2], 2 * SQUARE_PX) // SQUARE_PX * SQUARE_PX
        image = image[:side, :side]
        copies = [cv2.GaussianBlur(image, (0, 0), um / PIXEL_SIZE_UM) if um else image for um in BLURS_UM]
        copies += [np.rint(image + random.normal(0, sd, (side, side, 1))).clip(0, 255).astype("u1") for sd in NOISES]
        values = np.array([[each.edge_width_px, each.noise, each.index] for each in map(Quality.of, copies)])
        if (judged := np.isfinite(values).all(axis=(0, 1))).any():
            errors = [np.square(each - image.astype(np.float32)).mean() for each in copies]
            found.append(np.column_stack([values[:, :, judged].mean(axis=2), errors]))
    return np.array(found)


def coefficients() -> list[str]:
    """Fit each copy's difference from its own original, so that differences between tissues do not dilute the fit."""
    values = np.vstack([degraded(name, "train", 20) for name in FITTED_ON])
    change = (values - values[:, :1]).reshape(-1, 4)
    slopes = np.linalg.lstsq(change[:, :2], change[:, 3])[0]
    return [str(len(values)), *(f"{each:.3g}" for each in (-np.median(values[:, 0, :2] @ slopes), *slopes))]


def ranking(name: str) -> list[str]:
    index = degraded(name, "test", 20)[..., 2]
    blur, noise = index[:, : len(BLURS_UM)], index[:, len(BLURS_UM) :]
    series = blur, np.delete(blur, 1, axis=1), noise, np.delete(noise, [1, 2], axis=1)
    return [name, str(len(index)), *(f"{(np.diff(each) > 0).all(axis=1).sum()}" for each in series)]


def rejected(name: str) -> list[str]:
    results = [qpcell.qc(pixels, pixel_size_um=size, workers=1) for pixels, size in images(name, "test", 12)]
    return [name, str(len(results)), f"{np.mean([each['rejected_percent'] or 0 for each in results]):.1f} %"]


def main() -> None:
    logging.disable()
    cv2.setNumThreads(1)
    print_table(["Training images", "Intercept", "Per px of edge width", "Per unit of noise"], [coefficients()])
    orders = ["In order of blur", "Without 0.25 µm", "In order of noise", "Without 3 and 5"]
    print_table(["Test split", "Images", *orders], map(ranking, BRIGHTFIELD))
    print_table(["Test split, undegraded", "Images", "Tissue rejected"], map(rejected, BRIGHTFIELD + FLUORESCENCE))
    image = np.random.default_rng(0).integers(0, 256, (1024, 1024, 3), np.uint8)
    start = time.process_time()
    for _ in range(50):
        Quality.of(image)
    print(f"\nThe index takes {(time.process_time() - start) / 50 / 1.024**2 * 1000:.1f} ms of CPU per megapixel.")


if __name__ == "__main__":
    main()
