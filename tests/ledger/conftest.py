import shutil

import pytest

from accounts.actions import add_user
from custos.evidence.records import COMMAND_LINE
from ledger import bootstrap, keys, recording
from tests.ledger.events import POLICY_FILES


@pytest.fixture
def home(settings, tmp_path):
    """A CUSTOS_HOME of the test's own, so that it may rotate and lose keys."""
    (tmp_path / "home" / "keys").mkdir(parents=True)
    shutil.copy(keys.path(keys.SECRET), tmp_path / "home" / "keys")
    settings.CUSTOS_HOME = tmp_path / "home"
    return settings.CUSTOS_HOME


@pytest.fixture
def ledger(db, home):
    """A ledger that holds record 0. Add `transactional_db` where commits must be real."""
    bootstrap.create_or_check()
    recording.keep_policy(POLICY_FILES)


@pytest.fixture
def auditor(client, ledger):
    """A client that is signed in as one. Adding the user is record 1, still waiting."""
    client.force_login(add_user("ada", roles=["auditor"], by=COMMAND_LINE))
    return client
