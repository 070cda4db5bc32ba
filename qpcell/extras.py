"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from qpcell.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(f'{purpose} needs the package "{error.name}". {how_to_install(extra)}') from error


def how_to_install(extra: str) -> str:
    return f'In the qpcell folder, run: pip install ".[{extra}]"'
