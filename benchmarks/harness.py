"""What the benchmarks share: the data folder, timing a whole command, and printing a table."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

DATA = Path(os.environ.get("QPCELL_DATA", Path(__file__).parents[2] / "shared" / "data"))
QPCELL = [sys.executable, "-m", "qpcell"]

# A child inherits its parent's peak memory at the fork, so a fresh, small interpreter does the measuring.
_STOPWATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"\\n{time.perf_counter() - start} {peak if sys.platform == 'darwin' else peak * 1024}", end="")
sys.exit(status)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    stdout: str


def run_timed(command: Sequence[str | Path], repeats: int = 1) -> Timing:
    """Run a command from start to exit, and return the fastest of the runs. Needs Linux or macOS."""
    timings = []
    for _ in range(repeats):
        done = subprocess.run([sys.executable, "-c", _STOPWATCH, *command], capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        stdout, _, figures = done.stdout.rpartition("\n")
        seconds, peak_bytes = map(float, figures.split())
        timings.append(Timing(seconds, peak_bytes / 1e6, stdout))
    return min(timings, key=lambda timing: timing.seconds)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print("\n| " + " | ".join(header) + " |\n|" + " --- |" * len(header), flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
