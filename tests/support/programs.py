"""Outside programs that some tests need."""

import os
import shutil

import pytest


def lacks(what):
    """Skip a test whose outside program is not installed. Under `.ci/run` everything must be."""
    (pytest.fail if os.environ.get("CUSTOS_TEST_NO_SKIPS") else pytest.skip)(f"needs {what}")


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or lacks(names[0])
