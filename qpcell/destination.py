"""Output files that appear whole or not at all."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from qpcell.errors import OutputError, QpcellError


def check_destination(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Fail before any work if `path` cannot be written, or is or lies in one of `inputs`. Creates its folder."""
    target = path.resolve()
    for source in inputs:
        if source.exists() and any(place.exists() and place.samefile(source) for place in (target, *target.parents)):
            raise OutputError(f"{path} would overwrite the input {source}. Choose another output.")
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Choose another output.")
    if path.exists() and not os.access(path, os.W_OK):
        raise OutputError(f"{path} is read-only. Choose another output.")


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a path beside `path` to write a file or folder to; it takes the final name only if the block succeeds."""
    partial = path.with_name(f".qpcell-{secrets.token_hex(4)}.partial")
    try:
        with _explained(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            partial.replace(path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        elif partial.exists():
            partial.unlink()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except QpcellError:
        raise
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. Choose a writable place with enough free space."
        ) from error
