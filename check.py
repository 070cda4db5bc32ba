"""Run every check: style, types, layers and tests. Arguments go to pytest."""

import subprocess
import sys
from pathlib import Path

CHECKS = {
    "ruff check": ["-m", "ruff", "check"],
    "ruff format": ["-m", "ruff", "format", "--check"],
    "mypy": ["-m", "mypy"],
    # import-linter has no `python -m`, and its script is on PATH only in an activated environment.
    "lint-imports": ["-c", "from importlinter.cli import lint_imports_command as main; main()"],
    "pytest": ["-m", "pytest", *sys.argv[1:]],
}

if __name__ == "__main__":
    root = Path(__file__).parent
    failed = [name for name, arguments in CHECKS.items() if subprocess.call([sys.executable, *arguments], cwd=root)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
