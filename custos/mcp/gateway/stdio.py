"""The gateway over standard input and output, for the one client that started it."""

import asyncio
import os
from typing import Any

from custos.gate.remote import RemoteTransport
from custos.mcp.calls import McpCall
from custos.mcp.gateway.client import Client, Settings, hello_of, read_one
from custos.mcp.gateway.sessions import Agent
from custos.mcp.messages import part
from custos.mcp.pipes import LineWriter
from custos.mcp.session import SHUTDOWN_SECONDS
from custos.mcp.stdio import LAST_ANSWERS_SECONDS, read_requests, stop_signal


async def serve(settings: Settings, agent: Agent, session: str) -> int:
    """Serve until the client leaves. Returns the exit status."""
    settings = settings._replace(asks_users=not isinstance(agent.transport, RemoteTransport))
    writer, client = await LineWriter.open(os.dup(1)), None

    def send(data: bytes) -> None:
        writer.write(data.replace(b"\n", b" ").replace(b"\r", b" "))  # An HTTP server may indent its JSON.

    def send_reply(task: asyncio.Task[bytes]) -> None:
        if not task.cancelled():
            send(task.result())

    def take(line: bytes) -> None:
        nonlocal client
        message = read_one(line)
        method = message.method if isinstance(message, McpCall) else message.get("method")
        if client is None or (method == "initialize" and not client.has_begun):
            hello = hello_of(part(message, "params")) if method == "initialize" else None
            if client:  # It only answered the client's probe for a newer revision.
                for route in client.routes:
                    route.close()
            client = Client(settings, agent.sessions(session), send, hello)
        if task := client.take(message, send):
            task.add_done_callback(send_reply)

    reading = asyncio.create_task(read_requests(take, writer, writer.has_room))
    ends: list[asyncio.Task[Any]] = [asyncio.create_task(e.wait()) for e in (stop_signal(), writer.gone)]
    await asyncio.wait([reading, *ends], return_when="FIRST_COMPLETED")
    reading.cancel()
    if client:
        for route in client.routes:
            route.session.close()
        if client.work:  # A script may send its requests, close its end and read the answers.
            answered = asyncio.create_task(asyncio.wait(list(client.work.values())))
            patience = settings.list_seconds + LAST_ANSWERS_SECONDS
            await asyncio.wait([answered, *ends], timeout=patience, return_when="FIRST_COMPLETED")
        await client.close()
    await settings.pool.close()
    await writer.close(SHUTDOWN_SECONDS)
    return 0
