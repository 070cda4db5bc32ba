"""Numbers, colours, measurements and classes as other writers give them, judged as QuPath's importer judges them."""

import json
import math
import re
from functools import lru_cache
from typing import Any

from qpcell.objects.classification import Classification, Color
from qpcell.objects.formats.geojson.findings import Fault, Note, changed, refused

_JAVA_NUMBER = re.compile(r"\s*([+-]?(?:NaN|Infinity|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?))(?:(?<=[\d.])[fFdD])?\s*")
_HEX_COLOR = re.compile(r"#?([0-9a-fA-F]{6})(?:[0-9a-fA-F]{2})?")


def as_text(value: Any) -> str | None:
    """Return what Gson's `getAsString` does, or `None` where it throws."""
    if isinstance(value, list) and len(value) == 1:
        return as_text(value[0])
    if isinstance(value, int | float):
        return json.dumps(value)
    return value if isinstance(value, str) else None


def as_number(value: Any) -> float | None:
    """Return what Gson's `getAsDouble` does, or `None` where it throws."""
    if type(value) is float:
        return value
    match = _JAVA_NUMBER.fullmatch(as_text(value) or "")
    return float(match[1]) if match else None


def as_integer(value: Any) -> int | None:
    """Return what Gson's `getAsInt` does, or `None` where it throws."""
    number = as_number(value)
    if number is None or not math.isfinite(number) or (isinstance(value, str) and not value.lstrip("+-").isdigit()):
        return None
    return (int(number) + 2**31) % 2**32 - 2**31


def as_plain_integer(value: Any) -> int | None:
    """Where Gson fills a field, it does not take `[1]` for 1."""
    return None if isinstance(value, list) else as_integer(value)


def tidy_color(value: Any, note: Note) -> Color | None:
    """Read an object's own colour."""
    if value is None or isinstance(value, dict):
        return None
    if isinstance(value, list) and len(value) != 3:
        note(changed("QuPath ignores a colour that is not three numbers", "cut to three, or left out"))
        return _color(value[:3]) or None
    if None in map(as_integer, value if isinstance(value, list) else [value]):
        note(refused(f"the colour {json.dumps(value)} is not three numbers", _color_repair(value)))
    return _color(value) or None


def _color(value: Any) -> Color:
    numbers = [as_plain_integer(each) for each in (value if isinstance(value, list) else [value])]
    whole = [number for number in numbers if number is not None]
    if len(whole) == len(numbers) == 1:
        return tuple(whole[0] >> shift & 255 for shift in (16, 8, 0))
    if len(whole) == len(numbers) and len(whole) in (3, 4):
        return tuple(number & 255 for number in whole)
    digits = _HEX_COLOR.fullmatch(value.strip()) if isinstance(value, str) else None
    return tuple(bytes.fromhex(digits[1])) if digits else ()


def _color_repair(value: Any) -> str:
    return "converted" if _color(value) else "replaced by the default"


def tidy_measurements(given: Any, metadata: dict[str, Any], note: Note) -> dict[str, float]:
    """Return the values that are numbers, and move the texts into `metadata`."""
    listed = isinstance(given, list)
    pairs = list(given.items()) if isinstance(given, dict) else []
    for entry in given if listed else ():
        name = as_text(entry.get("name")) if isinstance(entry, dict) else None
        if name is None:
            note(refused("a listed measurement has no name", "left out"))
        else:
            pairs.append((name, entry.get("value")))
    measurements = {}
    for name, value in pairs:
        number = as_number(value) if listed or not isinstance(value, list) else None
        if number is None and isinstance(value, str) and value.lower() in ("nan", "inf", "-inf"):
            number = float(value)
            if listed:
                note(refused(f'the measurement "{name}" is the text "{value}"', "converted"))
        if number is not None:
            measurements[name] = number
            continue
        fault = refused if listed or isinstance(value, str) else changed
        note(fault(f'the measurement "{name}" is not a number', "left out" if value is None else "moved to metadata"))
        if value is not None:
            metadata.setdefault(name, value if isinstance(value, str) else json.dumps(value))
    return measurements


@lru_cache(4096)
def read_classification(text: bytes) -> tuple[Classification | None, tuple[Fault, ...]]:
    """Read the JSON text of a `classification`."""
    value = json.loads(text or b"null", strict=False)
    faults: list[Fault] = []
    names, color = _class_parts(value, faults.append)
    return Classification.parse(":".join(names), color), tuple(faults)


def _class_parts(value: Any, note: Note) -> tuple[list[str], Color]:
    if value is None or value == {}:
        return [], ()
    if isinstance(value, str):
        return _checked_names(_split(value), note), ()
    if not isinstance(value, dict):
        note(refused("the classification is neither a name nor an object", "read as a name"))
        return [text for text in map(as_text, value if isinstance(value, list) else [value]) if text], ()
    name, names = value.get("name"), value.get("names")
    listed = names if isinstance(names, list) else [] if names is None else [names]
    if any(isinstance(each, list | dict) for each in (name, *listed)) or not isinstance(names, list | None):
        note(refused("the class's name is not text, or its names are not a list of texts", "read as a name"))
    if "colorRGB" in value or "parentClass" in value:  # QuPath 0.2 and 0.3, whose names are not checked
        packed = value.get("colorRGB")
        if packed is not None and as_plain_integer(packed) is None:
            note(refused('the class\'s "colorRGB" is not a number', _color_repair(packed)))
        base = _class_parts(value.get("parentClass"), lambda _: None)[0]
        return [*base, as_text(name) or ""], _color(packed)

    color = value.get("color")
    if "name" not in value and "names" not in value:
        note(refused("the classification has no name", "left out"))
    elif "color" not in value:
        note(refused("the class has no colour", "given QuPath's default"))
    elif color not in (None, []) and not (isinstance(color, list) and _color(color)):
        note(refused(f"the class's colour {json.dumps(color)} is not three numbers", _color_repair(color)))
    if name is not None:
        return _checked_names(_split(as_text(name) or ""), note), _color(color)
    return _checked_names([as_text(each) or "" for each in listed], note), _color(color)


def _split(name: str) -> list[str]:
    """Split as Java does, which drops empty pieces at the end."""
    return name.rstrip(":").split(":") if name.strip(":") or not name else []


def _checked_names(names: list[str], note: Note) -> list[str]:
    if not all(name.strip() for name in names):
        note(refused("a class name is blank", "left out"))
    if any(":" in name for name in names):
        note(refused('a class name in "names" holds a colon', "split at the colon"))
    if any("\n" in name.strip() or "\r" in name.strip() for name in names):
        note(refused("a class name holds a line break", "replaced by a space"))
    return names
