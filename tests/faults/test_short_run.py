"""Every kind of fault once, on one installation. The cluster's runs where the suite runs on that profile."""

import os

import pytest

from tests.conftest import lacks, program
from tests.faults.faults import FAULTS
from tests.faults.installation import FAKETIME
from tests.faults.trial import plan, trial

PROFILE = "cluster" if os.environ.get("CUSTOS_TEST_POSTGRES") else "embedded"


@pytest.fixture(scope="module")
def running():
    FAKETIME or lacks("libfaketime")
    if PROFILE == "cluster":
        program("redis-server")
    with trial(PROFILE) as started:
        yield started


@pytest.mark.parametrize(("kind", "seed"), plan(PROFILE, len(FAULTS[PROFILE]), seed=1))
def test_the_promises_hold_through(running, kind, seed):
    report = running.inject(kind, seed)
    assert report.findings == []
    assert report.calls > 2


def test_the_whole_ledger_then_agrees_with_the_whole_history(running):
    if not running.history.attempts:
        running.inject("kill_worker", 1)
    assert running.audit() == []
