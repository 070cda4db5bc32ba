"""The object table, its operations and its file formats.

Each command of `qpcell objects` is a function here, with the same name.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qpcell.objects.operations.classes import classify as classify
    from qpcell.objects.operations.conversion import convert as convert
    from qpcell.objects.operations.merging import merge as merge
    from qpcell.objects.operations.selection import filter as filter
    from qpcell.objects.operations.summaries import summary as summary
    from qpcell.objects.operations.transforms import transform as transform
    from qpcell.objects.operations.validation import repair as repair
    from qpcell.objects.operations.validation import validate as validate
    from qpcell.pipeline.measuring import measure_objects

    measure = measure_objects

# Loaded on first use. `measure` needs pixels, so it lives in a higher layer: an exception that pyproject.toml lists.
_HOMES = {
    "classify": "objects.operations.classes:classify",
    "convert": "objects.operations.conversion:convert",
    "filter": "objects.operations.selection:filter",
    "measure": "pipeline.measuring:measure_objects",
    "merge": "objects.operations.merging:merge",
    "repair": "objects.operations.validation:repair",
    "summary": "objects.operations.summaries:summary",
    "transform": "objects.operations.transforms:transform",
    "validate": "objects.operations.validation:validate",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, function = _HOMES[name].split(":")
    return getattr(import_module(f"qpcell.{module}"), function)
