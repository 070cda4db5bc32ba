"""Running the real command."""

import subprocess
import sys

QPCELL = [sys.executable, "-m", "qpcell"]


def run_qpcell(*arguments, **options):
    return subprocess.run([*QPCELL, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
