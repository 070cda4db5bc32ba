"""XML as a small tree: names in lower case, and vertices folded into arrays. Nothing outside the file is loaded."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from xml.parsers import expat

from qpcell.errors import InputError
from qpcell.objects.classification import Color
from qpcell.objects.formats.drawings import Vertices, vertices
from qpcell.objects.formats.limits import MAX_NESTING, too_deep

_VERTEX_TAGS = {"v", "vertex", "coordinate"}
_NO_VERTICES = vertices([])


class Element:
    """`xy` holds the children that are vertices, which are not among `children`."""

    __slots__ = ("attributes", "children", "line", "tag", "text", "xy")

    def __init__(self, tag: str, attributes: dict[str, str], line: int) -> None:
        self.tag, self.attributes, self.line = tag, attributes, line
        self.children: list[Element] = []
        self.text = ""
        self.xy = _NO_VERTICES

    def __getitem__(self, attribute: str) -> str:
        """Return an attribute, or "" if there is none."""
        return self.attributes.get(attribute, "").strip()

    def all(self, *path: str) -> Iterator[Element]:
        for child in self.children:
            if child.tag == path[0]:
                yield from child.all(*path[1:]) if path[1:] else [child]

    def first(self, tag: str) -> Element:
        """Return the first child with this tag, or an empty stand-in."""
        return next(self.all(tag), None) or Element(tag, {}, self.line)


def parse(path: Path) -> Element:
    """Return the root element."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    document = Element("", {}, 0)
    # Each open element, with its text and its vertices' (order, x, y). A vertex has no entry of its own.
    stack: list[tuple[Element, list[str], list[tuple[str, str, str]]]] = [(document, [], [])]
    lower = cache(str.lower)

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) > MAX_NESTING:
            raise too_deep(path)
        tag = lower(tag)
        # Most elements are vertices with the usual spelling, which need no copy of their attributes.
        if (
            tag in _VERTEX_TAGS
            and "X" in attributes
            and "Y" in attributes
            and (tag != "coordinate" or "Order" in attributes)
        ):
            found = attributes.get("Order", ""), attributes["X"], attributes["Y"]
        else:
            attributes = {lower(name): value for name, value in attributes.items()}
            if tag not in _VERTEX_TAGS:
                stack.append((Element(tag, attributes, parser.CurrentLineNumber), [], []))
                return
            found = attributes.get("order", ""), attributes.get("x", ""), attributes.get("y", "")
        stack[-1][2].append(found)
        stack.append(vertex)

    def end(_: str) -> None:
        if (closed := stack.pop()) is vertex:
            return
        element, texts, found = closed
        if element.tag == "point":
            stack[-1][2].append(("", element.first("x").text, element.first("y").text))
            return
        element.text = "".join(texts).strip()
        if found:
            if all(order.isdecimal() for order, _, _ in found):
                found.sort(key=lambda each: int(each[0]))
            element.xy = numbers([value for _, *pair in found for value in pair], element)
        stack[-1][0].children.append(element)

    def doctype(name: str, system_id: str | None, public_id: str | None, has_declarations: bool) -> None:
        if has_declarations:
            raise InputError(f"{path} declares XML entities, which qpcell does not expand. Remove its DOCTYPE.")

    vertex: tuple[Element, list[str], list[tuple[str, str, str]]] = (Element("", {}, 0), [], [])
    parser.StartElementHandler, parser.EndElementHandler, parser.StartDoctypeDeclHandler = start, end, doctype
    parser.CharacterDataHandler = lambda text: None if text.isspace() else stack[-1][1].append(text)
    with path.open("rb") as file:
        try:
            while chunk := file.read(1 << 20):
                parser.Parse(chunk)
            parser.Parse(b"", True)
        except InputError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise InputError(f"{path} is not valid XML ({error}). Export it again, as UTF-8.") from None
    if not document.children:
        raise InputError(f"{path} holds no annotations. Export it again.")
    return document.children[0]


class BadElementError(Exception):
    """What is wrong with an element, for the caller that knows the file's name."""

    def __init__(self, element: Element, problem: str) -> None:
        super().__init__(f"line {element.line}: {problem}")


def numbers(texts: list[str], element: Element) -> Vertices:
    """Return x, y pairs. Programs on a computer set to decimal commas write those."""
    try:
        return vertices([text.replace(",", ".") for text in texts])
    except ValueError:
        raise BadElementError(element, "a coordinate is missing or is not a number") from None


def hex_color(text: str) -> Color:
    return tuple(bytes.fromhex(text[1:])) if re.fullmatch("#[0-9a-fA-F]{6}", text) else ()
