import json
import subprocess
import sys

import numpy as np
import pytest
import tifffile

from qpcell.cli import app, bridge

SHOWN = {"width": 80, "height": 60, "channels": 3, "z_count": 1, "t_count": 1}
DEFAULT = {"Stain 1": "Hematoxylin", "Values 1": "0.65111 0.70119 0.29049", "Stain 2": "DAB"}
DEFAULT |= {"Values 2": "0.26917 0.56824 0.77759", "Background": " 255 255 255"}


def write(path, *heights):
    with tifffile.TiffWriter(path) as tiff:
        for height in heights:
            size = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
            tiff.write(np.zeros((height, 80, 3), np.uint8), photometric="rgb", metadata=size)
    return str(path)


@pytest.mark.parametrize(
    ("name", "heights", "series", "expected"),
    [
        ("a.ome.tif", (60, 60), 1, 1),
        ("a.ome.tif", (60, 70), 1, None),
        ("a.tif", (70, 60), 0, 1),
        ("a.tif", (60, 60), 1, None),
        ("a.tif", (61,), None, None),
    ],
)
def test_reads_a_file_itself_only_if_sure_of_the_series(tmp_path, name, heights, series, expected):
    path = write(tmp_path / name, *heights)
    assert bridge.locate(path, series, None, **SHOWN) == (expected and [path, f"--series={expected}"])


def test_is_not_sure_of_a_series_whose_number_is_another_ones_name(tmp_path):
    path = str(tmp_path / "a.ome.tif")
    with tifffile.TiffWriter(path) as tiff:
        for name in "12":
            tiff.write(np.zeros((60, 80, 3), np.uint8), photometric="rgb", metadata={"Name": name})
    assert [bridge.locate(path, series, None, **SHOWN) for series in (0, 1)] == [[path, "--series=0"], None]


def test_offers_the_commands_that_take_slides():
    found = {each["name"]: each for each in bridge.analyses()}
    assert (found["detect"]["rescores"], found["ihc"]["rescores"], "compare" in found) == (False, True, False)
    assert {"ihc", "ihc --marker ki67"} <= set(found["ihc"]["choices"])


def test_qupaths_pixel_size_wins(tmp_path):
    path = write(tmp_path / "a.ome.tif", 60)
    assert bridge.locate(path, 0, [0.5, 0.5], **SHOWN) == [path, "--series=0"]
    assert bridge.locate(path, 0, [0.25, 0.25], **SHOWN) == [path, "--series=0", "--pixel-size=0.25"]
    assert bridge.locate(path, 0, [0.25, 0.5], **SHOWN) is None  # only an export can carry two


def test_passes_stains_only_if_they_are_the_users_own_and_the_command_takes_them(monkeypatch):
    monkeypatch.setattr(app, "main", lambda: None)
    monkeypatch.setattr(sys, "argv", ["qpcell"])

    def arguments(analysis, stains, options=""):
        bridge.run(analysis, ["a.svs"], "BRIGHTFIELD_H_DAB", json.dumps(stains), options)
        return sys.argv[2:]

    own = DEFAULT | {"Background": "240 240 240"}
    assert arguments("ihc --marker er", DEFAULT) == ["a.svs", "--stain=hdab", "--marker", "er"]
    assert arguments("detect", own)[-1] == f"--stain-vectors={json.dumps(own)}"
    assert arguments("qc", own) == ["a.svs", "--stain=hdab"]
    assert arguments("detect", DEFAULT, r'--model "C:\O' "'" r'Neill\a #1.onnx"')[-1] == r"C:\O'Neill\a #1.onnx"


def test_an_open_quotation_mark_is_explained():
    request = {"task": "run", "analysis": "detect", "arguments": [], "image_type": "", "stains": None, "options": '"a'}
    command = [sys.executable, "-m", "qpcell.cli.bridge"]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    assert (done.returncode, done.stderr.partition(" is ")[0]) == (1, "Error: A quotation mark in the options")


def test_the_summary_of_a_project_keeps_names_as_text(tmp_path):
    (tmp_path / "=1+1").mkdir()
    (tmp_path / "=1+1" / "summary.csv").write_text("slide,status,shift\n'=1+1,done,-2\n", "utf-8")
    bridge.combine(str(tmp_path), {"@b": "-3 is no series."})
    assert (tmp_path / "summary.csv").read_text("utf-8-sig").splitlines() == [
        "image,slide,status,shift,error",
        "'=1+1,'=1+1,done,-2,",
        "'@b,,failed,,'-3 is no series.",
    ]
