import json
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Literal, Unpack

import numpy as np
import pytest
import shapely

import qpcell
from qpcell.batches.batch import each_outcome
from qpcell.batches.jobs import _bundled_models, examined, plan_jobs
from qpcell.pipeline.progress import no_progress
from tests import tissue
from tests.batches.builders import contents, save_slides, stop_at, summary
from tests.command import QPCELL

# Stands for a decoder that dies on one file. It acts only in the processes that qpcell starts.
FAULTS = """
import os, sys
def hook(event, arguments):
    if event == "open" and "crash.tif" in str(arguments[0]):
        os.abort()
if "serve()" in " ".join(sys.orig_argv):
    sys.addaudithook(hook)
"""


def test_bad_slides_and_a_crash_do_not_stop_a_script_without_a_main_guard(tmp_path):
    save_slides(tmp_path / "in", "=1+1 <b>é.tif" if os.name == "posix" else "=1+1 é.tif", "crash.tif", "z.tif")
    (tmp_path / "in/empty.svs").touch()
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    (tmp_path / "script.py").write_text(
        "import qpcell\nprint([each.error is None for each in qpcell.batch(['in/*.*', 'gone.tif'], 'out')])"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)

    assert done.stdout == "[True, False, False, True, False]\n", done.stderr
    rows = summary(tmp_path / "out")
    assert [row["status"] for row in rows] == ["done", "failed", "failed", "failed", "done"]
    assert rows[0]["slide"].startswith("'=1+1")
    for row, reason in zip(rows[1:4], ["crashed", "empty", "gone.tif"], strict=True):
        assert reason in row["error"]
    assert int(rows[4]["cells"]) == len(json.loads((tmp_path / "out/z.geojson").read_bytes())["features"]) > 10
    page = (tmp_path / "out/index.html").read_text("utf-8")
    assert "<b>" not in page
    assert 'href="z.geojson"' in page


def test_slides_with_one_name_get_their_own_outputs(tmp_path):
    slides = save_slides(tmp_path, "x/a.tif", "y/A.tif", "x/b.tif", "x/b.ome.tif", "x/summary.tif")
    outcomes = qpcell.batch([*slides, slides[0]], tmp_path / "out", formats="csv")
    assert [each.name for each in outcomes] == ["x_a", "y_A", "b_tif", "b_ome_tif", "x_summary"]
    counts = [each.files[0].read_text("utf-8").count("\n") - 1 for each in outcomes]
    assert counts == [each.rows[0]["cells"] for each in outcomes] == sorted(set(counts))


def test_a_later_run_adds_its_slide_but_not_over_another_of_that_name(tmp_path):
    first, second, namesake = save_slides(tmp_path, "x/a.tif", "x/b.tif", "y/a.tif")
    qpcell.batch(first, tmp_path / "out")
    qpcell.batch(second, tmp_path / "out")
    assert [row["slide"] for row in summary(tmp_path / "out")] == ["a", "b"]
    with pytest.raises(qpcell.OutputError, match="another slide named a"):
        qpcell.batch(namesake, tmp_path / "out")
    assert qpcell.batch(shutil.move(tmp_path / "x", tmp_path / "moved") / "a.tif", tmp_path / "out")[0].skipped


def test_only_what_decides_the_result_has_a_slide_run_again(tmp_path):
    (slide,), out = save_slides(tmp_path, "a.tif"), tmp_path / "out"
    (tmp_path / "regions").mkdir()
    regions = tissue.save_regions(tmp_path / "regions/a.geojson", (shapely.box(0, 0, 80, 128), "Tumor"))
    model = shutil.copy(qpcell.__path__[0] + "/models/brightfield.onnx", tmp_path / "own.onnx")
    options = {"regions": regions.parent, "model": f"{model}:threshold=0.5"}

    def ran(**more):
        options.update(more)
        (outcome,) = qpcell.batch(slide, out, **options)
        assert outcome.error is None
        return not outcome.skipped

    assert ran()
    assert not ran(workers=1)
    tissue.save_regions(tmp_path / "regions/other.geojson", (shapely.box(0, 0, 9, 9), None))
    assert not ran()
    for change in (
        lambda: options.update(expansion_um=3),
        lambda: save_slides(tmp_path, "a.tif", seed=5),
        lambda: tissue.save_regions(regions, (shapely.box(0, 0, 90, 128), "Tumor")),
        lambda: os.utime(model, (0, 0)),
        lambda: qpcell.detect(slide, out / "a.geojson", nuclei_only=True),
        (out / "a.geojson").unlink,
    ):
        change()
        assert (ran(), ran()) == (True, False)


@pytest.mark.parametrize("coarse_times", [False, True])
@pytest.mark.parametrize("name", ["a.geojson", "a.csv"])
def test_an_edited_file_is_kept_until_overwriting_is_asked_for(tmp_path, monkeypatch, name, coarse_times):
    if coarse_times:
        utime = os.utime
        monkeypatch.setattr(os, "utime", lambda path, ns: utime(path, (0, ns[1] // 10**9 - 2)))
    (slide,), path = save_slides(tmp_path, "a.tif"), tmp_path / "out" / name
    options = {"formats": path.suffix[1:]}
    assert qpcell.batch(slide, path.parent, nuclei_only=True, **options)[0].error is None
    assert qpcell.batch(slide, path.parent, **options)[0].error is None
    edited = path.read_bytes().replace(b"7", b"8")
    path.write_bytes(edited)

    assert qpcell.batch(slide, path.parent, **options)[0].skipped
    assert "edited" in str(qpcell.batch(slide, path.parent, expansion_um=2, **options)[0].error)
    assert tmp_path.name not in summary(path.parent)[0]["error"]
    with pytest.raises(qpcell.OutputError, match="edited"):
        qpcell.detect(slide, path)
    assert path.read_bytes() == edited
    assert qpcell.batch(slide, path.parent, overwrite=True, **options)[0].error is None
    assert path.read_bytes() != edited


def test_a_summary_that_is_not_ours_is_refused_before_the_work(tmp_path):
    (slide,) = save_slides(tmp_path, "a.tif")
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(qpcell.OutputError, match="--overwrite"):
        qpcell.batch(slide, tmp_path)
    assert sorted(contents(tmp_path)) == ["a.tif", "summary.csv"]


def test_a_copied_folder_is_explained_and_goes_on_without_running_a_slide_again(tmp_path):
    slides, copy = save_slides(tmp_path, "a.tif"), tmp_path / "copy"
    qpcell.batch(slides, tmp_path / "out")
    shutil.copytree(tmp_path / "out", copy, copy_function=shutil.copyfile)
    with pytest.raises(qpcell.OutputError, match=r"is a copy.*Move summary\.csv away"):
        qpcell.batch(slides, copy)
    (copy / "summary.csv").unlink()
    assert qpcell.batch(slides, copy)[0].skipped
    assert contents(copy) == contents(tmp_path / "out")
    assert "copied" in str(qpcell.batch(slides, copy, nuclei_only=True)[0].error)


def test_results_of_an_earlier_run_never_pass_for_current_ones(tmp_path, caplog):
    (a, b, namesake), out = save_slides(tmp_path, "a.tif", "b.tif", "y/a.tif"), tmp_path / "out"
    qpcell.batch(b, out)
    qpcell.detect(b, out / "b.geojson", pixel_size_um=0.25)
    qpcell.batch(a, out)
    assert [row["slide"] for row in summary(out)] == ["a"]

    qpcell.batch(a, out, formats="csv", nuclei_only=True)
    assert "out of date: a.geojson" in caplog.text
    a.write_bytes(b"damaged")
    qpcell.batch(a, out, formats="csv")
    assert summary(out)[0]["error"].endswith("out of date: a.csv.")
    with pytest.raises(qpcell.OutputError, match="another slide named a"):
        qpcell.batch(namesake, out, formats="csv")


def test_a_name_that_another_run_takes_meanwhile_is_not_written_over(tmp_path):
    (first, late, other), out = save_slides(tmp_path, "a.tif", "x/b.tif", "y/b.tif"), tmp_path / "out"
    outcomes = each_outcome([first, late], out, "detect", lambda _: nullcontext(no_progress), {"workers": 1})
    next(outcomes)
    (kept,) = qpcell.batch(other, out)
    before = kept.files[0].read_bytes()
    assert ["another slide named b" in str(each.error) for each in outcomes] == [True]
    assert kept.files[0].read_bytes() == before
    assert summary(out)[1]["cells"] == str(kept.rows[0]["cells"])


def test_an_interrupted_batch_says_what_was_not_run(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        qpcell.batch(save_slides(tmp_path, "a.tif", "b.tif"), tmp_path / "out", progress=stop_at(0))
    assert [row["status"] for row in summary(tmp_path / "out")] == ["not run", "not run"]


def test_a_sheet_gives_each_slide_its_regions_and_pixel_size(tmp_path):
    save_slides(tmp_path / "in", "a.tif", "b.tif", "c.tif")
    left, inner = shapely.box(0, 0, 80, 128), shapely.box(0, 0, 40, 128)
    tissue.save_regions(tmp_path / "a regions.geojson", (left, "@Tumor"), (inner, "Stroma"))
    (tmp_path / "sheet.csv").write_text(
        "\ufeffOur study\n\nSlide ;Regions;Pixel size (µm);Nuclei only;Patient\r\n"
        "in\\a.tif;a regions.geojson;;;X\r\n in/b.tif;;0,45;yes;Y\r\n;;;;\r\nin/c.tif;;450;;Z\r\n",
        "utf-8",
    )
    a, b, c = qpcell.batch(tmp_path / "sheet.csv", tmp_path / "out")

    centres = shapely.centroid(qpcell.read_objects(a.files[0]).to_shapely())
    expected = [("", len(centres)), ("'@Tumor", len(centres)), ("Stroma", shapely.contains(inner, centres).sum())]
    assert [(row["region"], int(row["cells"])) for row in summary(tmp_path / "out")[:3]] == expected
    assert shapely.contains(left, centres).all()
    assert qpcell.read_objects(b.files[0]).provenance["slide"]["pixel_size_um"] == 0.45
    assert "nuclei" in b.headline
    assert "not believable" in str(c.error)


@pytest.mark.parametrize(
    ("command", "column", "option"),
    [
        ("ihc", "Threshold", "thresholds"),
        ("ihc", "thresholds", "thresholds"),
        ("her2", "min-area", "min_area_um2"),
        ("her2", "Max area (µm²)", "max_area_um2"),
    ],
)
def test_a_sheet_names_an_option_as_the_command_or_python_does(tmp_path, command, column, option):
    save_slides(tmp_path, "a.tif")
    (tmp_path / "sheet.csv").write_text(f"slide,{column}\na.tif,0.2\n", "utf-8")
    (job,) = plan_jobs(command, [tmp_path / "sheet.csv"], {})
    assert job.options == {option: 0.2}


def test_an_assay_gets_its_own_options_from_a_sheet_and_a_folder_of_its_own(tmp_path, monkeypatch):
    def assay(slide, output, *, ihc: Literal["0", "2+"] | None = None, least: int = 1, **_: Unpack[qpcell.Options]):
        (output / "a.html").write_text("report")
        rows = [{"score": ihc, "least": least, "ratio": float("nan"), "change": -1.5}]
        return SimpleNamespace(rows=rows, headline="scored", files=[output / "a.html"])

    monkeypatch.setattr(qpcell, "assay", assay, raising=False)
    (slide,) = save_slides(tmp_path, "a.tif")
    (tmp_path / "sheet.csv").write_text("slide,IHC,least\na.tif,2+,20\n")
    qpcell.batch(tmp_path / "sheet.csv", tmp_path / "out", "assay")
    assert list(summary(tmp_path / "out")[0].values()) == ["a", "", "done", "2+", "20", "", "-1.5", ""]
    with pytest.raises(qpcell.OutputError, match="results of 'qpcell assay'"):
        qpcell.batch(slide, tmp_path / "out")
    qpcell.detect(slide, tmp_path / "cells/a.geojson")
    with pytest.raises(qpcell.OutputError, match="results of 'qpcell detect'"):
        qpcell.batch(slide, tmp_path / "cells", "assay")


@pytest.mark.parametrize(
    "options",
    [{"command": "evaluate"}, {"colour": 1}, {"pixel_size_um": 1e9}, {"name": "../a"}, {"scheduler": "many"}],
)
def test_wrong_usage_is_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(qpcell.UsageError):
        qpcell.batch(tmp_path / "a.tif", tmp_path / "out", **options)
    assert not contents(tmp_path)


def test_two_runs_into_one_folder_do_each_small_image_once(tmp_path):
    pixels = tissue.brightfield(96, 96)[0]
    for number in range(16):
        tissue.save_slide(tmp_path / f"{number:02}.tif", pixels)
    command = [*QPCELL, "detect", tmp_path, "-o", tmp_path / "out", "--workers"]
    runs = [subprocess.Popen([*command, workers], stdout=subprocess.PIPE, text=True) for workers in "12"]
    lines = [line for run in runs for line in run.communicate()[0].splitlines()]

    assert [run.returncode for run in runs] == [0, 0]
    assert (len(lines), sum("done earlier" in line for line in lines)) == (32, 16)
    assert len(contents(tmp_path / "out")) == 16 + 2
    assert [row["cells"] for row in summary(tmp_path / "out")] == [str(len(qpcell.detect(tmp_path / "00.tif")))] * 16


@pytest.mark.parametrize("option", ["regions", "reference", "control"])
def test_an_assays_other_inputs_decide_its_result_too(tmp_path, option):
    slides = save_slides(tmp_path, "a.tif", "b.tif")
    (path := tmp_path / "input.geojson").write_text("one")
    jobs = plan_jobs("ploidy", slides[:1], {option: path})
    before = examined(jobs)[0].key
    assert examined(jobs)[0].key == before
    path.write_text("another")
    assert examined(jobs)[0].key != before
    if option != "control":
        with pytest.raises(qpcell.UsageError, match="several slides"):
            qpcell.batch(slides, tmp_path / "out", "ploidy", **{option: path})


def test_only_a_slides_own_file_in_a_folder_of_references_decides_its_result(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.geojson").write_text("one")
    jobs = plan_jobs("ploidy", save_slides(tmp_path / "in", "a.tif", "b.tif"), {"reference": tmp_path})
    before = [job.key for job in examined(jobs)]
    (tmp_path / "b.geojson").write_text("another")
    assert [job.key == old for job, old in zip(examined(jobs), before, strict=True)] == [True, False]


def test_a_summary_that_another_program_holds_open_loses_no_slide(tmp_path, monkeypatch):
    def replace(path, target, real=Path.replace):
        if target.name == "summary.csv":
            raise PermissionError(13, "Access is denied")
        return real(path, target)

    slides = save_slides(tmp_path, "a.tif")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        with pytest.raises(qpcell.OutputError, match="Close it"):
            qpcell.batch(slides, tmp_path / "out")
    assert qpcell.batch(slides, tmp_path / "out")[0].skipped
    assert summary(tmp_path / "out")[0]["status"] == "done"


def test_a_second_run_does_not_take_the_first_ones_results_for_slides(tmp_path):
    save_slides(tmp_path, "a.tif")
    (first,) = qpcell.batch(tmp_path, tmp_path, formats=["ome.tif", "csv"])
    assert [path.name for path in first.files] == ["a.ome.tif", "a.csv"]
    for named in (tmp_path, tmp_path / "**/*.tif", sorted(tmp_path.glob("[!.]*"))):
        assert [(each.name, each.skipped) for each in qpcell.batch(named, tmp_path, formats=["ome.tif", "csv"])] == [
            ("a", True)
        ]


def test_a_folder_with_no_slide_is_one_failure_among_others(tmp_path):
    (slide,), out = save_slides(tmp_path, "a.tif"), tmp_path / "out"
    for folder in (tmp_path / "half copied.zarr", out):
        folder.mkdir()
    outcomes = qpcell.batch([tmp_path / "half copied.zarr", out, slide], out)
    assert ["holds no slides" in str(each.error) for each in outcomes] == [True, False]
    assert [row["status"] for row in summary(out)] == ["done", "failed"]
    with pytest.raises(qpcell.InputError, match="holds no slides"):
        qpcell.batch(tmp_path / "half copied.zarr", out)


def test_options_that_suit_one_slide_but_not_another_do_not_end_the_batch(tmp_path):
    for name, channels in {"a": ["DAPI", "FITC", "TRITC"], "b": ["FITC", "Cy5", "TRITC"]}.items():
        pixels = np.dstack([tissue.fluorescence(160, 160)[0]] * 3)
        tissue.save_slide(tmp_path / f"{name}.ome.tif", pixels, 0.25, channels)
    a, b = qpcell.batch(tmp_path, tmp_path / "out", "her2", channel=0, her2="FITC", cep17="TRITC", all_tumour=True)
    assert (a.error, type(b.error)) == (None, qpcell.UsageError)


def test_a_mirax_file_and_its_folder_are_one_slide(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a.mrxs").touch()
    assert [job.name for job in plan_jobs("detect", sorted(tmp_path.iterdir()), {})] == ["a"]


def test_installing_the_same_models_again_has_no_slide_run_again(tmp_path, monkeypatch):
    def key(name, change=b""):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.onnx").write_bytes(bytes(200_000) + change.ljust(9))
        os.utime(tmp_path / name / "a.onnx", (0, len(name)))
        monkeypatch.setattr("qpcell.batches.jobs.MODELS_FOLDER", tmp_path / name)
        monkeypatch.setattr("qpcell.batches.jobs._bundled_models", _bundled_models.__wrapped__)
        return examined(plan_jobs("detect", [tmp_path / "a.tif"], {}))[0].key

    assert key("first") == key("second") != key("retrained", b"other")


def test_a_model_that_no_slide_could_use_is_one_error(tmp_path):
    with pytest.raises(qpcell.InputError, match=r"missing\.onnx"):
        qpcell.batch(save_slides(tmp_path, "a.tif", "b.tif"), tmp_path / "out", model=tmp_path / "missing.onnx")
    assert not (tmp_path / "out").exists()
