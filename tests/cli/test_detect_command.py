import gzip
import json
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import shapely

import qpcell
from tests import tissue
from tests.command import QPCELL, run_qpcell


@pytest.fixture
def slide(tmp_path):
    return tissue.save_slide(tmp_path / "gewébe 1.ome.tif", tissue.brightfield()[0])


def test_the_command_writes_what_python_does_and_says_what_it_chose(tmp_path, slide):
    done = run_qpcell("detect", slide, "-o", tmp_path / "out/cells.geojson", "--overlay", tmp_path / "picture.png")
    cells = qpcell.detect(slide, tmp_path / "python.geojson")

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n") == 1
    assert f"{len(cells)} cells" in done.stdout
    assert "H&E" in done.stderr
    written = (tmp_path / "out/cells.geojson").read_bytes()
    assert written == (tmp_path / "python.geojson").read_bytes()
    assert tmp_path.name.encode() not in written
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["cells.geojson"]
    provenance = json.loads(written)["qpcell"]
    assert (provenance["slide"]["name"], provenance["version"]) == ("gewébe 1", qpcell.__version__)
    assert provenance["model"]["name"] == "brightfield"

    picture = cv2.imread(str(tmp_path / "picture.png"))
    zoom = picture.shape[1] / 400
    x, y = (shapely.get_coordinates(cells.to_shapely(nucleus=True)) * zoom).astype(int).T
    blue, green, red = picture[y, x].astype(int).T
    assert (green > np.maximum(red, blue)).mean() > 0.95


def test_a_folder_of_slides_goes_on_past_a_bad_one(tmp_path, slide):
    (tmp_path / "broken.svs").write_bytes(b"not an image")
    options = ["--nuclei-only", "--no-measurements", "--format", "geojson.gz", "--format", "csv"]
    done = run_qpcell("detect", tmp_path, "-o", tmp_path / "out", *options)

    assert done.returncode == 1
    assert "broken" in done.stderr
    features = json.loads(gzip.decompress((tmp_path / "out/gewébe 1.geojson.gz").read_bytes()))["features"]
    assert {json.dumps(feature["properties"]) for feature in features} == {'{"objectType": "detection"}'}
    assert (tmp_path / "out/gewébe 1.csv").read_text("utf-8").count("\n") == len(features) + 1


@pytest.mark.parametrize("fault", ["missing", "empty", "truncated", "text"])
def test_a_bad_slide_gives_one_line_and_no_output(tmp_path, slide, fault):
    contents = {"empty": b"", "truncated": slide.read_bytes()[:150_000], "text": b"hello\n" * 99}
    bad = tmp_path / "bad.tif"
    if fault in contents:
        bad.write_bytes(contents[fault])
    done = run_qpcell("detect", bad, "-o", tmp_path / "cells.geojson")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert "bad.tif" in done.stderr
    assert not (tmp_path / "cells.geojson").exists()


def test_an_unwritable_destination_is_found_before_the_work(tmp_path, slide):
    (tmp_path / "file").write_text("")
    done = run_qpcell("detect", slide, "-o", tmp_path / "file/cells.geojson")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "Cannot write" in done.stderr


def test_inputs_and_other_peoples_files_are_not_overwritten(tmp_path, slide):
    regions = tissue.save_regions(tmp_path / "drawn.geojson", (shapely.box(0, 0, 99, 99), None))
    before = regions.read_bytes()
    with pytest.raises(qpcell.OutputError, match="would overwrite the input"):
        qpcell.detect(slide, regions, regions=regions, overwrite=True)
    with pytest.raises(qpcell.OutputError, match="--overwrite"):
        qpcell.detect(slide, regions)
    assert regions.read_bytes() == before
    qpcell.detect(slide, regions, overwrite=True)
    assert len(qpcell.detect(slide, regions)) == len(qpcell.read_objects(regions)) > 1


@pytest.mark.parametrize("arguments", [["-o", "cells.geojson"], ["-o", "out", "--regions", "r.geojson"]])
def test_one_file_for_several_slides_is_wrong_usage(tmp_path, slide, arguments):
    tissue.save_regions(tmp_path / "r.geojson", (shapely.box(0, 0, 99, 99), None))
    other = tissue.save_slide(tmp_path / "other.ome.tif", tissue.brightfield()[0])
    done = run_qpcell("detect", slide, other, *arguments, cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_stops_cleanly_and_leaves_no_result(tmp_path):
    slide = tissue.save_slide(tmp_path / "big.ome.tif", np.tile(tissue.real_tissue(), (8, 8, 1)))
    command = [*QPCELL, "detect", slide, "-o", tmp_path / "out/cells.geojson", "--workers", "1"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and not list(tmp_path.glob("out/*/*.tile")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        stderr = process.communicate()[1]
    assert process.returncode == 130
    assert "Interrupted" in stderr
    assert "Traceback" not in stderr
    assert not [*tmp_path.glob("out/*.geojson"), *tmp_path.glob("out/*.partial")]


def test_the_demo_finds_cells_and_names_what_it_wrote(tmp_path):
    done = run_qpcell("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert all(path.name in done.stdout for path in (tmp_path / "qpcell-demo").iterdir())
    assert len(qpcell.read_objects(tmp_path / "qpcell-demo/qpcell-demo.geojson")) > 100


def test_help_loads_no_heavy_library():
    script = "import sys, qpcell.cli.app; print(*{'numpy', 'rich', 'jinja2', 'msgspec'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
