import random
import shutil
import sys
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import qpcell
from qpcell.pipeline import tiling
from qpcell.pipeline.tile import CellFinder
from tests import tissue
from tests.batches.builders import contents, stop_at
from tests.command import QPCELL, run_qpcell

OPTIONS = {"tile_size_px": 100, "workers": 1}
TILES = 9


@pytest.fixture
def slide(tmp_path):
    return tissue.save_slide(tmp_path / "a.tif", tissue.real_tissue()[:300, :300])


@pytest.fixture
def tiles_run(monkeypatch):
    cores, find = [], CellFinder.__call__
    monkeypatch.setattr(CellFinder, "__call__", lambda self, core: cores.append(core) or find(self, core))
    return cores


def interrupt(slide, output, share=0.6):
    with pytest.raises(KeyboardInterrupt):
        qpcell.detect(slide, output, progress=stop_at(share), **OPTIONS)
    assert not output.exists()


@pytest.mark.parametrize(
    ("name", "checkpoint_s"), [("a.geojson", 10), ("a.geojson", 0), ("a.geojson.gz", 10), ("a.csv", 10)]
)
def test_a_resumed_run_does_only_the_rest_and_gives_the_same_bytes(
    tmp_path, slide, tiles_run, monkeypatch, name, checkpoint_s
):
    monkeypatch.setattr(tiling, "_CHECKPOINT_S", checkpoint_s)
    count = len(qpcell.detect(slide, tmp_path / "whole" / name, **OPTIONS))
    interrupt(slide, tmp_path / "out" / name, 0.3)
    interrupt(slide, tmp_path / "out" / name, 0.45)
    tiles_run.clear()
    cells = qpcell.detect(slide, tmp_path / "out" / name, **OPTIONS)
    assert (len(tiles_run), len(cells), len(cells.table())) == (TILES - 6, count, count)
    del cells
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.parametrize("change", ["slide", "setting"])
def test_tiles_of_another_slide_or_setting_are_not_used(tmp_path, slide, tiles_run, change):
    interrupt(slide, tmp_path / "out/a.geojson")
    if change == "slide":
        tissue.save_slide(slide, tissue.real_tissue()[1:301, :300])
    tiles_run.clear()
    qpcell.detect(slide, tmp_path / "out/a.geojson", measurements=change == "slide" or "all", **OPTIONS)
    assert len(tiles_run) == TILES
    assert list(contents(tmp_path / "out")) == ["a.geojson"]


def test_damaged_tiles_and_checkpoints_change_nothing(tmp_path, slide, monkeypatch):
    monkeypatch.setattr(tiling, "_CHECKPOINT_S", 0)
    qpcell.detect(slide, tmp_path / "whole/a.geojson", **OPTIONS)
    interrupt(slide, tmp_path / "stopped/a.geojson", 0.85)
    for seed in range(6):
        rng, out = random.Random(seed), shutil.copytree(tmp_path / "stopped", tmp_path / str(seed))
        for path in sorted(out.glob("*/*")):
            data = bytearray(path.read_bytes())
            if path.name == "geojson" or rng.random() < 0.2:
                del data[rng.randrange(len(data)) :]
            elif rng.random() < 0.3:
                data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
            path.write_bytes(data)
        qpcell.detect(slide, out / "a.geojson", **OPTIONS)
        assert contents(out) == contents(tmp_path / "whole")


def test_a_killed_batch_leaves_no_process_or_partial_file_and_resumes(tmp_path, slide):
    tissue.save_slide(tmp_path / "b.tif", np.tile(tissue.real_tissue(), (2, 1, 1)))
    qpcell.batch(tmp_path, tmp_path / "whole", **OPTIONS)
    arguments = ["detect", tmp_path, "-o", tmp_path / "out", "--tile-size", "100", "--workers", "1"]
    with psutil.Popen([*QPCELL, *arguments]) as process:
        while process.poll() is None and not list(tmp_path.glob("out/*/12.tile")):
            time.sleep(0.01)
        children = process.children()
        process.kill()
    assert children
    assert not psutil.wait_procs(children, timeout=30)[1]
    assert not (tmp_path / "out/b.geojson").exists()

    done = run_qpcell(*arguments)
    assert "done earlier" in done.stdout
    assert "b: resuming" in done.stderr
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_write_that_fails_is_one_line_and_the_run_resumes(tmp_path, slide):
    import resource

    qpcell.detect(slide, tmp_path / "whole/a.geojson", **OPTIONS)
    limit = (tmp_path / "whole/a.geojson").stat().st_size // 2
    arguments = ["detect", slide, "-o", tmp_path / "out/a.geojson", "--tile-size", "100"]
    done = run_qpcell(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(f"Error: Cannot write {tmp_path / 'out/a.geojson'}")
    assert list(tmp_path.glob("out/*/*.tile"))
    qpcell.detect(slide, tmp_path / "out/a.geojson", **OPTIONS)
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_too_little_space_is_found_before_the_first_tile(tmp_path, slide, tiles_run, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5000))
    with pytest.raises(qpcell.OutputError, match="Free some space"):
        qpcell.detect(slide, tmp_path / "out/a.geojson")
    assert (tiles_run, contents(tmp_path / "out")) == ([], {})


def test_an_assay_resumes_in_processes_with_the_same_files(tmp_path, slide, caplog):
    qpcell.batch(slide, tmp_path / "whole", "ihc", **OPTIONS)
    with pytest.raises(KeyboardInterrupt):
        qpcell.batch(slide, tmp_path / "out", "ihc", progress=stop_at(0.6), **OPTIONS)
    with caplog.at_level("INFO"):
        qpcell.batch(slide, tmp_path / "out", "ihc", scheduler="processes", **OPTIONS)
    assert "resuming" in caplog.text
    assert len(contents(tmp_path / "out")) == 4
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
