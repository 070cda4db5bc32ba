"""The name `qpcell.objects.measure`. Measuring needs pixels, so its code is in the pipeline, a layer above.

Nothing else in `objects` imports this module, and it loads only when the name is used.
"""

from qpcell.pipeline.measuring import measure as measure
