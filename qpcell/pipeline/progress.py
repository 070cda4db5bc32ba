"""How long-running work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the name of a stage and the share of it that is done, from 0 to 1."""


def no_progress(stage: str, share: float) -> None:
    """Report to nobody."""
