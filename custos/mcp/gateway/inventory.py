"""Listing the tools of every server in a file, with no gate and no client."""

import asyncio
from pathlib import Path
from typing import Any

from custos.errors import Unavailable
from custos.mcp.gateway.backends import PLAIN_HELLO, START_SECONDS, Backend, Pool
from custos.mcp.gateway.config import load_servers
from custos.mcp.gateway.connection import ServerDown, next_id
from custos.mcp.gateway.listings import TOOLS, read_all
from custos.mcp.messages import Message, request


def list_tools(path: str | Path) -> dict[str, list[Message]]:
    """Start a file's servers, and return the tool definitions of each under its name.

    Raises `InvalidInput` for a bad file, and `Unavailable` if a server gives no list.
    """
    return asyncio.run(_list_all(Pool(load_servers(path))))


async def _list_all(pool: Pool) -> dict[str, list[Message]]:
    try:
        lists = await asyncio.gather(*(_list(pool.backend(each, PLAIN_HELLO)) for each in pool.servers))
        return {server.name: tools for server, tools in zip(pool.servers, lists, strict=True)}
    finally:
        await pool.close()


async def _list(backend: Backend) -> list[Message]:
    async def ask(params: dict[str, Any]) -> Message:
        return (await connection.request(request(next_id(), TOOLS.method, params)))[0]

    try:
        connection = await backend.connect()
        async with asyncio.timeout(START_SECONDS):
            return await read_all(TOOLS, ask) if connection.offers("tools") else []
    except (ServerDown, TimeoutError) as problem:
        raise Unavailable(f"the server {backend.server.name} {str(problem) or 'gave no list'}") from None
