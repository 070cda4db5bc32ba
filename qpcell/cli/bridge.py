"""What the QuPath scripts ask of qpcell. A request is one JSON object on standard input.

It does not travel as arguments, because Java on Windows garbles those that hold quotes.
"""

import csv
import inspect
import json
import math
import shlex
import sys
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

import qpcell
from qpcell.cli import app
from qpcell.destination import written_whole
from qpcell.errors import QpcellError

_STAINS = {"BRIGHTFIELD_H_E": "he", "BRIGHTFIELD_H_DAB": "hdab", "FLUORESCENCE": "fluorescence"}
_SHAPE = ("width", "height", "channels", "z_count", "t_count")
_MOST_SERIES = 50
"""To search more would take longer than QuPath takes to export one."""


def analyses() -> list[dict[str, Any]]:
    """Return each command that finds objects on slides, also with each of its markers."""
    found = []
    for name in ("detect", *app.ASSAYS):
        command = app.command(name)
        options = inspect.signature(command.callback).parameters
        markers = _choices(options["marker"].annotation) if "marker" in options else ()
        choices = [name, *(f"{name} --marker {marker}" for marker in markers)]
        summary = command.help.partition("\n")[0]
        found.append({"name": name, "summary": summary, "choices": choices, "rescores": "objects" in options})
    return found


def locate(path: str, series: int | None, pixel_size_xy_um: list[float] | None, **shown: int) -> list[str] | None:
    """Return the arguments with which qpcell reads the image that QuPath shows, or None if that is in any doubt.

    Only OME's formats number their series as QuPath does. In the others, just one may have the image's shape.
    """
    try:
        first = qpcell.info(path)
        count = first["series_count"]
        numbers = [series] if series is not None and first["format"].startswith("OME") else range(count)
        searched = numbers if len(numbers) <= _MOST_SERIES else ()
        candidates = [first] if count == 1 else (qpcell.info(path, series=index) for index in searched)
        alike = [facts for facts in candidates if all(facts[key] == shown[key] for key in _SHAPE)]
    except QpcellError:
        return None
    if len(alike) != 1:
        return None
    number, names = alike[0]["series"], first["series_names"]
    if str(number) in names and names.index(str(number)) != number:  # --series would take it for that name
        return None
    arguments = [path, f"--series={number}"]
    if pixel_size_xy_um is None or _same(pixel_size_xy_um, alike[0]["pixel_size_xy_um"] or (0, 0)):
        return arguments
    width_um, height_um = pixel_size_xy_um
    return [*arguments, f"--pixel-size={width_um}"] if _same([width_um], [height_um]) else None


def run(analysis: str, arguments: list[str], image_type: str, stains: str | None, options: str) -> None:
    """Run a command as the terminal would. What the user typed comes last, and so overrules the rest."""
    try:
        name, *typed = _words(f"{analysis} {options}")
    except ValueError:
        sys.exit("Error: A quotation mark in the options is not closed. Add the other one.")
    stain = _STAINS.get(image_type)
    offered = {option for each in app.command(name).params for option in each.opts} if name in app.COMMANDS else ()
    known = {"--stain": stain, "--stain-vectors": None if _are_default(stains) else stains}
    sys.argv[1:] = [name, *arguments, *(f"{k}={v}" for k, v in known.items() if v and k in offered), *typed]
    app.main()


def combine(folder: str, failures: dict[str, str]) -> None:
    """Put the rows of every image's summary.csv into one, beside the images' folders, with one for each failure."""
    from qpcell.objects.formats.csv_table import guarded

    rows = []
    for path in sorted(Path(folder).glob("*/summary.csv")):
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows += [{"image": guarded(path.parent.name)} | row for row in csv.DictReader(file)]
    if rows:
        rows += [{"image": guarded(name), "status": "failed", "error": guarded(why)} for name, why in failures.items()]
        with (
            written_whole(Path(folder, "summary.csv")) as partial,
            partial.open("w", encoding="utf-8-sig", newline="") as file,
        ):
            writer = csv.DictWriter(file, list(dict.fromkeys(column for row in rows for column in row)))
            writer.writeheader()
            writer.writerows(rows)


def _choices(annotation: Any) -> list[str]:
    parts = get_args(annotation)
    return list(parts) if get_origin(annotation) is Literal else [each for part in parts for each in _choices(part)]


def _words(text: str) -> list[str]:
    """Only double quotes are special, so that C:\\Users\\O'Neill stays as it is."""
    words = shlex.shlex(text.translate(str.maketrans("“”", '""')), posix=True)
    words.whitespace_split, words.quotes, words.escape, words.commenters = True, '"', "", ""
    return list(words)


def _same(first: Any, second: Any) -> bool:
    return all(math.isclose(a, b, rel_tol=1e-3) for a, b in zip(first, second, strict=True))


def _are_default(stains: str | None) -> bool:
    """QuPath's defaults say nothing about this slide, and would stop an assay from finding its own."""
    if not stains:
        return True
    import numpy as np

    from qpcell.stains.deconvolution import DEFAULT_STAINS, Stains

    def numbers(each: Stains) -> np.ndarray:
        return np.append(each.vectors / np.linalg.norm(each.vectors, axis=1, keepdims=True), each.background)

    try:
        own = Stains.from_qupath(stains)
    except QpcellError:
        return False  # the command will say why
    return len(own.names) == 2 and any(
        np.allclose(numbers(own), numbers(each), atol=1e-3) for each in DEFAULT_STAINS.values()
    )


if __name__ == "__main__":
    _request = json.loads(sys.stdin.buffer.read())
    _tasks: dict[str, Any] = {each.__name__: each for each in (analyses, locate, run, combine)}
    typer.echo(json.dumps(_tasks[_request.pop("task")](**_request)))
