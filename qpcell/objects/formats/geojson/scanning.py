"""Cutting a GeoJSON file of any size and layout into its features, without parsing them."""

import codecs
import gzip
import json
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np

from qpcell.errors import InputError
from qpcell.objects.formats.limits import MAX_FEATURE_BYTES, MAX_NESTING, MAX_UNPACKING_RATIO, too_deep

_BLOCK_BYTES = 2 * 2**20
_FEATURES_OPEN = re.compile(rb'"features"\s*:\s*\[[^\]]*\Z')
_ESCAPE = re.compile(rb"\\.", re.DOTALL)


class Item(NamedTuple):
    """The text of a JSON object that should be a feature or a geometry."""

    text: bytes
    in_collection: bool


class Document:
    """One JSON text. `items` streams its features; what surrounds them is checked last, and kept in `outline`."""

    def __init__(self, stream: IO[bytes], name: str, packed_bytes: int, packing: str) -> None:
        self.name = name
        self.packing = packing
        """One of "", "gzip" and "zip"."""
        self.encoding = "utf-8"
        self.outline: list[Any] = []
        """The top-level values, with runs of features cut to one or two `{}`."""
        self.trailing_comma = False
        self._stream = stream
        self._max_bytes = max(MAX_FEATURE_BYTES, packed_bytes * MAX_UNPACKING_RATIO)
        self._frame = bytearray()
        self._last = b""

    def items(self) -> Iterator[list[Item]]:
        text = bytearray()
        done = start = 0  # in `text`: the end of the last feature, and the start of the current one
        top = previous = 0  # the start of the top-level object, and the last brace of its members
        in_collection = in_features = False
        for block, braces in self._braces():
            shift = len(text)
            text += block
            found = []
            for offset, depth, opens in braces:
                at = shift + offset
                if opens and depth == 1:
                    top, in_collection, in_features = at, False, False
                elif opens:
                    gap = text[previous:at]
                    in_features = (in_features and b"]" not in gap) or bool(_FEATURES_OPEN.search(gap))
                    in_collection |= in_features
                    start = at
                elif in_features if depth else not in_collection:
                    start = start if depth else top
                    self._note_feature(text[done:start].strip())
                    found.append(Item(bytes(text[start : at + 1]), bool(depth)))
                    done = at + 1
                previous = at + 1
            del text[:done]
            start, top, previous, done = start - done, top - done, previous - done, 0
            if len(text) + len(self._frame) > MAX_FEATURE_BYTES:
                raise InputError(f"{self.name} has a feature, or text between features, of more than 256 MB.")
            if found:
                self._last = found[-1].text
                yield found
        self._read_outline(self._frame + text)

    @property
    def top_level(self) -> list[Any]:
        """The values of `outline`, out of any arrays around them."""
        values = self.outline
        while any(isinstance(value, list) for value in values):
            values = [each for value in values for each in (value if isinstance(value, list) else [value])]
        return values

    def provenance(self) -> dict[str, Any]:
        """Return what qpcell recorded, once the first features have been yielded."""
        try:
            head = self.outline[0] if self.outline else json.loads(self._frame.split(b'"features"')[0] + b'"":0}')
            # A collection without features looks like a feature until it is parsed.
            found = (json.loads(self._last) if self.outline == [{}] else head)["qpcell"]
            return (
                found if isinstance(found.get("slide", {}), dict) and isinstance(found.get("steps", []), list) else {}
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return {}

    def _note_feature(self, gap: bytearray) -> None:
        if not self._frame.endswith(b"{}" + gap + b"{}"):
            self._frame += gap + b"{}"

    def _read_outline(self, frame: bytearray) -> None:
        without_commas, commas = re.subn(rb"(?<=\{\})\s*,(?=\s*\])", b"", frame)
        self.trailing_comma = bool(commas)
        rest = without_commas.decode(errors="replace").replace("\x1e", " ").strip()
        if not rest:
            raise InputError(f"{self.name} is empty. Export it again.")
        try:
            while rest:
                value, end = json.JSONDecoder(strict=False).raw_decode(rest)
                self.outline.append(value)
                rest = rest[end:].lstrip()
        except RecursionError:
            raise too_deep(self.name) from None
        except ValueError as error:
            place = rest[getattr(error, "pos", 0) :][:20]
            cause = f"is cut short or is not JSON: it breaks at {place!r}" if place else "is cut short"
            raise InputError(f"{self.name} {cause}. Export or copy it again.") from None

    def _braces(self) -> Iterator[tuple[bytes, Iterator[tuple[int, int, bool]]]]:
        """Yield each block with the braces of its two outer levels: offset, depth afterwards, whether it opens."""
        depth = quotes_before = 0
        escaped = False
        for block in self._blocks():
            plain = b"_" + block[1:] if escaped else block
            if b"\\" in plain:
                plain = _ESCAPE.sub(b"__", plain)
            escaped = plain.endswith(b"\\")
            codes = np.frombuffer(plain, np.uint8)
            marks = np.flatnonzero((codes == ord('"')) | (codes == ord("{")) | (codes == ord("}")))
            is_quote = codes[marks] == ord('"')
            in_string = (np.cumsum(is_quote) + quotes_before) % 2 == 1
            quotes_before += int(is_quote.sum())
            braces = marks[~is_quote & ~in_string]
            opens = codes[braces] == ord("{")
            depths = depth + np.cumsum(np.where(opens, 1, -1))
            if len(depths):
                depth = int(depths[-1])
                if depths.max() > MAX_NESTING:
                    raise too_deep(self.name)
                if depths.min() < 0:
                    raise InputError(f"{self.name} is not JSON. Export it again.")
            outer = depths - opens <= 1
            yield block, zip(braces[outer].tolist(), depths[outer].tolist(), opens[outer].tolist(), strict=True)

    def _blocks(self) -> Iterator[bytes]:
        total = 0
        try:
            block = self._stream.read(_BLOCK_BYTES)
            self.encoding = json.detect_encoding(block).removesuffix("-sig")
            decoder = codecs.getincrementaldecoder(self.encoding)("replace")
            block = block.removeprefix(codecs.BOM_UTF8)
            while block:
                total += len(block)
                if total > self._max_bytes:
                    raise InputError(
                        f"{self.name} unpacks to more than {MAX_UNPACKING_RATIO} times its size, which is the limit. "
                        "If you trust it, unpack it first."
                    )
                yield block if self.encoding == "utf-8" else decoder.decode(block).encode()
                block = self._stream.read(_BLOCK_BYTES)
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            raise InputError(f"{self.name} is damaged or cut short ({error}). Export or copy it again.") from error


def documents(path: Path) -> Generator[Document, None, None]:
    """Yield the JSON text that a plain or gzip file holds, or each one in a zip file."""
    try:
        with path.open("rb") as file:
            size, magic = path.stat().st_size, file.peek(4)[:4]
            if magic.startswith(b"\x1f\x8b"):
                yield Document(gzip.GzipFile(fileobj=file), str(path), size, "gzip")  # type: ignore[arg-type]
            elif magic.startswith(b"PK"):
                with zipfile.ZipFile(file) as archive:
                    members = [member for member in archive.infolist() if _is_geojson(member.filename)]
                    if not members:
                        raise InputError(f"{path} holds no .geojson or .json file.")
                    for member in members:
                        with archive.open(member) as stream:
                            yield Document(stream, f"{member.filename} in {path}", member.compress_size, "zip")
            else:
                yield Document(file, str(path), size, "")
    except (OSError, zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _is_geojson(member: str) -> bool:
    # macOS adds a hidden "._name" companion to each file that it zips.
    return member.lower().endswith((".geojson", ".json")) and not PurePosixPath(member).name.startswith("._")
