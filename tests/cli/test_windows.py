"""Two things that happen on Windows, brought about on any system."""

import os
import subprocess
import sys

import pytest
from PIL import Image
from skimage.data import immunohistochemistry

from tests.command import QPCELL, run_qpcell

# Windows refuses to rename onto a file that another program, such as Excel, holds open.
LOCKED = """
import os, sys
replace = os.replace
def refuse(source, target, **options):
    if os.path.basename(target) == "cells.csv":
        raise PermissionError(13, "Access is denied", str(target))
    replace(source, target, **options)
os.replace = refuse
from qpcell.cli.app import main
main()
"""


@pytest.fixture
def slide(tmp_path):
    path = tmp_path / "é 試料.png"
    Image.fromarray(immunohistochemistry()[:192, :192]).save(path)
    return path


def test_a_cp1252_console_shows_what_it_can(slide, tmp_path):
    def run(*arguments):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        return subprocess.run([*QPCELL, *arguments], capture_output=True, encoding="cp1252", env=environment)

    done = run("ihc", slide, "-o", tmp_path / "out", "--pixel-size", "0.5")
    assert done.returncode == 0
    assert done.stdout.startswith("é \\u8a66\\u6599: ")
    assert (tmp_path / "out" / "é 試料.html").exists()
    assert "é \\u8a66\\u6599.svs" in run("info", slide.with_suffix(".svs")).stderr


def test_a_locked_output_gives_one_line_and_keeps_the_earlier_file(slide, tmp_path):
    output = tmp_path / "cells.csv"
    arguments = ["detect", slide, "-o", output, "--pixel-size", "0.5"]
    assert run_qpcell(*arguments).returncode == 0
    earlier = output.read_bytes()
    locked = subprocess.run([sys.executable, "-c", LOCKED, *arguments, "--nuclei-only"], capture_output=True, text=True)
    assert (locked.returncode, output.read_bytes(), list(tmp_path.rglob("*.partial"))) == (1, earlier, [])
    assert "Traceback" not in locked.stderr
    (line,) = [line for line in locked.stderr.splitlines() if line.startswith("Error")]
    assert "cells.csv" in line
    assert "close" in line.lower()
