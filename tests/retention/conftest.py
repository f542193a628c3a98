import time

import pytest
import time_machine

from decisions import pruning
from ledger import jobs
from policies.actions import publish
from tests.approvals.conftest import admin, ana, ben  # noqa: F401
from tests.approvals.office import Bot
from tests.ledger.conftest import home, ledger  # noqa: F401
from tests.retention.traffic import DAYS, POLICY


@pytest.fixture
def clock():
    """It starts on the hour, so that a test's decisions are always counted under the same hours."""
    with time_machine.travel((time.time() // 3600 + 1) * 3600) as traveller:
        yield traveller


@pytest.fixture
def retention(ledger, settings, tmp_path, monkeypatch):  # noqa: F811
    settings.CUSTOS_ARCHIVE_DIR, settings.CUSTOS_ARCHIVE_DAYS = str(tmp_path / "archives"), DAYS
    monkeypatch.setattr(pruning, "REST", 0)
    monkeypatch.setattr(jobs, "SCHEDULED_REST", 0)


@pytest.fixture
def bot(ledger):  # noqa: F811
    publish(POLICY, by="root")
    return Bot("bot")
