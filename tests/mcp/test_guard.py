"""A server built on the `mcp` package, guarding itself."""

import asyncio

import mcp_types as types
import pytest
import uvicorn
from mcp import Client
from mcp.shared.exceptions import MCPError

from custos import Gate
from custos.mcp.guard import AskGate, RequireToken
from tests.mcp.sdk_server import build
from tests.mcp.support import INJECTION, POLICY, TRUST_POLICY, Setup, http_proxy
from tests.support.instance import eventually, free_port

both_revisions = pytest.mark.parametrize("mode", ["legacy", "auto"])


def local_gate(folder, policy=POLICY, **options):
    (folder / "policy.yaml").write_text(policy, encoding="utf-8")
    return Gate.local(folder / "policy.yaml", folder / "ledger.jsonl", **options)


def token_key(folder):
    return (folder / "ledger.token.pub").read_text()


@both_revisions
async def test_asking_the_gate_runs_only_what_it_releases(tmp_path, mode):
    ran = []
    with local_gate(tmp_path) as gate:
        async with Client(build(ran.append, [AskGate(gate)]), mode=mode) as client:
            denied = await client.call_tool("secret")
            assert denied.is_error and "it is secret" in denied.content[0].text
            assert (await client.call_tool("held")).is_error
            await client.call_tool("capped", {"limit": 99})
            await client.call_tool("delete")
    assert ran == ["capped gekürzt 10", "trash  0"]
    assert (tmp_path / "ledger.jsonl").read_text().count('"type":"outcome"') == 2


async def test_asking_the_gate_masks_secrets(tmp_path):
    with local_gate(tmp_path, POLICY + "redact: {patterns: ['hush[0-9]+']}\n") as gate:
        async with Client(build(lambda _: None, [AskGate(gate)])) as client:
            result = await client.call_tool("echo", {"text": "say hush1"})
    assert result.content[0].text.startswith("say ") and "hush" not in result.model_dump_json()


async def test_an_exceptions_cause_is_masked_before_the_server_logs_it(tmp_path, caplog):
    secret = "hush" + "1"

    async def failing(ctx, call_next):
        if ctx.method == "tools/call":
            raise RuntimeError("no such entry") from KeyError(secret)
        return await call_next(ctx)

    with local_gate(tmp_path, POLICY + "redact: {patterns: ['hush[0-9]+']}\n") as gate:
        async with Client(build(print, [AskGate(gate), failing]), mode="legacy") as client:
            with caplog.at_level("ERROR"), pytest.raises(MCPError):
                await client.call_tool("echo")
    assert "KeyError: '[redacted]'" in caplog.text and secret not in caplog.text


async def test_an_approved_call_runs_once_through_input_required(instance, tmp_path):
    setup, ran = Setup(tmp_path, instance=instance), []
    with Gate.connect(instance.url, setup.env["CUSTOS_KEY"]) as gate:
        async with Client(build(ran.append, [AskGate(gate)])) as client:
            voting = asyncio.to_thread(setup.vote, "approve")
            result, _ = await asyncio.gather(client.call_tool("held_twice"), voting)
    assert (result.content[0].text, ran) == ("done", ["held_twice None", "held_twice half"])
    assert (len(setup.records()), len(setup.records("outcome"))) == (1, 2)


@both_revisions
async def test_a_cancelled_call_loses_its_card(instance, tmp_path, mode):
    setup, ran = Setup(tmp_path, instance=instance), []
    with Gate.connect(instance.url, setup.env["CUSTOS_KEY"]) as gate:
        async with Client(build(ran.append, [AskGate(gate)]), mode=mode) as client:
            held = asyncio.create_task(client.call_tool("held"))
            await asyncio.to_thread(eventually, setup.cards)
            held.cancel()
            await asyncio.to_thread(eventually, lambda: not setup.cards(), 15)
    assert ran == []


async def test_output_taints_the_session(tmp_path):
    with local_gate(tmp_path, TRUST_POLICY) as gate:
        async with Client(build(print, [AskGate(gate)])) as client:
            assert not (await client.call_tool("fetch", {"text": INJECTION})).is_error
            assert (await client.call_tool("fetch")).is_error


@both_revisions
async def test_resources_and_prompts_are_calls_and_a_rewrite_is_told(tmp_path, mode):
    ran = []
    with local_gate(tmp_path) as gate:
        async with Client(build(ran.append, [AskGate(gate)]), mode=mode) as client:
            assert (await client.read_resource("test://notes/a")).contents[0].text == "a"
            with pytest.raises(MCPError, match="no-secret-uris"):
                await client.read_resource("test://notes/secret")
            assert "limit is 10" in (await client.call_tool("capped", {"limit": 99})).content[-1].text
        async with Client(build(ran.append, [RequireToken(token_key(tmp_path))]), mode=mode) as client:
            with pytest.raises(MCPError, match="no Custos token"):
                await client.read_resource("test://notes/b")
    assert ran == ["note a", "capped gekürzt 10"]


@pytest.mark.parametrize("way", ["prompt", "sampling"])
async def test_a_prompt_or_a_sampling_request_taints_the_session(tmp_path, way):
    async def sample(context, params):
        text = {"type": "text", "text": "fine"}
        return types.CreateMessageResult(role="assistant", content=text, model="scripted")

    with local_gate(tmp_path, TRUST_POLICY + "  test_sampling: {risk: low, output: trusted}\n") as gate:
        async with Client(build(print, [AskGate(gate)]), mode="legacy", sampling_callback=sample) as client:
            if way == "prompt":
                await client.get_prompt("quote", {"text": INJECTION})
            else:
                assert not (await client.call_tool("test_sampling", {"prompt": INJECTION})).is_error
            assert (await client.call_tool("fetch")).is_error


async def test_nothing_runs_while_custos_is_down():
    ran = []
    with Gate.connect(f"http://127.0.0.1:{free_port()}", "key", timeout=0.2) as gate:
        async with Client(build(ran.append, [AskGate(gate)])) as client:
            assert "no answer from Custos" in (await client.call_tool("echo")).content[0].text
    assert ran == []


@both_revisions
async def test_a_token_releases_its_own_call_once(tmp_path, mode):
    ran = []
    with local_gate(tmp_path) as gate:
        meta = {"custos_token": gate.authorize("echo", {"text": "a"}, token=True).token}
    async with Client(build(ran.append, [RequireToken(token_key(tmp_path))]), mode=mode) as client:
        attempts = [
            ("echo", "a", None),
            ("secret", "a", meta),
            ("echo", "b", meta),
            *[("echo", "a", meta)] * 2,
        ]
        texts = [(await client.call_tool(t, {"text": x}, meta=m)).content[0].text for t, x, m in attempts]
    for text, part in zip(
        texts, ["no Custos token", "another tool", "other arg", "a", "used before"], strict=True
    ):
        assert part in text
    assert ran == ["echo a 0"]


async def test_a_server_that_demands_tokens_serves_the_proxy_and_nobody_else(tmp_path):
    setup, port, ran = Setup(tmp_path, POLICY.replace("held*", "held")), free_port(), []
    upstream = f"http://127.0.0.1:{port}/mcp"
    with http_proxy(setup, upstream) as url:
        app = build(ran.append, [RequireToken(token_key(tmp_path / "client-home"))]).streamable_http_app()
        server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_level="error"))
        serving = asyncio.create_task(server.serve())
        await asyncio.to_thread(eventually, lambda: server.started)
        async with Client(url) as client:
            assert (await client.call_tool("held_twice")).content[0].text == "done"
            assert not (await client.call_tool("capped", {"limit": 99})).is_error
        async with Client(upstream) as client:
            assert (await client.call_tool("echo")).is_error
        server.should_exit = True
        await serving
    assert ran == ["held_twice None", "held_twice half", "capped gekürzt 10"]
