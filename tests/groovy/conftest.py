import os
from functools import partial

import pytest

from tests.groovy import runner


@pytest.fixture(scope="session")
def run_script(tmp_path_factory):
    if reason := runner.missing_tool():
        (pytest.fail if os.environ.get("QPCELL_REQUIRE_GROOVY") else pytest.skip)(reason)
    with runner.started(tmp_path_factory.mktemp("scripts")) as run:
        yield run


@pytest.fixture
def run_import(run_script):
    return partial(run_script, "import")
