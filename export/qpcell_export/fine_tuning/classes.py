"""Which of the user's classes a model learns."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from qpcell.objects.classification import INTENSITY_SHADES, UNCLASSIFIED, Classification

LEAST_EXAMPLES = 10
_INTENSITIES = {name.casefold() for name in INTENSITY_SHADES}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    codes: dict[str, int]
    """The index in `names` of each class as the files spell it. Other nuclei teach outlines only."""

    @classmethod
    def of(cls, given: Iterable[str], inherited: tuple[str, ...] = ()) -> Self:
        """Learn the base classes. If they are the `inherited` ones, they keep their order and spelling."""
        counts = Counter(name for name in given if _key(name) != _key(UNCLASSIFIED))
        bases = {name: base for name in counts if (base := _base(name))}
        if not bases:
            bases = {name: name for name in counts}  # Positive and Negative, say, with nothing to derive from
        spellings: dict[str, str] = {}
        totals = Counter[str]()
        for name, count in counts.most_common():
            if name in bases:
                totals[spellings.setdefault(_key(bases[name]), bases[name])] += count
        names = tuple(sorted(name for name, total in totals.items() if total >= LEAST_EXAMPLES))
        for name in sorted(totals.keys() - set(names)):
            logger.warning('"%s" is not learnt: a class needs %d nuclei.', name, LEAST_EXAMPLES)
        if len(names) == 1:
            logger.info('"%s" is the only class, so there are none to tell apart.', names[0])
            names = ()
        if set(map(_key, names)) == set(map(_key, inherited)):
            names = inherited
        elif inherited:
            logger.warning("The new model will not have the old one's classes: %s.", ", ".join(inherited))
        index = {_key(name): code for code, name in enumerate(names)}
        return cls(names, {name: index[_key(base)] for name, base in bases.items() if _key(base) in index})


def _base(name: str) -> str:
    return ": ".join(part for part in Classification.named(name).names if part.casefold() not in _INTENSITIES)


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
