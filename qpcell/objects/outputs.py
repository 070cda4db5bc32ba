"""Which files a command may replace."""

import gzip
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

from qpcell.destination import check_destination, is_untouched
from qpcell.errors import OutputError

_HEAD_BYTES = 1 << 16
_PROVENANCE = re.compile(rb'\{"type":"FeatureCollection","qpcell":\{.*?"command":"([\w -]+)".*')


def check_output(
    path: Path, inputs: Iterable[Path], *, overwrite: bool, command: str | None = None, or_derived: bool = False
) -> None:
    """Fail before any work if the file cannot be written, or is anything but an unedited result of `command`.

    With `or_derived`, it may also be a file that `qpcell objects` made from another.
    """
    check_destination(path, inputs)
    if overwrite or not path.exists() or not path.stat().st_size:
        return
    remedy = "Move it, choose another output, or give --overwrite."
    if not is_untouched(path) or (is_edited(path) and not or_derived):
        raise OutputError(f"{path} exists, and qpcell did not write it, or it was edited or copied since. {remedy}")
    if command and (maker := command_behind(path)) not in (command, None):
        raise OutputError(f"{path} is a result of 'qpcell {maker}'. {remedy}")


def is_edited(path: Path) -> bool:
    """Has anything saved the file since its command did, `qpcell objects` included?"""
    return not is_untouched(path) or (is_geojson(path) and command_behind(path) is None)


def command_behind(path: Path) -> str | None:
    """Return the command that made a GeoJSON file, unless `qpcell objects` has changed its objects since."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            found = _PROVENANCE.match(file.readline(_HEAD_BYTES))
    except (OSError, EOFError, zlib.error):
        return None
    return found[1].decode() if found and b'"steps":[{"operation"' not in found[0] else None


def is_geojson(path: Path) -> bool:
    return path.name.lower().endswith((".geojson", ".geojson.gz"))
