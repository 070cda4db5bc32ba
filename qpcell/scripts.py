"""Put the bundled QuPath scripts where QuPath's Automate menu finds them."""

import hashlib
import re
import sys
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from urllib.parse import quote

from qpcell.destination import check_destination, written_whole
from qpcell.errors import OutputError

_OLDEST_QUPATH = (0, 5)
_IMPORT = re.compile(rb"^import .*\n", re.MULTILINE)
_DIVIDER = b"\n// The rest is the same in all of qpcell's scripts.\n\n"
_STAMP = b"// `qpcell groovy` updates this file only while it matches this checksum: "


def groovy(folder: str | Path | None = None, *, force: bool = False) -> list[Path]:
    """Copy the QuPath scripts into `folder`, by default into each QuPath's own, and return their paths.

    An earlier release's copy is updated. If the user has edited one, nothing is written unless `force` is set.
    """
    folders = _user_script_folders() if folder is None else [Path(folder)]
    scripts = joined_scripts(resources.files("qpcell_groovy"))
    texts = {place / name: text for place in folders for name, text in scripts.items()}
    for path in texts:
        check_destination(path)
        if not force and path.exists() and _is_edited(_unix_lines(path.read_bytes())):
            raise OutputError(f"{path} has been edited. Rename it to keep your changes, or replace it with --force.")
    for path, text in texts.items():
        with written_whole(path) as partial:
            partial.write_bytes(_stamped(text))
    return sorted(texts)


def joined_scripts(source: Traversable) -> dict[str, bytes]:
    """Give each script the whole library and the place of this Python, so that it runs from any folder."""

    def texts(folder: Traversable) -> dict[str, bytes]:
        files = sorted((each for each in folder.iterdir() if each.name.endswith(".groovy")), key=lambda each: each.name)
        return {each.name: _unix_lines(each.read_bytes()) for each in files}

    library = b"".join(texts(source / "library").values())
    imports = b"".join(sorted(set(_IMPORT.findall(library))))
    # Percent-encoded, a path survives Groovy's escapes and any encoding in which the script is read.
    classes = _IMPORT.sub(b"", library).replace(b"@PYTHON@", quote(sys.executable, safe="/: ").encode())
    return {name: text + _DIVIDER + imports + classes for name, text in texts(source).items()}


def _user_script_folders() -> list[Path]:
    """QuPath proposes ~/QuPath/v0.7 and so on as its user directory, but makes one only when it first needs it."""
    base = Path.home() / "QuPath"
    folders = [
        directory / "scripts"
        for directory in base.glob("v*/")
        if (version := re.fullmatch(r"v(\d+)\.(\d+)", directory.name))
        and (int(version[1]), int(version[2])) >= _OLDEST_QUPATH
    ]
    return folders or [base / "scripts"]


def _is_edited(installed: bytes) -> bool:
    return installed != _stamped(installed.rpartition(b"\n" + _STAMP)[0])


def _stamped(text: bytes) -> bytes:
    return text + b"\n" + _STAMP + hashlib.sha256(text).hexdigest()[:16].encode() + b"\n"


def _unix_lines(text: bytes) -> bytes:
    """Git and editors on Windows change line ends, which is no edit."""
    return text.replace(b"\r\n", b"\n")
