"""Servers that need OAuth: the gateway's own sign-in, and a client's through the HTTP proxy."""

import asyncio
import base64
import subprocess

import httpx
import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from tests.mcp.gateway_support import HttpClient, http_gateway, write_config
from tests.mcp.oauth_server import oauth_server
from tests.mcp.support import Setup, http_proxy
from tests.mcp.test_http import answering
from tests.support.instance import CUSTOS, eventually, free_port


@pytest.mark.parametrize("by_hand", [False, True])
def test_the_gateway_signs_in_once_and_then_refreshes(tmp_path, monkeypatch, by_hand):
    port, setup = free_port(), Setup(tmp_path)
    server = oauth_server(registered={"ours": [f"http://localhost:{port}/callback"]})
    oauth = {"clientId": "ours", "callbackPort": port} if by_hand else {}
    with answering(server) as upstream:
        servers = {"work": {"url": f"{upstream}/mcp", "oauth": oauth}}
        words = ["work", "--config", write_config(tmp_path, servers)]
        if by_hand:  # A file with a usual name need not be named.
            words.pop().rename(tmp_path / ".mcp.json")
            words.pop()
            monkeypatch.chdir(tmp_path)
        with http_gateway(setup, servers) as url:
            client = HttpClient(url)
            assert "run `custos proxy login work`" in client.call("work__echo")
            env = setup.env | {"BROWSER": "true"}
            with subprocess.Popen(
                [*CUSTOS, "proxy", "login", *words], env=env, stderr=-1, text=True
            ) as login:
                httpx.get(login.stderr.readline().split()[-1], follow_redirects=True).raise_for_status()
            assert login.returncode == 0
            eventually(lambda: client.call("work__echo") == "signed in", timeout=60)
            [token] = server.access
            stored = [path.read_bytes() for path in (tmp_path / "client-home").rglob("*") if path.is_file()]
            assert not any(token.encode() in data for data in stored)
            server.access.clear()
            assert client.call("work__echo") == "signed in"
            assert server.grants == ["authorization_code", "refresh_token"]
            subprocess.run([*CUSTOS, "proxy", "logout", *words], env=env, check=True)
            server.access.clear()
            assert "needs a sign-in" in client.call("work__echo")


@pytest.mark.parametrize("sends_issuer", [True, False])
async def test_a_clients_own_sign_in_succeeds_through_the_http_proxy(tmp_path, sends_issuer):
    visits = []

    async def open_url(url):
        visits.append(asyncio.create_task(asyncio.to_thread(httpx.get, url, follow_redirects=True)))

    server, setup = oauth_server(sends_issuer=sends_issuer), Setup(tmp_path)
    with answering(server) as upstream, http_proxy(setup, f"{upstream}/mcp") as url:
        async with (
            asyncio.timeout(60),
            httpx2.AsyncClient(auth=BrowserAuth("test", open_url=open_url)) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            assert (await client.call_tool("echo")).content[0].text == "signed in"
            server.access.clear()
            assert (await client.call_tool("echo")).content[0].text == "signed in"
        elsewhere = base64.urlsafe_b64encode(b"https://elsewhere.example/").decode().rstrip("=")
        callback = url.replace("/mcp", f"/custos-oauth/callback/{elsewhere}")
        assert httpx.get(callback, params={"iss": f"{upstream}/auth"}).status_code == 400
    assert (
        server.grants == ["authorization_code", "refresh_token"] and len(await asyncio.gather(*visits)) == 1
    )
