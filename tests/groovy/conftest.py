import os

import pytest

from tests.groovy import runner


@pytest.fixture(scope="session")
def run_import():
    if reason := runner.missing_tool():
        (pytest.fail if os.environ.get("QPCELL_REQUIRE_GROOVY") else pytest.skip)(reason)
    with runner.started() as run:
        yield run
