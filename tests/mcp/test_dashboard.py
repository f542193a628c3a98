"""From an official client, through the proxy and a reviewer's browser, to the real filesystem server."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client
from playwright.sync_api import expect

from tests.mcp.clients import over_stdio, typescript
from tests.mcp.node import node
from tests.mcp.support import Setup


@pytest.mark.installs
@pytest.mark.parametrize("language", ["python", "typescript"])
def test_a_write_to_the_filesystem_server_waits_for_the_dashboard(tmp_path, instance, open_page, language):
    setup, files = Setup(tmp_path, instance=instance), tmp_path / "files"
    files.mkdir()
    path, server = str(files / "grüße.txt"), node("server-filesystem", files)
    calls = [
        ["write_file", {"path": path, "content": "hello"}],
        ["read_text_file", {"path": path}],
        ["move_file", {"source": path, "destination": path + ".moved"}],
    ]

    async def python():
        async with Client(over_stdio(setup, server)) as client:
            return [(await client.call_tool(*call)).model_dump(by_alias=True) for call in calls]

    def run():
        if language == "python":
            return asyncio.run(python())
        return typescript("sdk", calls, command=setup.proxy("--", *server), env=setup.env)["results"]

    page = open_page(instance, instance.user("reviewer"), "/approvals/")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        card = page.locator("article", has_text=setup.agent)
        expect(card).to_contain_text("grüße.txt", timeout=120_000)
        assert list(files.iterdir()) == []
        card.get_by_role("button", name="Approve", exact=True).click()
        _, read, moved = running.result()
    assert (read["content"][0]["text"], moved["isError"]) == ("hello", True)
    assert [file.name for file in files.iterdir()] == ["grüße.txt"]
