"""Forks that a host does not announce, with transcripts in the form in which the hosts write them."""

import json
from uuid import uuid4

import pytest

from tests.hook.support import POLICY, Hook
from tests.mcp.support import INJECTION, Setup

PARENT, FORK = str(uuid4()), str(uuid4())
outputs = pytest.mark.parametrize("output", ["fine", INJECTION], ids=["clean", "injected"])


def write(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))


@outputs
def test_a_copilot_fork_has_its_parents_taint(tmp_path, output):
    hook = Hook(Setup(tmp_path, POLICY), host="copilot-cli", resident=True)
    hook.setup.env.pop("COPILOT_HOME", None)
    call = {"toolName": "WebFetch", "toolArgs": {}}
    for event in ({"prompt": "Go"}, call, {**call, "toolResult": output}):
        hook.reply({"sessionId": PARENT, **event})
    data = {"infoType": "fork", "message": f'Forked from "Go" ({PARENT}) as "Go (fork)" ({FORK}).'}
    write(
        tmp_path / f"home/.copilot/session-state/{FORK}/events.jsonl", {"type": "session.info", "data": data}
    )
    hook.reply({"sessionId": FORK, "prompt": "Again"})
    hook.reply({"sessionId": FORK, **call})
    assert (hook.setup.records()[-1]["decision"] == "allow") == (output == "fine")


@outputs
def test_a_gemini_checkpoint_brings_its_taint_into_a_running_session(tmp_path, output):
    hook = Hook(Setup(tmp_path, POLICY), host="gemini-cli", resident=True)

    def send(session, name, **fields):
        fields.update(session_id=session, transcript_path=str(tmp_path / session), tool_name="WebFetch")
        hook.reply({"hook_event_name": name, "tool_input": {}, "prompt": "Go", **fields})

    for name in ("BeforeAgent", "BeforeTool", "AfterTool"):
        send(PARENT, name, tool_response=output)
    send(FORK, "BeforeAgent")
    result = {"type": "user", "content": [{"functionResponse": {"id": "call_1"}}]}
    write(tmp_path / PARENT, {"type": "gemini", "toolCalls": [{"id": "call_1"}]}, result)
    write(tmp_path / FORK, result)
    for name in ("BeforeAgent", "BeforeTool"):
        send(FORK, name)
    assert (hook.setup.records()[-1]["decision"] == "allow") == (output == "fine")


@pytest.mark.parametrize("prompt_id", ["p-1", 'p"1'])
@outputs
def test_an_announced_fork_is_traced_by_a_prompt_in_its_transcript(tmp_path, output, prompt_id):
    hook = Hook(Setup(tmp_path, POLICY), resident=True)
    for session, id, read in (str(uuid4()), "p-", INJECTION), (PARENT, prompt_id, output):
        hook.session = session
        hook.prompt("Go", prompt_id=id)
        hook.use("WebFetch", read)
    hook.session, transcript = FORK, tmp_path / "fork.jsonl"
    transcript.write_text(f'{{"promptId":"{prompt_id}"}}\n{{"sessionId":"{FORK}"}}\n')
    hook.reply(hook.event("SessionStart", source="fork"))
    hook.reply(hook.event("PreToolUse", tool_name="WebFetch", tool_input={}, transcript_path=str(transcript)))
    assert (hook.setup.records()[-1]["decision"] == "allow") == (output == "fine")
