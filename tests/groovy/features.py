"""GeoJSON written by hand, so that the script's tests do not depend on qpcell's writer."""

import gzip
import json
import uuid

from shapely import box
from shapely.geometry import mapping

SLIDE = {"name": "slide", "width": 1000, "height": 800, "series": 0, "z": 0, "t": 0, "origin_px": [0, 0]}


def id_of(name):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(name)))


def feature(name, shape, kind="annotation", z=0, **properties):
    geometry = mapping(shape) | {"plane": {"c": -1, "z": z, "t": 0}}
    return {
        "type": "Feature",
        "id": id_of(name),
        "geometry": geometry,
        "properties": {"objectType": kind, **properties},
    }


def cell(name, x, y, z=0):
    """A 10 px square centred on x and y, with its nucleus off to the left."""
    outline = feature(name, box(x - 5, y - 5, x + 5, y + 5), "cell", z, measurements={"Cell: Area µm^2": 25.0})
    return outline | {"nucleusGeometry": feature(name, box(x - 4, y - 1, x - 2, y + 1), z=z)["geometry"]}


def collection(features, **slide):
    provenance = {"format_version": 1, "slide": SLIDE | slide}
    return {"type": "FeatureCollection", "qpcell": provenance, "features": list(features)}


def write(path, document):
    text = json.dumps(document, ensure_ascii=False).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path
