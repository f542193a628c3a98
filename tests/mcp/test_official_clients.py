"""The official clients, servers and conformance suite, through the proxy."""

import asyncio
import json
import subprocess
import sys
from contextlib import nullcontext

import mcp_types as types
import pytest
from mcp import Client

from tests.mcp.clients import over_stdio, typescript
from tests.mcp.node import node
from tests.mcp.support import HERE, Setup, http_proxy

pytestmark = pytest.mark.installs


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_python_client_with_the_everything_server(tmp_path, everything, transport):
    setup, progress = Setup(tmp_path), []

    async def sample(context, params):
        answer = types.TextContent(type="text", text="from the client's model")
        return types.CreateMessageResult(role="assistant", content=answer, model="scripted")

    async def note(done, total, message):
        progress.append(done)

    stdio = nullcontext(over_stdio(setup, node("server-everything")))
    with stdio if transport == "stdio" else http_proxy(setup, everything) as target:
        async with Client(target, sampling_callback=sample) as client:
            assert "echo" in [tool.name for tool in (await client.list_tools()).tools]
            assert (await client.list_prompts()).prompts and (await client.list_resources()).resources
            assert "世界" in (await client.call_tool("echo", {"message": "世界"})).content[0].text
            assert "it is secret" in (await client.call_tool("get-env")).content[0].text
            sampled = await client.call_tool("trigger-sampling-request", {"prompt": "hi"})
            assert "from the client's model" in sampled.content[0].text
            slow = {"duration": 0.3, "steps": 3}
            await client.call_tool("trigger-long-running-operation", slow, progress_callback=note)
    assert progress[:2] == [1, 2]
    assert [record["decision"] for record in setup.records()] == ["allow", "deny", "allow", "allow"]
    assert all(record["definition"] for record in setup.records())
    assert [record["status"] for record in setup.records("outcome")] == ["ok"] * 3


@pytest.mark.parametrize(("library", "transport"), [("sdk", "stdio"), ("sdk", "http"), ("client", "http")])
def test_the_typescript_clients_with_the_everything_server(tmp_path, everything, library, transport):
    setup, calls = Setup(tmp_path), [["get-sum", {"a": 1, "b": 2}], ["get-env", {}]]
    if transport == "stdio":
        got = typescript(library, calls, command=setup.proxy("--", *node("server-everything")), env=setup.env)
    else:
        with http_proxy(setup, everything) as url:
            got = typescript(library, calls, url=url)
    added, denied = got["results"]
    assert "get-sum" in got["tools"] and "is 3" in added["content"][0]["text"] and denied["isError"]


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_both_clients_speak_the_new_revision(tmp_path, instance, python_server, ran, transport):
    setup = Setup(tmp_path, instance=instance)
    command = [sys.executable, str(HERE / "sdk_server.py"), str(python_server[1].parent)]
    stdio = nullcontext(over_stdio(setup, command))
    with stdio if transport == "stdio" else http_proxy(setup, python_server[0]) as target:
        async with Client(target) as client:
            assert client.protocol_version == "2026-07-28"
            assert (await client.call_tool("secret")).is_error
            voting = asyncio.to_thread(setup.vote, "approve")
            result, _ = await asyncio.gather(client.call_tool("held_twice"), voting)
        where = (
            {"url": target}
            if transport == "http"
            else {"command": setup.proxy("--", *command), "env": setup.env}
        )
        got = typescript("client", [["echo", {"text": "é"}], ["secret", {}]], **where)
    assert (result.content[0].text, got["revision"], got["results"][1]["isError"]) == (
        "done",
        "2026-07-28",
        True,
    )
    assert ran() == ["held_twice None", "held_twice half", "echo é 0"]
    assert [record["decision"] for record in setup.records()].count("needs_approval") == 1


def conformance(url, folder):
    """Each check's status."""
    subprocess.run([*node("conformance"), "server", "--url", url, "-o", folder], stdout=subprocess.DEVNULL)
    return {
        check["id"]: check["status"]
        for path in folder.rglob("checks.json")
        for check in json.loads(path.read_text())
    }


@pytest.mark.parametrize("upstream", ["everything", "python"])
def test_the_conformance_suite_gives_the_same_results(tmp_path, request, upstream):
    url = (
        request.getfixturevalue("everything")
        if upstream == "everything"
        else request.getfixturevalue("python_server")[0]
    )
    direct = conformance(url, tmp_path / "direct")
    with http_proxy(Setup(tmp_path), url) as through:
        proxied = conformance(through, tmp_path / "proxied")
    assert len(direct) >= 30
    if upstream == "everything":
        # It has no check of Host and Origin. The proxy must have one, since it hides them from the upstream.
        assert direct["localhost-host-rebinding-rejected"] == "FAILURE"
        direct["localhost-host-rebinding-rejected"] = "SUCCESS"
    else:
        assert {direct[f"tools-call-{name}"] for name in ("sampling", "elicitation", "with-progress")} == {
            "SUCCESS"
        }
    assert proxied == direct
