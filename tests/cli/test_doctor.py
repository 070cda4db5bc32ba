import json
import subprocess
import sys

from tests import tissue

# Any use of the network ends the process.
OFFLINE = """
import os, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo", "socket.sendto") and os._exit(9))
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
from qpcell.cli.app import main
main()
"""


def offline(*arguments, without=""):
    return subprocess.run([sys.executable, "-c", OFFLINE, without, *arguments], capture_output=True, text=True)


def test_doctor_names_the_remedy_for_what_is_missing():
    done = offline("doctor", "--json", without="pydicom distributed")
    findings = {finding["name"]: finding for finding in json.loads(done.stdout)}
    assert done.returncode == 0
    assert [findings[name]["status"] for name in ("cpu", "brightfield", "DICOM")] == ["ok", "ok", "absent"]
    assert ".[cluster]" in findings["Dask clusters"]["detail"]


def test_doctor_works_in_a_broken_installation():
    done = offline("doctor", without="onnxruntime distributed")
    assert done.returncode == 1
    assert "broken  onnxruntime" in done.stdout


def test_detect_uses_no_network(tmp_path):
    slide = tissue.save_slide(tmp_path / "a.tif", tissue.brightfield(96, 96)[0])
    done = offline("detect", slide, "-o", tmp_path / "out", without="distributed")
    assert done.returncode == 0, done.stderr
    assert "Running on" in done.stderr
