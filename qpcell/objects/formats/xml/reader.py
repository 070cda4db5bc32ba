"""Telling the XML dialects apart, by what a file holds."""

from pathlib import Path

from qpcell.errors import InputError
from qpcell.objects.collection import Objects
from qpcell.objects.formats.drawings import tables
from qpcell.objects.formats.xml import asap, layers, ndpa
from qpcell.objects.formats.xml.tree import BadElementError, parse
from qpcell.objects.table import ObjectTable
from qpcell.slides.opening import SlideSource


def read(path: Path, slide: SlideSource | None) -> Objects:
    try:
        root = parse(path)
        if root.tag == "asap_annotations":
            drawings = asap.drawings(root, slide)
        elif root.tag == "annotations" and any(root.all("ndpviewstate")):
            return ndpa.read(root, path, slide)
        elif root.tag == "annotations" and layers.recognises(root):
            drawings = layers.drawings(root)
        else:
            raise InputError(
                f"{path} starts with <{root.tag[:40]}>, and is not laid out as ASAP, ImageScope, HALO or NDP.view "
                "write it. Export the annotations as GeoJSON."
            )
        return Objects.of(ObjectTable.concat(tables(drawings, path)))
    except BadElementError as error:
        raise InputError(f"{path}, {error}. Correct it, or export the file again.") from None
