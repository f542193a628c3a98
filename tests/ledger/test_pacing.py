"""The long commands give way to a busy gate, and to no idle one."""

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
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=count(0, 2).__next__, sleep=slept.append))
    monkeypatch.setattr(pacing, "store", SimpleNamespace(size=sizes.__next__))
    assert f"Archived {store.size()} records" in run("archive", tmp_path / "a", "--before", "2999-01-01")
    assert bool(slept) == rests
    slept.clear()
    assert run("verify", "--archive", tmp_path / "a").startswith("OK")
    assert bool(slept) == rests
