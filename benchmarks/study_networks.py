"""The Ki-67 study's networks beside the default model on EndoNuke, through `qpcell.detect`.

Train them as docs/own-models.md says, then run `python -m benchmarks.study_networks heatmap.onnx boxes.onnx`.
"""

import argparse
import time
from collections.abc import Iterator

from benchmarks.accuracy import score
from benchmarks.harness import print_table


def rows(models: list[str | None], split: str) -> Iterator[list[object]]:
    default_s = 0.0
    for model in models:
        began = time.process_time()
        counts = score("ihc/endonuke", split, model)
        seconds = time.process_time() - began
        default_s = default_s or seconds
        figures = (f"{figure:.3f}" for figure in (counts.f1, counts.precision, counts.recall))
        yield [model or "default", counts.truth, *figures, f"{seconds / default_s:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--split", choices=["val", "test"], default="test")
    asked = parser.parse_args()
    header = ["model", "nuclei", "F1 within 6 µm", "precision", "recall", "CPU time over the default's, with loading"]
    print_table(header, rows([None, *asked.models], asked.split))


if __name__ == "__main__":
    main()
