"""Limits that every reader of object files keeps, so that a hostile or damaged file is refused quickly."""

from qpcell.errors import InputError

MAX_NESTING = 100
"""JSON objects and arrays, or XML elements, inside one another. Each generation of `childObjects` takes three."""
MAX_FEATURE_BYTES = 256 * 2**20
"""For one ImageJ ROI, one GeoJSON feature with its children, or any stretch of text between features."""
MAX_UNPACKING_RATIO = 500
"""Applies beyond `MAX_FEATURE_BYTES`. Indented exports reach about 30, and deflate's limit is 1032."""


def too_deep(name: object) -> InputError:
    return InputError(f"{name} is nested more than {MAX_NESTING} deep, which is the limit.")
