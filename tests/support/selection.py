"""A pytest plugin that chooses the quick tests.

A test is slow if it is marked so, or `tests/slow.txt` names it. `scripts/test --all --pick-slow 300` writes
that file, with as many of the slowest tests as leave 300 seconds of work for the quick run's processes.
"""

import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

import pytest

SLOW = Path(__file__).parents[1] / "slow.txt"
ALWAYS_QUICK = ("tests/site/test_main_job.py",)
_shared_setup = []


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="unless tests are named, skip `slow` and `installs`"
    )
    parser.addoption("--all", action="store_true", help="undo --quick")
    parser.addoption("--pick-slow", type=float, metavar="SECONDS", help="write tests/slow.txt from this run")


def pytest_configure(config):
    chosen = config.option.all or config.option.markexpr or config.option.file_or_dir
    if config.option.quick and not chosen:
        config.option.markexpr = "not slow and not installs"
    if config.option.pick_slow and not hasattr(config, "workerinput"):
        config.pluginmanager.register(Timings(config.option.pick_slow))


def _function(nodeid):
    return nodeid.partition("[")[0]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    listed = set(SLOW.read_text().split())
    for item in items:
        if item.get_closest_marker("slow") or item.get_closest_marker("installs"):
            item.user_properties.append(("marked", True))
        if listed & {_function(item.nodeid), item.nodeid.partition("::")[0]}:
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(fixturedef):
    start = time.monotonic()
    try:
        return (yield)
    finally:
        if fixturedef.scope != "function":
            _shared_setup.append(time.monotonic() - start)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Leaving a test out saves none of the time of a shared fixture that it happened to start."""
    report = yield
    report.shared_seconds = min(sum(_shared_setup), report.duration)
    _shared_setup.clear()
    return report


class Timings:
    def __init__(self, budget):
        self.budget, self.total = budget, 0.0
        self.seconds = defaultdict(lambda: defaultdict(float))

    def pytest_runtest_logreport(self, report):
        if not dict(report.user_properties).get("marked"):
            self.total += report.duration
            own = report.duration - getattr(report, "shared_seconds", 0)
            self.seconds[_function(report.nodeid)][report.nodeid] += own

    def pytest_sessionfinish(self):
        slow = []
        for name in sorted(self.seconds, key=lambda name: -mean(self.seconds[name].values())):
            if self.total > self.budget and not name.startswith(ALWAYS_QUICK):
                slow.append(name)
                self.total -= sum(self.seconds[name].values())
        SLOW.write_text("".join(f"{name}\n" for name in sorted(slow)))
