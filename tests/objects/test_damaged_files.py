"""Whatever is done to a file of another tool, reading it gives objects or one line of error."""

import io
import random
import zipfile

import numpy as np
import pytest
from PIL import Image
from roifile import ROI_OPTIONS, ROI_TYPE

from qpcell.errors import InputError
from qpcell.objects.reading import read_objects
from tests.objects.test_imagej import SQUARE, box_path, composite, through
from tests.objects.test_label_images import example
from tests.objects.test_xml import asap, layer, ndpa, region, write_ndpi

ROUNDS = 80
WORDS = [b"", b"\0", b"\xff\xff", b"\x7f\x80", b"-", b"nan", b"1e99", b"9" * 30, b'"', b",", b";", b"\n", "²".encode()]


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.roi"), through(SQUARE).tobytes(), zipfile.ZIP_DEFLATED)


POINTS = "".join(f"<point><x>{x}</x><y>{y}</y></point>" for x, y in SQUARE)
HOLE = region(2, [(2, 2), (5, 5)], 'NegativeROA="1"')
SEEDS = {
    "asap.xml": asap("Spline", SQUARE).encode(),
    "layers.xml": f"<Annotations>{layer(region(0, SQUARE), HOLE)}</Annotations>".encode(),
    "a.ndpa": ndpa(
        f'<annotation type="freehand" color="#ff0000"><pointlist>{POINTS}</pointlist></annotation>',
        '<annotation type="circle"><x>1</x><y>2</y><radius>3</radius></annotation>',
    ).encode(),
    "spline.roi": through(SQUARE + 0.5, options=ROI_OPTIONS.SPLINE_FIT | ROI_OPTIONS.SUB_PIXEL_RESOLUTION).tobytes(),
    "points.roi": through(SQUARE, roitype=ROI_TYPE.POINT, counters=np.arange(4)).tobytes(),
    "path.roi": composite(*box_path(0, 10), 0, 2, 2, 2, 5, 8, 8, 2, 4).tobytes(),
    "set.zip": saved(zipped),
    "a.csv": b'Title\nid;x;y;class;area\n1;1,5;2;"Tumor: a";3\n2;1.234,5;4;;\n',
    "a.png": saved(lambda file: Image.fromarray(example()).save(file, "png")),
    "a.npy": saved(lambda file: np.save(file, example()[:6, :6].astype(np.float32))),
}


@pytest.mark.parametrize("name", SEEDS)
def test_only_clean_errors(tmp_path, name):
    write_ndpi(tmp_path / "a.ndpi")
    rng, path = random.Random(name), tmp_path / name
    path.write_bytes(SEEDS[name])
    assert len(read_objects(path))
    messages = []
    for _ in range(ROUNDS):
        content = bytearray(SEEDS[name])
        for _ in range(rng.randint(1, 3)):
            at, word = rng.randrange(len(content) + 1), rng.choice([*WORDS, rng.randbytes(1), rng.randbytes(2)])
            content[at : at + rng.choice([len(word)] * 4 + [0, 1, 40])] = word
        path.write_bytes(content)
        try:
            read_objects(path).write(tmp_path / "out.geojson")
        except InputError as error:
            messages.append(str(error))
    assert messages
    assert not [each for each in messages if "\n" in each]
