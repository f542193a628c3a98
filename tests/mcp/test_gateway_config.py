"""The `mcpServers` file in each client's spelling, and moving a client's servers behind the gateway."""

import json
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from custos.errors import InvalidInput
from custos.mcp.gateway.config import load_servers
from tests.mcp.gateway_support import scripted
from tests.mcp.support import Setup
from tests.support.instance import CUSTOS

CLAUDE = """{"mcpServers": {
  "files": {"type": "stdio", "command": "npx", "args": ["-y", "${PACKAGE:-fs}"], "env": {"PORT": "80"}},
  "web": {"type": "http", "url": "https://web.example/mcp", "headers": {"X-Key": "${WEB_KEY}"}}}}"""
CURSOR = """{"mcpServers": {
  "files": {"command": "npx -y fs", "env": {"PORT": 80}, "autoApprove": ["read"]},
  "off": {"command": "${UNSET}", "disabled": true},
  "custos": {"command": "custos", "args": ["proxy", "--config", "mcp.json"]},
  "web": {"url": "https://web.example/mcp", "headers": {"X-Key": "${env:WEB_KEY}"}}}}"""
VS_CODE = """\ufeff// My servers\r
{"inputs": [{"id": "web-key"}], "servers": {\r
  "files": {"command": "npx", "args": ["-y", "fs",], "envFile": "${workspaceFolder}/.env"}, /* local */\r
  "web": {"type": "http", "url": "https://web.example/mcp", "headers": {"X-Key": "${input:web-key}"}},\r
}}"""


@pytest.mark.parametrize("text", [CLAUDE, CURSOR, VS_CODE])
def test_each_clients_spelling_gives_the_same_servers(tmp_path, monkeypatch, text):
    monkeypatch.setenv("WEB_KEY", "k")
    monkeypatch.setenv("INPUT_WEB_KEY", "k")
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text('# A comment\nexport PORT="80" # another\n')
    (path := tmp_path / ".vscode" / "mcp.json").write_bytes(text.encode())
    files, web = load_servers(path)
    assert (files.name, files.command, files.args, files.env["PORT"]) == ("files", "npx", ["-y", "fs"], "80")
    assert (web.url, web.headers) == ("https://web.example/mcp", {"X-Key": "k"})


@pytest.mark.parametrize(
    ("servers", "cause"),
    [
        ('"a": {"command": "${NOT_SET}"}', "the variable NOT_SET is not set"),
        ('"a": {"comand": "x"}', "unknown field `comand`"),
        ('"a": {"command": "x", "args": "-y"}', "Expected `array`"),
        ('"a": {"command": "x", "shared": "no"}', "Expected `bool`"),
        ('"a": {"command": "x", "excludeTools": ["rm"]}', "deny tools in the policy"),
        ('"a": {"url": "web.example"}', "must start with http"),
        ('"a": {"url": "ws://web.example", "type": "ws"}', "`type` must be"),
        ('"a": {"command": "x"}, "a": {"command": "y"}', "could get one name"),
        ('"a": {"command": "x"}, "a__b": {"command": "y"}', "could get one name"),
        ('"a": {"command": "x"} "b": {}', "line 1 column"),
        ("", "with a server in it"),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, servers, cause):
    (path := tmp_path / "mcp.json").write_text(f'{{"mcpServers": {{{servers}}}}}')
    with pytest.raises(InvalidInput, match=cause):
        load_servers(path)


async def test_install_moves_a_clients_servers_behind_the_gateway_and_back(tmp_path):
    setup, settings = Setup(tmp_path), tmp_path / "mcp.json"
    server = json.dumps(scripted(tmp_path / "a", env={"TOKEN": "${env:A_TOKEN}"}))
    before = f'// Mine\r\n{{"mcpServers": {{\r\n\t"a": {server} // kept\r\n}}, "theme": 1}}\r\n'.encode()
    settings.write_bytes(before)

    def run(*words):
        subprocess.run([*CUSTOS, *words, "--yes"], env=setup.env | {"HOME": str(tmp_path)}, check=True)

    for _ in range(2):
        run("install", "--mcp", settings, *setup.options)
    [(name, entry)] = json.loads(settings.read_text().removeprefix("// Mine"))["mcpServers"].items()
    assert (name, entry["env"]["A_TOKEN"]) == ("custos", "${env:A_TOKEN}")
    entry["env"]["A_TOKEN"] = "from the client"
    async with Client(StdioServerParameters(**entry)) as client:
        assert json.loads((await client.call_tool("a__env")).content[0].text)["TOKEN"] == "from the client"
        assert (await client.call_tool("a__secret")).is_error
    run("uninstall")
    assert settings.read_bytes() == before


def test_a_file_whose_servers_were_moved_names_their_new_place(tmp_path):
    gateway = {"command": "custos", "args": ["proxy", "--config", "/moved/mcp.json"]}
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"custos": gateway}}))
    with pytest.raises(InvalidInput, match=r"behind the gateway.*/moved/mcp\.json"):
        load_servers(tmp_path / "mcp.json")
