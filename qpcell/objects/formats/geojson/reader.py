"""Reading GeoJSON from any version of QuPath and from other writers, a batch of features at a time."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.geojson.columns import IrregularCoordinatesError, table_of
from qpcell.objects.formats.geojson.dialects import tidy
from qpcell.objects.formats.geojson.features import Feature
from qpcell.objects.formats.geojson.findings import Fault, Finding, changed, refused
from qpcell.objects.formats.geojson.loose_values import read_classification
from qpcell.objects.formats.geojson.scanning import Document, Item, documents
from qpcell.objects.formats.limits import MAX_NESTING, too_deep
from qpcell.objects.table import ObjectTable

_DECODE = msgspec.json.Decoder(Feature).decode


class Batch(NamedTuple):
    """Features as they stand in the file, with the faults met so far."""

    table: ObjectTable
    numbers: list[int]
    """Each row's feature number."""
    findings: list[Finding]
    next_number: int


def read(path: Path, slide: object = None) -> Objects:
    return Objects(lambda: _tables(documents(path)), _provenance_of(path))


def from_memory(value: Any) -> Objects:
    """Read dictionaries, `geojson` objects, anything with a `__geo_interface__`, or a list or array of these."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value.__geo_interface__

    try:
        text = json.dumps(value, default=plain).encode()
    except (TypeError, AttributeError) as error:
        raise InputError(f"This {type(value).__name__} is not a file name, and not GeoJSON: {error}.") from error
    document = Document(io.BytesIO(text), "The GeoJSON", len(text), "")
    return Objects.of(ObjectTable.concat(_tables([document])), document.provenance())


def _provenance_of(path: Path) -> dict[str, Any]:
    """Read the start of a file. A small file is read to its end, so that a fault in its layout is met at once."""
    with closing(documents(path)) as found:
        document = next(found)
        items = document.items()
        next(items, None)
        next(items, None)
        return document.provenance()


def _tables(found: Iterable[Document]) -> Iterator[ObjectTable]:
    for document in found:
        for table, _, findings, _ in batches(document):
            for finding in findings:
                if finding.fault.unreadable:
                    raise InputError(
                        f"Cannot read {finding.place} of {document.name}: {finding.fault.problem}. "
                        "`qpcell objects repair` keeps what can be read."
                    )
            yield replace(table, geometry=table.geometry.closed(), nucleus=table.nucleus and table.nucleus.closed())
        check_is_geojson(document)


def check_is_geojson(document: Document) -> None:
    """Call after the last batch. Other JSON must not pass for a file with no objects."""
    if not all(
        isinstance(value, dict) and "geometry" not in value for value in document.top_level if value is not None
    ):
        raise InputError(f"{document.name} is JSON, but not GeoJSON.")


def batches(document: Document, first: int = 1) -> Iterator[Batch]:
    for items in document.items():
        try:
            batch = _batch(items, first)
        except RecursionError:
            raise too_deep(document.name) from None
        yield batch
        first = batch.next_number


def _batch(items: list[Item], first: int) -> Batch:
    findings: list[Finding] = []
    decoded: list[list[Feature]] = []
    for number, item in enumerate(items, first):
        try:
            decoded.append([_DECODE(item.text)])
        except (msgspec.DecodeError, UnicodeDecodeError):
            decoded.append(_tidied(item, number, findings))
    while True:
        features = [feature for family in decoded for feature in family]
        numbers = [number for number, family in enumerate(decoded, first) for _ in family]
        try:
            table = table_of(features) if features else ObjectTable.concat([])
            break
        except IrregularCoordinatesError as error:
            again = {numbers[row] for row in error.rows}
        except UnicodeDecodeError:  # in a classification, which is not decoded until now
            again = set(numbers)
        findings = [finding for finding in findings if finding.feature not in again]
        for number in again:
            decoded[number - first] = _tidied(items[number - first], number, findings)
    for number, feature in zip(numbers, features, strict=True):
        for fault in read_classification(bytes(feature.properties.classification))[1]:
            findings.append(Finding(number, feature.id or None, fault))
    return Batch(table, numbers, findings, first + len(items))


def _check_nesting(value: Any) -> None:
    """The scanner has counted objects only; this counts arrays too. Coordinates are never followed far."""
    level = [value]
    for _ in range(MAX_NESTING):
        inside = (
            each if isinstance(each, list) else [member for key, member in each.items() if key != "coordinates"]
            for each in level
        )
        level = [member for members in inside for member in members if isinstance(member, list | dict)]
        if not level:
            return
    raise RecursionError


def _tidied(item: Item, number: int, findings: list[Finding]) -> list[Feature]:
    faults: list[Fault] = []
    text = item.text.decode(errors="replace")
    if text.encode() != item.text:
        faults.append(changed("its text is not UTF-8", "unknown letters replaced by \ufffd", unreadable=True))
    try:
        value = json.loads(text, strict=False)  # unlike msgspec it takes a bare NaN, as QuPath does
        if "\\ud" in text.lower():
            json.dumps(value, ensure_ascii=False).encode()  # half of a surrogate pair could never be written again
    except ValueError as error:
        problem = f"it is not valid JSON ({getattr(error, 'msg', 'a broken character or number')})"
        findings.append(Finding(number, None, refused(problem, "left out", unreadable=True)))
        return []
    _check_nesting(value)
    features = list(tidy(value, item.in_collection, faults.append))
    findings += [Finding(number, features[0].id or None if features else None, each) for each in dict.fromkeys(faults)]
    return list(features)
