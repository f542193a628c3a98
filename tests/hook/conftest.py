import pytest

from tests.hook.support import POLICY, Hook, stop_helpers
from tests.mcp.support import Setup


@pytest.fixture(autouse=True)
def no_helper_is_left(tmp_path):
    yield
    stop_helpers(tmp_path)


@pytest.fixture
def hook(tmp_path):
    return Hook(Setup(tmp_path, POLICY), resident=True)


@pytest.fixture
def remote(tmp_path, instance):
    return Setup(tmp_path, POLICY, instance)


@pytest.fixture(params=["local", "server"])
def either(request, tmp_path):
    instance = request.getfixturevalue("instance") if request.param == "server" else None
    return Hook(Setup(tmp_path, POLICY, instance), resident=True)
