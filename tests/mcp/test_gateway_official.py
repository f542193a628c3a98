"""The official clients, four official servers and the conformance suite, through one gateway."""

import asyncio
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import httpx2
import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from playwright.sync_api import expect

from benchmarks.harness import peer_python
from custos.mcp.gateway.inventory import list_tools
from tests.conftest import program
from tests.mcp.clients import typescript
from tests.mcp.gateway_support import http_gateway, write_config
from tests.mcp.node import node, npm_install
from tests.mcp.support import Setup, http_proxy
from tests.mcp.test_official_clients import conformance
from tests.support.instance import unique

pytestmark = pytest.mark.installs
PATIENT = ("--list-timeout", 100)


def entry(words, **more):
    return {"command": str(words[0]), "args": list(map(str, words[1:])), **more}


def test_a_policy_is_drafted_also_for_tools_that_need_a_capable_client(tmp_path):
    tools = list_tools(write_config(tmp_path, {"a": entry(node("server-everything"))}))["a"]
    names = {tool["name"] for tool in tools}
    assert {"get-roots-list", "trigger-sampling-request", "trigger-elicitation-request"} <= names


async def test_sampling_progress_and_resources_of_two_like_servers(tmp_path, everything):
    async def sample(context, params):
        answer = types.TextContent(type="text", text=params.messages[0].content.text[-8:])
        return types.CreateMessageResult(role="assistant", content=answer, model="scripted")

    async def use(client, server):
        progress, word = [], unique("w")[-8:]

        async def note(done, total, message):
            progress.append(done)

        sampled = await client.call_tool(f"{server}__trigger-sampling-request", {"prompt": word})
        slow = {"duration": 0.3, "steps": 3}
        await client.call_tool(f"{server}__trigger-long-running-operation", slow, progress_callback=note)
        assert word in sampled.content[0].text and progress[:2] == [1, 2]
        assert (await client.get_prompt(f"{server}__simple-prompt")).messages

    servers = {"a": entry(node("server-everything")), "b": {"url": everything}}
    with http_gateway(Setup(tmp_path), servers, *PATIENT) as url:
        async with Client(url, sampling_callback=sample) as client:
            await asyncio.gather(use(client, "a"), use(client, "b"))
            resources = (await client.list_resources()).resources
            for resource in (resources[0], resources[-1]):
                assert (await client.read_resource(str(resource.uri))).contents
        async with Client(url, mode="2026-07-28") as client:
            assert "hi" in (await client.call_tool("b__echo", {"message": "hi"})).content[0].text


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("language", ["python", "typescript"])
def test_four_servers_with_an_approval(tmp_path, instance, everything, open_page, language, transport):
    setup, files = Setup(tmp_path, instance=instance), tmp_path / "files"
    subprocess.run([program("git"), "init", "-q", files], check=True)
    memory = npm_install("mcp-memory", "@modelcontextprotocol/server-memory@2026.8.31")
    # The newest GitPython refuses Debian's git.
    git = peer_python("mcp-git", "mcp-server-git==2026.10.19", "gitpython==3.1.62")
    servers = {
        "files": entry(node("server-filesystem", files)),
        "git": entry([git, "-m", "mcp_server_git"]),
        "memory": entry(
            [memory / ".bin" / "mcp-server-memory"], env={"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}
        ),
        "everything": {"url": everything},
    }
    calls = [
        ["files__write_file", {"path": str(files / "grüße.txt"), "content": "hello"}],
        ["git__git_status", {"repo_path": str(files)}],
        [
            "memory__create_entities",
            {"entities": [{"name": "Oslo", "entityType": "city", "observations": []}]},
        ],
        ["everything__get-sum", {"a": 1, "b": 2}],
    ]
    command = setup.proxy("--config", write_config(tmp_path, servers), *PATIENT)
    headers = {"Authorization": f"Bearer {setup.env['CUSTOS_KEY']}"}

    async def python(url):
        async with httpx2.AsyncClient(headers=headers, timeout=200) as http:
            stdio = StdioServerParameters(**entry(command), env=setup.env)
            async with Client(streamable_http_client(url, http_client=http) if url else stdio) as client:
                tools = [tool.name for tool in (await client.list_tools()).tools]
                results = [(await client.call_tool(*call)).model_dump(by_alias=True) for call in calls]
        return {"tools": tools, "results": results}

    def run(url):
        if language == "python":
            return asyncio.run(python(url))
        if url:
            return typescript("client", calls, url=url, headers=headers)
        return typescript("sdk", calls, command=command, env=setup.env)

    page = open_page(instance, instance.user("reviewer"), "/approvals/")
    listening = http_gateway(setup, servers, *PATIENT) if transport == "http" else nullcontext()
    with listening as url, ThreadPoolExecutor() as pool:
        running = pool.submit(run, url)
        card = page.locator("article", has_text=setup.agent)
        expect(card).to_contain_text("grüße.txt", timeout=120_000)
        assert not (files / "grüße.txt").exists()
        card.get_by_role("button", name="Approve", exact=True).click()
        got = running.result()
    assert {name.split("__")[0] for name in got["tools"]} == set(servers)
    assert "files__move_file" not in got["tools"]
    texts = [result["content"][0]["text"] for result in got["results"]]
    for word, text in zip(["wrote", "Untracked", "Oslo", "is 3"], texts, strict=True):
        assert word in text


@pytest.mark.parametrize("upstream", ["everything", "python_server"])
def test_the_conformance_suite_gives_what_it_gives_through_the_single_proxy(tmp_path, request, upstream):
    url, setup = request.getfixturevalue(upstream), Setup(tmp_path)
    url = url if upstream == "everything" else url[0]
    with http_proxy(setup, url) as through:
        single = conformance(through, tmp_path / "single")
    with http_gateway(setup, {"only": {"url": url}}, *PATIENT) as through:
        gateway = conformance(through, tmp_path / "gateway")
    assert len(single) >= 30 and gateway == single
