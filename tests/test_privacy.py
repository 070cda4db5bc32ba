import os
import subprocess
import sys

import pytest

PROGRAMS = {
    "api": "import qpcell; qpcell.demo('demo')",
    "command": "import sys; from qpcell.cli.app import main; sys.argv[1:] = ['demo']; main()",
    "training": "import qpcell_export.onnx_file",
}


@pytest.mark.skipif(sys.platform == "win32", reason="HOME does not move the user's folders")
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_library_keeps_telemetry_in_the_users_folders(tmp_path, name):
    """ONNX Runtime spares machines that look like CI, so the environment holds nothing else."""
    home = tmp_path / "home"
    home.mkdir()
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    subprocess.run([sys.executable, "-B", "-c", PROGRAMS[name]], cwd=tmp_path, env=environment, check=True)
    assert not list(home.iterdir())
