"""Small features and files for the tests of objects."""

import json
import uuid

import numpy as np

from qpcell.objects.classification import Classification
from qpcell.objects.geometry import Geometries
from qpcell.objects.table import ObjectTable, ObjectType

BOWTIE = [[0, 0], [10, 10], [10, 0], [0, 10], [0, 0]]


def uid(number):
    return str(uuid.UUID(int=number, version=4))


def square(x=0, y=0, side=10):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


def polygon(*rings, **members):
    return {"type": "Polygon", "coordinates": list(rings), **members}


def feature(geometry=None, members=None, **properties):
    return {
        "type": "Feature",
        "geometry": geometry or polygon(square()),
        "properties": {"objectType": "detection"} | properties,
    } | (members or {})


def collection(*features):
    return {"type": "FeatureCollection", "features": list(features)}


def saved(folder, value, name="objects.geojson", **style):
    path = folder / name
    path.write_text(json.dumps(value, **style), "utf-8")
    return path


def features_of(objects):
    return objects.__geo_interface__["features"]


def cells(count, seed=0):
    random = np.random.default_rng(seed)
    angles = np.arange(32) * np.pi / 16
    rays = np.stack([np.cos(angles), np.sin(angles)], axis=1) * random.uniform(5, 8, (count, 32, 1))
    centres = random.uniform(-50, 500_000, (count, 1, 2))
    return ObjectTable.of(
        Geometries.from_vertices((centres + 2 * rays).round(2)),
        nucleus=Geometries.from_vertices((centres + rays).round(2)),
        object_type=ObjectType.CELL,
        ids=random.integers(1, 256, (count, 16)),
        classes=[Classification.named("Negative"), Classification.named("Tumor: 2+")],
        class_codes=random.integers(-1, 2, count),
        measurements={"Area µm^2": random.random(count, np.float32), "DAB": random.random(count, np.float32)},
    )


PLANE = {"c": -1, "z": 3, "t": 2}
EVERYTHING = collection(
    feature(
        polygon(square(side=100), square(10, 10), plane=PLANE),
        {"id": uid(1)},
        objectType="annotation",
        name='Région "1" {a}, \\ [b]\n',
        color=[10, 20, 30],
        isLocked=True,
        classification={"names": ["Tumor", "Positive"], "color": [1, 2, 3]},
        metadata={"ANNOTATION_DESCRIPTION": "free text"},
        measurements={"exact": 0.1234567890123456, "nan": "NaN", "low": "-Infinity"},
        childObjects=[
            feature(
                members={"id": uid(2)},
                objectType="annotation",
                childObjects=[
                    feature(
                        polygon(square(), plane=PLANE),
                        {"id": uid(3), "nucleusGeometry": polygon(square(2.25, 2.01, 4), plane=PLANE)},
                        objectType="cell",
                        measurements={"class": 37.12345504760742},
                    )
                ],
            ),
            feature(members={"id": uid(4)}, objectType="tile"),
        ],
    ),
    feature({"type": "Point", "coordinates": [-0.5, 1000.05]}, {"id": "seven"}),
    feature(
        {"type": "MultiPoint", "coordinates": [[1, 2], [3, 4]]}, classification={"name": "A", "color": [1, 2, 3, 4]}
    ),
    feature({"type": "LineString", "coordinates": [[1, 2], [3, 4]]}, {"source": {"x": None}}, score=[1, 2**70]),
    feature({"type": "MultiLineString", "coordinates": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]}),
    feature({"type": "MultiPolygon", "coordinates": [[square(), square(1, 1, 2)], [square(20)]]}),
    feature(polygon(square(), isEllipse=True), objectType="tmaCore", name="A-1", isMissing=False),
    {"type": "Feature", "geometry": {}, "properties": {"objectType": "root"}},
)
