"""The long commands give way to a busy gate, and to no idle one."""

import time
from itertools import count
from types import SimpleNamespace

import pytest

from ledger import pacing, store
from tests.ledger.events import decision, sealed
from tests.ledger.test_archiving import run


@pytest.mark.parametrize("growth, rests", [(0, False), (1000, True)])
def test_archiving_and_verifying_rest_only_while_the_ledger_grows(
    ledger, tmp_path, monkeypatch, growth, rests
):
    sealed(*(decision(at=1_600_000_000) for _ in range(5)))
    slept, sizes = [], count(0, growth)
    clock = SimpleNamespace(monotonic=count(0, 2).__next__, time=time.time, sleep=slept.append)
    monkeypatch.setattr(pacing, "time", clock)
    monkeypatch.setattr(pacing, "store", SimpleNamespace(size=sizes.__next__))
    assert f"Archived {store.size()} records" in run("archive", tmp_path / "a", "--before", "2999-01-01")
    assert bool(slept) == rests
    slept.clear()
    assert run("verify", "--archive", tmp_path / "a").startswith("OK")
    assert bool(slept) == rests


@pytest.mark.parametrize("age, rests", [(60, False), (1, True)])
def test_at_its_start_it_goes_by_the_age_of_the_last_records(ledger, monkeypatch, age, rests):
    sealed(*(decision(at=1_600_000_000) for _ in range(100)))
    slept = []
    clock = SimpleNamespace(monotonic=count().__next__, time=lambda: 1_600_000_000 + age, sleep=slept.append)
    monkeypatch.setattr(pacing, "time", clock)
    pacing.Pace().step()
    assert slept == [4] * rests
