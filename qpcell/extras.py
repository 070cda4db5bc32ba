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
        raise MissingExtraError(
            f'{purpose} needs the package "{error.name}". In the qpcell folder, run: pip install ".[{extra}]"'
        ) from error
