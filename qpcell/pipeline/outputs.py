"""Where each slide's results go."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from qpcell.destination import check_destination
from qpcell.errors import InputError, OutputError, UsageError
from qpcell.objects.formats.registry import WRITERS, format_of, suffix_of
from qpcell.objects.reading import read_objects
from qpcell.slides.locations import Location, file_name, slide_name


def output_paths(slides: Sequence[Location], out: Path, formats: Sequence[str]) -> list[list[Path]]:
    """Return each slide's files. `out` is a file if its suffix names a format, else a folder."""
    suffixes = [suffix_of(each) for each in dict.fromkeys(formats)]
    known = [suffix for _, each in WRITERS.values() for suffix in each if out.name.lower().endswith(suffix)]
    if known and not out.is_dir():
        if len(slides) > 1:
            raise UsageError(f"{len(slides)} slides cannot share the file {out}. Give -o a folder.")
        others = (suffix for suffix in suffixes if suffix != suffix_of(format_of(out)))
        return [[out, *(out.with_name(out.name[: -len(known[0])] + suffix) for suffix in others)]]

    seen: dict[str, Location] = {}
    for slide in slides:
        if (other := seen.setdefault(slide_name(slide).casefold(), slide)) is not slide:
            raise UsageError(
                f"{file_name(other)} and {file_name(slide)} would share one output name. Use separate folders."
            )
    return [[out / f"{slide_name(slide)}{suffix}" for suffix in suffixes or [".geojson"]] for slide in slides]


def check_output(path: Path, inputs: Iterable[Path], *, overwrite: bool) -> None:
    """Fail before any work if the file cannot be written, or would replace someone's annotations."""
    is_geojson = path.name.lower().endswith((".geojson", ".geojson.gz"))
    check_destination(path, inputs)
    if is_geojson and not overwrite and path.exists() and path.stat().st_size and not _is_ours(path):
        raise OutputError(f"{path} exists, and qpcell did not write it. Choose another output, or give --overwrite.")


def _is_ours(path: Path) -> bool:
    try:
        return "command" in read_objects(path).provenance
    except InputError:
        return False
