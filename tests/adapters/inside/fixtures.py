import json
import os
from pathlib import Path

import pytest

from custos import Gate
from tests.adapters.inside.world import World

POLICY = Path(__file__).with_name("policy.yaml")

pytest.register_assert_rewrite("tests.adapters.inside.contract", "tests.adapters.inside.pausing")


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CUSTOS_HOME", str(tmp_path / "custos"))


@pytest.fixture
def world():
    return World()


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.jsonl"


@pytest.fixture
def gate(ledger, world):
    """A local gate whose reviewer approves payments up to 100, and nothing else."""

    def review(call):
        world.held.append(call.tool)
        world.on_review()
        return call.args.get("amount", 101) <= 100

    with Gate.local(POLICY, ledger, on_approve=review) as gate:
        yield gate


@pytest.fixture
def records(ledger):
    def records(**fields):
        found = map(json.loads, ledger.read_text().splitlines())
        return [record for record in found if fields.items() <= record.items()]

    return records


@pytest.fixture
def server():
    return json.loads(os.environ["CUSTOS_TEST_SERVER"])
