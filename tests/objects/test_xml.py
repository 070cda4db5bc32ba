import csv
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
import tifffile

from qpcell.errors import InputError
from qpcell.objects import summary, validate
from qpcell.objects.reading import read_objects
from qpcell.objects.regions import Regions
from qpcell.slides.opening import open_slide

SQUARE = [(0, 0), (10, 0), (10, 10), (0, 10)]


def asap(kind, xy, group="Tumor"):
    points = [f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>' for order, (x, y) in enumerate(xy)]
    return (
        f'<ASAP_Annotations><Annotations><Annotation Name="Région 0" Type="{kind}" PartOfGroup="{group}" '
        f'Color="#F4FA58">\n<Coordinates>{"".join(points[1::2] + points[::2])}</Coordinates></Annotation></Annotations>'
        '<AnnotationGroups><Group Name="Tumor" PartOfGroup="None" Color="#010203"/></AnnotationGroups>'
        "</ASAP_Annotations>"
    )


def region(kind, xy, extra="", tag="Vertex"):
    points = "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in xy)
    return f'<Region Type="{kind}" {extra}><Vertices>{points}</Vertices></Region>'


def layer(*regions, name="", attributes=""):
    return (
        f'<Annotation Id="3" Name="{name}" LineColor="255"><Attributes>{attributes}</Attributes>'
        f"<Regions>{''.join(regions)}</Regions></Annotation>"
    )


def ndpa(*annotations):
    views = (f"<ndpviewstate><title>T</title><x>9</x><y>9</y>{each}</ndpviewstate>" for each in annotations)
    return f"<annotations>{''.join(views)}</annotations>"


def write_ndpi(path, offset_nm=(0, 0)):
    """400 × 200 px of 0.5 × 0.25 µm, with Hamamatsu's tags."""
    tags = [(271, "s", 0, "Hamamatsu"), (65420, "I", 1, 1), (65421, "f", 1, 20.0)]
    tags += [(65422, "i", 1, offset_nm[0]), (65423, "i", 1, offset_nm[1])]
    options = {"resolution": (20000, 40000), "resolutionunit": "CENTIMETER", "metadata": None}
    tifffile.imwrite(path, np.zeros((200, 400, 3), np.uint8), extratags=tags, **options)
    # NDPI's header holds the first page's place in 64 bits, and each page ends with the high halves of its values.
    content = bytearray(path.read_bytes())
    count = int.from_bytes(content[8:10], "little")
    page = content[8 : 10 + 12 * count] + bytes(8 + 4 * count)
    content[4:12] = len(content).to_bytes(8, "little")
    path.write_bytes(content + page)
    return path


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.xml", encoding="utf-8", slide=None):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_objects(tmp_path / name, slide=slide)

    return read


@pytest.mark.parametrize(
    ("kind", "xy", "expected"),
    [
        ("Polygon", SQUARE, shapely.Polygon(SQUARE)),
        ("Rectangle", SQUARE, shapely.Polygon(SQUARE)),
        ("Dot", [(1, 2)], shapely.Point(1, 2)),
        ("PointSet", SQUARE, shapely.MultiPoint(SQUARE)),
        ("Measurement", SQUARE[:2], shapely.LineString(SQUARE[:2])),
        ("Dot", [("1,5", "2,25")], shapely.Point(1.5, 2.25)),
    ],
)
def test_asap_shapes(read, kind, xy, expected):
    objects = read(asap(kind, xy))
    assert objects.to_shapely().tolist() == [expected]
    assert [(each.name, each.color) for each in objects.table().classes] == [("Tumor", (1, 2, 3))]


def test_an_asap_spline_bulges_through_its_nodes(read):
    (shape,) = read(asap("Spline", SQUARE)).to_shapely()
    # Halfway along a side, a Catmull-Rom curve through a square's corners is an eighth of a side outside it.
    assert shape.bounds == pytest.approx((-1.25, -1.25, 11.25, 11.25))
    assert shape.exterior.distance(shapely.MultiPoint(SQUARE).geoms).max() < 1e-9


def test_asap_coordinates_move_with_the_scanned_bounds(read):
    with open_slide(np.zeros((9, 9), np.uint8)) as slide:
        slide.origin_px = (100, 200)
        assert read(asap("Dot", [(101, 202)]), slide=slide).to_shapely()[0] == shapely.Point(1, 2)


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (str, "utf-8-sig"),
        (str, "utf-16"),
        (lambda text: '<?xml version="1.0" encoding="windows-1252"?>' + text, "cp1252"),
        (lambda text: text.replace("><", ">\r\n<"), "utf-8"),
        (str.lower, "utf-8"),
        (str.upper, "utf-8"),
        (lambda text: '<!DOCTYPE a SYSTEM "absent.dtd"><!-- note -->' + text, "utf-8"),
    ],
)
def test_other_savings_give_the_same_result(read, change, encoding):
    table = read(change(asap("Polygon", SQUARE)), "É.XML", encoding).table()
    assert table.geometry.to_shapely().tolist() == [shapely.Polygon(SQUARE)]
    assert (table.extra("name")[0].lower(), table.class_names()[0].lower()) == ("région 0", "tumor")


def test_imagescope_shapes(read):
    corners = [(40, 20), (0, 0)]
    regions = [region(0, SQUARE), region(1, SQUARE), region(2, corners), region(3, corners), region(4, corners)]
    objects = read(f"<Annotations>{layer(*regions, region(5, [(1, 2)]), region(0, corners))}</Annotations>")
    *shapes, with_two_vertices = objects.to_shapely()
    assert with_two_vertices is None
    assert [each.geom_type for each in shapes] == ["Polygon"] * 3 + ["LineString"] * 2 + ["Point"]
    assert shapely.area(shapes[:3]) == pytest.approx([100, 100, np.pi * 200], rel=1e-3)
    assert objects.table().extra("is_ellipse").tolist() == [False, False, True, False, False, False, False]
    assert objects.table().classes[0].color == (255, 0, 0)


@pytest.mark.parametrize(
    ("name", "attribute", "text", "expected"),
    [
        ("Stroma", 'Name="CaP"', "a", "Stroma"),
        ("", 'Name="CaP" Value=""', "a", "CaP"),
        ("", 'Name="Description" Value="Necrosis"', "", "Necrosis"),
        ("", 'Name="Description" Value=""', "Mitosis", "Mitosis"),
        ("", 'Name="Description" Value=""', "", "Layer 3"),
    ],
)
def test_an_imagescope_class_is_the_first_label_found(read, name, attribute, text, expected):
    body = layer(region(0, SQUARE, f'Text="{text}"'), name=name, attributes=f"<Attribute {attribute}/>")
    assert read(f"<Annotations>{body}</Annotations>").table().class_names().tolist() == [expected]


def test_negative_regions_cut_their_own_layer_and_spare_islands(read):
    def box(low, high, negative):
        return region("Rectangle", [(low, low), (high, high)], f'NegativeROA="{negative}"', "V")

    first = layer(box(10, 90, 1), box(0, 100, 0), box(20, 80, 0), box(30, 40, 1), box(200, 210, 1), name="A")
    objects = read(f"<Annotations>{first}{layer(box(0, 100, 0), name='B')}</Annotations>", "a.annotations")
    assert shapely.area(objects.to_shapely()).tolist() == [100**2 - 80**2, 60**2 - 10**2, 10**2, 100**2]
    assert objects.table().class_names().tolist() == ["A", "A", "Ignore*", "B"]


def test_a_halo_pen_stroke_is_a_line_unless_it_comes_back(read):
    stroke = [(0, 0), (10, 1), (20, 0), (30, 1)]
    regions = [
        region("Polygon", xy, f'HasEndcaps="{caps}"', "V") for xy, caps in [(SQUARE, 0), (SQUARE, 1), (stroke, 0)]
    ]
    shapes = read(f"<Annotations>{layer(*regions)}</Annotations>").to_shapely()
    assert [each.geom_type for each in shapes] == ["Polygon", "LineString", "LineString"]


def test_ndpa_nanometres_become_pixels_of_the_slide_beside_it(read, tmp_path):
    write_ndpi(tmp_path / "a.ndpi", (-1_000_000, 2_000_000))
    x, y = -1_000_000, 2_000_000  # the middle of the image
    points = "".join(f"<point><x>{x + 500 * a}</x><y>{y + 250 * b}</y></point>" for a, b in SQUARE)
    text = ndpa(
        f'<annotation type="pin"><x>{x}</x><y>{y}</y></annotation>',
        f'<annotation type="circle"><x>{x}</x><y>{y}</y><radius>5000</radius></annotation>',
        f'<annotation type="freehand"><closed>1</closed><pointlist>{points}</pointlist></annotation>',
        f'<annotation type="freehand"><closed>0</closed><pointlist>{points}</pointlist></annotation>',
        f'<annotation type="pointer"><x1>{x}</x1><y1>{y}</y1><x2>{x + 5000}</x2><y2>{y}</y2></annotation>',
        "",
    )
    shapes = read(text, "a.ndpi.ndpa").to_shapely()
    assert [each.geom_type for each in shapes] == ["Point", "Polygon", "Polygon", "LineString", "LineString"]
    square = [200, 100, 210, 110]
    expected = [[200, 100, 200, 100], [190, 80, 210, 120], square, square, [200, 100, 210, 100]]
    assert shapely.bounds(shapes) == pytest.approx(np.array(expected))


def test_ndpa_needs_its_own_slide(read):
    with pytest.raises(InputError, match=r"Put a\.ndpi beside it"):
        read(ndpa(""), "a.ndpi.ndpa")
    with pytest.raises(InputError, match=r"Use the \.ndpi file"):
        read(ndpa(""), "a.ndpi.ndpa", slide=open_slide(np.zeros((9, 9), np.uint8), pixel_size_um=0.5))


def test_ndpa_is_counted_without_its_slide(tmp_path):
    path = tmp_path / "a.ndpi.ndpa"
    path.write_text(ndpa('<annotation type="pin"><x>1</x><y>2</y></annotation>', '<annotation type="unknown"/>'))
    found = summary(path)
    assert (found["objects"], found["by_class"], found["bounds_px"], found["provenance"]) == (2, {"T": 2}, None, None)


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'<!DOCTYPE a [<!ENTITY e0 "x">{BOMB}]><Annotations a="&e9;"/>', "entities"),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "other.txt">]><Annotations>&e;</Annotations>', "entities"),
        ("<a>" * 100_000, "nested more than"),
        (asap("Polygon", SQUARE)[:-30], "not valid XML"),
        ("", "not valid XML"),
        ("<svg/>", "<svg>"),
        ('<annotations><image><polygon points="1,2;3,4;5,9"/></image></annotations>', "not laid out"),
        ("<Annotations><Annotation><Coordinates/></Annotation></Annotations>", "not laid out"),
        ('<Annotations><Annotation><Vertex X="1" Y="2"/></Annotation></Annotations>', "not laid out"),
        (asap("Dot", [("nan", 1)]), "line 2: a coordinate"),
        (asap("Dot", [("", 1)]), "line 2: a coordinate"),
        (asap("Blob", SQUARE), "type 'Blob'"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused_with_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


# Per file: the geometry types, and the classes. Holes are not objects.
SAMPLES = {
    "asap-dot.xml": ({"Point": 1}, {None: 1}),
    "asap-pointset.xml": ({"MultiPoint": 1}, {None: 1}),
    "asap-polygon.xml": ({"Polygon": 1}, {None: 1}),
    "asap_camelyon17_004_node_4.xml": ({"Polygon": 3}, {"Tumor": 3}),
    "halo_types.annotations": ({"Polygon": 5, "LineString": 4, "Point": 1}, {"Layer 1": 10}),
    "halo_findholes.annotations": ({"Polygon": 4}, {"Layer 1": 4}),
    "halo_layers.annotations": ({"Polygon": 4}, {"secondlayer": 2, "myfirstlayer": 1, "thishasafour": 1}),
    "imagescope_TCGA-EJ-5518.xml": ({"Polygon": 4}, {"CaP": 2, "Layer 3": 1, "Layer 4": 1}),
    "microbridge_real.ndpa": ({"Polygon": 10, "LineString": 3}, None),
    "lazyslide_mixed.ndpa": ({"Polygon": 1, "LineString": 1, "Point": 1, None: 1}, None),
}


def test_every_sample_in_the_manifest(data, tmp_path):
    with (data / "formats" / "MANIFEST.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["file"].startswith("xml/")]
    assert len(rows) == len(SAMPLES)
    for row in rows:
        kinds, classes = SAMPLES[row["file"].removeprefix("xml/")]
        objects = read_objects(data / "formats" / row["file"], slide=write_ndpi(tmp_path / "a.ndpi"))
        assert Counter(each and each.geom_type for each in objects.to_shapely()) == kinds, row["file"]
        classes = classes or {each.split("=")[0]: 1 for each in row["by_class"].split(", ")}
        assert Counter(objects.table().class_names()) == classes
        assert len(read_objects(objects.write(tmp_path / "a.geojson"))) == len(objects)
        assert validate(tmp_path / "a.geojson").verdict == "accept"
        counts = summary(data / "formats" / row["file"])
        assert counts["objects"] + counts["holes"] == int(row["objects"])


def test_the_samples_holes_and_areas(data):
    folder = data / "formats" / "xml"
    assert shapely.get_num_interior_rings(read_objects(folder / "halo_findholes.annotations").to_shapely()).sum() == 6
    path = folder / "imagescope_TCGA-EJ-5518.xml"
    recorded = [float(each.get("Area")) for each in ElementTree.parse(path).iter("Region")]
    assert shapely.area(read_objects(path).to_shapely()) == pytest.approx(recorded)
    assert shapely.area(Regions.read(path, classes=["CaP"]).shapes) == pytest.approx(recorded[:2], rel=1e-3)
