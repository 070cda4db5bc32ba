# The public names. Each is loaded on first use, so that the command starts at once.

from .operations.classes import classify as classify
from .operations.conversion import convert as convert
from .operations.measuring import measure as measure
from .operations.merging import merge as merge
from .operations.repairing import repair as repair
from .operations.selection import filter as filter
from .operations.summaries import summary as summary
from .operations.transforms import transform as transform
from .operations.validation import validate as validate
