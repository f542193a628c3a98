"""One MCP session with one server, from the handshake to its end."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import msgspec

from custos import __version__
from custos.errors import InvalidInput
from custos.mcp.gateway.config import Server
from custos.mcp.messages import (
    CAPABILITIES_KEY,
    FIRST_MODERN_REVISION,
    NO_SUCH_METHOD,
    VERSION_KEY,
    Id,
    Message,
    encode,
    id_of,
    is_reply,
    members,
    notification,
    part,
    request,
)
from custos.mcp.output import read_output
from custos.mcp.pipes import lines
from custos.mcp.upstream import EXIT_SECONDS, Upstream

#: Takes a server's own request or notification, its bytes, and the id of the request that it came with.
Hear = Callable[["Connection", Message, bytes, Id | None], Awaitable[None]]
Reply = tuple[Message, bytes]

REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
IDENTITY = {"name": "custos", "version": __version__}
_UNSUPPORTED_REVISION = -32022
#: Draws the id of every request to a server, so that no two clients' ids can collide.
next_id = itertools.count(1).__next__


class ServerDown(Exception):
    """A server gave no reply. The message completes "The server NAME ...", and holds no credential."""


class SessionLost(ServerDown):
    """A server has forgotten the MCP session, so it did not run the request."""


class Connection(ABC):
    """Sends requests and matches their replies. Subclasses carry the bytes."""

    def __init__(self, server: Server, hear: Hear) -> None:
        self.server, self._hear = server, hear
        #: The server's answer to the handshake.
        self.greeting: dict[str, Any] = {}
        self.revision = ""
        #: Why it ended. Empty while it is open.
        self.problem = ""
        self.ended = asyncio.Event()
        self._replies: dict[Id, asyncio.Future[Reply]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def _open(self) -> None: ...

    @abstractmethod
    async def _send(self, message: Message, schema: dict[str, Any] | None = None) -> None:
        """Send a message. `schema` is that of a called tool's input. Raises `ServerDown`."""

    @abstractmethod
    async def _shut(self) -> None: ...

    async def start(self, hello: dict[str, Any]) -> None:
        """Connect and shake hands, as a client with the revision and capabilities in `hello`."""
        await self._open()
        reply, _ = await self.request(request(next_id(), "initialize", hello | {"clientInfo": IDENTITY}))
        if part(reply, "error").get("code") in (_UNSUPPORTED_REVISION, NO_SUCH_METHOD):
            self.revision = FIRST_MODERN_REVISION
            reply, _ = await self.request(request(next_id(), "server/discover", {}))
        if not isinstance(reply.get("result"), dict):
            raise ServerDown("refused the handshake")
        self.greeting = reply["result"]
        if not self.revision:
            given = self.greeting.get("protocolVersion")
            self.revision = given if given in REVISIONS else hello["protocolVersion"]
            await self._send(notification("initialized"))

    def offers(self, capability: str) -> bool:
        return part(self.greeting, "capabilities").get(capability) is not None

    async def request(self, message: Message, schema: dict[str, Any] | None = None) -> Reply:
        """Return the reply to a request. Cancelling this cancels the request at the server."""
        if self.problem:
            raise ServerDown(self.problem)
        id = message["id"]
        if self.revision == FIRST_MODERN_REVISION:
            meta = part(message["params"], "_meta") | {VERSION_KEY: self.revision, CAPABILITIES_KEY: {}}
            message = message | {"params": message["params"] | {"_meta": meta}}
        reply = self._replies[id] = asyncio.get_running_loop().create_future()
        try:
            await self._send(message, schema)
            return await reply
        except asyncio.CancelledError:
            if self.greeting:
                self.tell(notification("cancelled", requestId=id))
            raise
        finally:
            del self._replies[id]
            if not reply.cancel() and not reply.cancelled():
                reply.exception()  # `_send` may have raised first.

    def tell(self, message: Message) -> None:
        """Send a notification or a reply, if the server is still there."""

        async def send() -> None:
            with suppress(ServerDown):
                await self._send(message)

        if not self.problem:
            self._beside(send())

    def _beside(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _is_answered(self, id: Id) -> bool:
        return id not in self._replies or self._replies[id].done()

    async def _receive(self, data: bytes, about: Id | None = None) -> None:
        """Take in what the server sent. A reply that nobody awaits, and all other text, is dropped."""
        try:
            value = msgspec.json.decode(data)
        except (ValueError, RecursionError):  # It is mended, since a client that chokes loses all servers.
            data = encode(value := read_output(data))
        for message in members(value):
            own = data if message is value else encode(message)
            if not is_reply(message):
                await self._hear(self, message, own, about)
                continue
            id = id_of(message)
            if isinstance(id, str) and len(id) < 20 and id.isdecimal():
                id = int(id)
            if id is not None and not self._is_answered(id):
                self._replies[id].set_result((message, own))

    def end(self, problem: str) -> None:
        """Note that the session is over, and fail its open requests."""
        if not self.problem:
            self.problem = problem
            self.ended.set()
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_exception(ServerDown(problem))

    async def close(self) -> None:
        self.end("was stopped")
        try:
            await self._shut()
        finally:
            for task in self._tasks:
                task.cancel()


class StdioConnection(Connection):
    """A server that runs as the gateway's child."""

    _upstream: Upstream | None = None

    async def _open(self) -> None:
        server = self.server
        try:
            self._upstream = await Upstream.start([server.command, *server.args], server.env, server.cwd)
        except InvalidInput as problem:
            raise ServerDown(f"could not be started ({str(problem).rpartition(': ')[2]})") from None
        reading = asyncio.create_task(self._read(self._upstream))
        self._beside(self._watch(self._upstream, reading))

    async def _read(self, upstream: Upstream) -> None:
        async for line in lines(upstream.stdout):
            if line is None:
                return self.end("sent a message that is too large")
            await self._receive(line)
        return None

    async def _watch(self, upstream: Upstream, reading: asyncio.Task[None]) -> None:
        """End with the process or its output. A child of its own may keep that output open."""
        ends: list[asyncio.Task[Any]] = [reading, asyncio.create_task(upstream.process.wait())]
        try:
            await asyncio.wait(ends, return_when="FIRST_COMPLETED")
            await asyncio.wait(ends, timeout=EXIT_SECONDS)
            status = upstream.process.returncode
            self.end("closed its output" if status is None else f"exited with status {status}")
        finally:
            for task in ends:
                task.cancel()

    async def _send(self, message: Message, schema: dict[str, Any] | None = None) -> None:
        assert self._upstream
        await self._upstream.stdin.has_room.wait()
        self._upstream.stdin.write(encode(message))

    async def _shut(self) -> None:
        if self._upstream:
            await asyncio.sleep(0)  # Lets the last cancellations be written.
            await self._upstream.stop()
