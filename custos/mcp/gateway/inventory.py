"""Listing the tools of every server in a file, with no gate and no client."""

import asyncio
from pathlib import Path
from typing import Any

from custos.errors import Unavailable
from custos.mcp.gateway.backends import PLAIN_HELLO, START_SECONDS, Backend, Pool
from custos.mcp.gateway.config import load_servers
from custos.mcp.gateway.connection import Connection, ServerDown, next_id
from custos.mcp.gateway.listings import TOOLS, read_all
from custos.mcp.messages import NO_SUCH_METHOD, Id, Message, error, id_of, request

#: Servers keep some tools from a client that lacks these capabilities, and a policy is for every client.
_HELLO: dict[str, Any] = PLAIN_HELLO | {
    "capabilities": {"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}}
}


class _Lister:
    """A client that has no roots and declines every other request, so that no server waits for it."""

    def __init__(self) -> None:
        self.subscriptions: dict[str, str] = {}

    async def hear(self, connection: Connection, message: Message, data: bytes, about: Id | None) -> None:
        if (id := id_of(message)) is None:
            return
        if message["method"] == "roots/list":
            connection.tell({"jsonrpc": "2.0", "id": id, "result": {"roots": []}})
        else:
            connection.tell(error(id, NO_SUCH_METHOD, "this client only lists tools"))

    def server_changed(self, connection: Connection, *, announce: bool) -> None:
        """Do nothing, since the list is read once."""


def list_tools(path: str | Path) -> dict[str, list[Message]]:
    """Start a file's servers, and return the tool definitions of each under its name.

    Raises `InvalidInput` for a bad file, and `Unavailable` if a server gives no list.
    """
    return asyncio.run(_list_all(Pool(load_servers(path))))


async def _list_all(pool: Pool) -> dict[str, list[Message]]:
    try:
        lists = await asyncio.gather(*(_list(pool.backend(each, _HELLO)) for each in pool.servers))
        return {server.name: tools for server, tools in zip(pool.servers, lists, strict=True)}
    finally:
        await pool.close()


async def _list(backend: Backend) -> list[Message]:
    async def ask(params: dict[str, Any]) -> Message:
        return (await connection.request(request(next_id(), TOOLS.method, params)))[0]

    backend.users.add(_Lister())
    try:
        connection = await backend.connect()
        async with asyncio.timeout(START_SECONDS):
            return await read_all(TOOLS, ask) if connection.offers("tools") else []
    except (ServerDown, TimeoutError) as problem:
        raise Unavailable(f"the server {backend.server.name} {str(problem) or 'gave no list'}") from None
