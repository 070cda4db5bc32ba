"""The text that names a detector: `NAME[:key=value,...]`, joined by `+` for a union, then `@VOTES` for a vote."""

import os.path
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self

from qpcell.errors import UsageError

# A path may hold any of the separators, as "C:\a+b\model.onnx" does, so only its suffix says where it ends.
_PATH_END = re.compile(r"\.onnx(?=$|[:+@])", re.IGNORECASE)


@dataclass(frozen=True)
class Member:
    name: str
    """A detector's name, or the path of an ONNX file."""
    parameters: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        settings = ",".join(f"{key}={value}" for key, value in self.parameters.items())
        return f"{self.name}:{settings}" if settings else self.name


@dataclass(frozen=True)
class Spec:
    members: tuple[Member, ...]
    votes: int = 1
    """How many members must agree on a nucleus."""

    @classmethod
    def parse(cls, text: str, names: Collection[str]) -> Self:
        """Where the text can be read both ways, a file that exists comes before `names`."""
        members, rest = [], f"+{text}"
        while rest.startswith("+"):
            name = _leading_name(rest[1:], names)
            rest = rest[1 + len(name) :]
            settings = re.split("[+@]", rest)[0]
            members.append(Member(name, _parameters(settings[1:]) if settings else {}))
            rest = rest[len(settings) :]
        allowed = {f"@{votes}": votes for votes in range(1, len(members) + 1)} | {"": 1}
        if rest not in allowed:
            raise UsageError(
                f'"{rest}" is no vote among {len(members)} detector{"s" * (len(members) > 1)}. '
                "End the model with the number that must agree, as in watershed+dog+edge@2."
            )
        return cls(tuple(members), allowed[rest])

    def __str__(self) -> str:
        return "+".join(map(str, self.members)) + (f"@{self.votes}" if self.votes > 1 else "")


def _leading_name(text: str, names: Collection[str]) -> str:
    paths = [text[: end.end()] for end in _PATH_END.finditer(text)]
    # Unlike pathlib, this takes a text that is too long to be a path calmly.
    if existing := next(filter(os.path.isfile, paths), None):
        return existing
    word = re.split("[:+@]", text)[0]
    if word in names:
        return word
    if paths:
        return paths[0]
    raise UsageError(f'There is no model "{word}". Give an .onnx file or one of: {", ".join(names)}.')


def _parameters(text: str) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for setting in text.split(","):
        key, _, value = (part.strip() for part in setting.partition("="))
        if not key or not value or key in parameters:
            raise UsageError(f'Cannot read the parameters "{text}". Give each once, as in NAME:key=0.5,other=2.')
        parameters[key] = value
    return parameters
