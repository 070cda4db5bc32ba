import os
from pathlib import Path

import pytest
from hypothesis import settings

import qpcell  # noqa: F401 (before any test imports ONNX Runtime, whose telemetry it turns off)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which is not part of the project."""
    folder = Path(os.environ.get("QPCELL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the real data: set QPCELL_DATA to its folder")
    return folder
