from pathlib import Path

import pytest

from custos import Gate
from custos.evidence.exports import open_export
from custos.evidence.replay import Replay
from custos.evidence.verify import verify
from custos.hooks.events import Event
from custos.hooks.hosts import HOSTS
from custos.hooks.session import Session
from custos.hooks.settings import Options
from custos.policy import load_policy

POLICY = load_policy("{version: 1, id: open, default: allow, tools: {Read: {risk: low}}}")


@pytest.mark.parametrize("step", ["custos.trust.scanner.scan", "custos.Gate.finish", "removing its note"])
def test_a_hook_that_is_stopped_at_any_step_leaves_one_outcome(tmp_path, monkeypatch, step):
    monkeypatch.setenv("CUSTOS_HOME", str(tmp_path))

    def hook(kind, use):
        event = Event(kind, "session", tool="Read", call=use, output="text")
        options = Options("claude-code", policy="policy.yaml")
        session = Session(
            "session", HOSTS["claude-code"], options, {}, lambda: Gate.local(POLICY, attest=False)
        )
        session.before(event, print, lambda: 0) if kind == "before" else session.after(event)

    def stopped(*_, **__):
        raise KeyboardInterrupt

    def keeping_what_is_owed(path, unlink=Path.unlink, **options):
        (stopped if path.name.startswith("owed") else unlink)(path, **options)

    hook("before", "first")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if step == "removing its note":
            patch.setattr(Path, "unlink", keeping_what_is_owed)
        else:
            patch.setattr(step, stopped)
        hook("after", "first")
    hook("before", "second")
    assert verify(open_export(), replay=Replay()).problem is None
    assert (tmp_path / "ledger.jsonl").read_text().count('"type":"outcome"') == 1
