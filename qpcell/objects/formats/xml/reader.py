"""Telling the XML dialects apart, by what a file holds."""

from pathlib import Path
from typing import Any

from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.drawings import tables
from qpcell.objects.formats.xml import asap, layers, ndpa
from qpcell.objects.formats.xml.tree import BadElementError, parse
from qpcell.objects.table import ObjectTable


def read(path: Path, slide: Any) -> Objects:
    try:
        root = parse(path)
        if root.tag == "asap_annotations":
            drawings = asap.drawings(root, slide)
        elif root.tag != "annotations":
            raise InputError(
                f"{path} starts with <{root.tag[:40]}>, so it is not from ASAP, ImageScope, HALO or NDP.view. "
                "Export the annotations as GeoJSON."
            )
        elif any(root.all("ndpviewstate")):
            return ndpa.read(root, path, slide)
        else:
            drawings = layers.drawings(root)
        return Objects.of(ObjectTable.concat(tables(drawings, path)))
    except BadElementError as error:
        raise InputError(f"{path}, {error}. Correct it, or export the file again.") from None
