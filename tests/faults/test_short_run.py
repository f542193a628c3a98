"""Every kind of fault once, on one installation. The cluster's runs where the suite runs on that profile."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.conftest import lacks, program
from tests.faults.faults import FAULTS
from tests.faults.installation import CHECKOUT, FAKETIME
from tests.faults.race import race
from tests.faults.trial import plan, trial

PROFILE = "cluster" if os.environ.get("CUSTOS_TEST_POSTGRES") else "embedded"
RELEASED = "084185d"


class Bench:
    """Keeps an installation for the next test, unless this one may have left it broken."""

    def __init__(self):
        self.stack, self._trial = ExitStack(), None

    def forget(self):
        self._trial = None

    @contextmanager
    def use(self, **options):
        running, self._trial = self._trial, None
        if running is None or options:
            self.stack.close()
            running = self.stack.enter_context(trial(PROFILE, **options))
        yield running
        self._trial = running


@pytest.fixture(scope="module")
def bench():
    FAKETIME or lacks("libfaketime")
    if PROFILE == "cluster":
        program("redis-server")
    with (made := Bench()).stack:
        yield made


@pytest.mark.slow
def test_calls_are_held_across_an_upgrade(bench):
    """A copy without the project's history has only itself to upgrade from, which needs no migration."""
    look = shutil.which("git") and subprocess.run(["git", "cat-file", "-e", RELEASED], cwd=CHECKOUT)
    commit = RELEASED if look and look.returncode == 0 else None
    with bench.use(commit=commit) as running:
        report = running.inject("upgrade", 1)
        assert report.findings == []
        assert report.detail.startswith("no migrations") == (commit is None)


@pytest.mark.parametrize(("kind", "seed"), plan(PROFILE, len(FAULTS[PROFILE]), seed=1))
def test_the_promises_hold_through(bench, kind, seed):
    with bench.use() as running:
        report = running.inject(kind, seed)
        assert report.findings == []
        assert report.calls > 2


def test_the_whole_ledger_then_agrees_with_the_whole_history(bench):
    with bench.use() as running:
        if not running.history.attempts:
            running.inject("kill_worker", 1)
        assert running.audit() == []


def test_callers_who_race_for_a_limit_neither_pass_it_nor_lose_a_share(bench):
    with bench.use() as running:
        report = race(running.site, [("kill_web", 1), ("commit_saved_but_failed", 2)])
        assert report.findings == []
        assert report.full and report.given_back
    bench.forget()  # Its ledger now holds calls that its history lacks.
