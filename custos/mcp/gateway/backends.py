"""Keeping servers up: starting them on demand, restarting them, and bounding their processes."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from custos.errors import CustosError
from custos.mcp.gateway.config import Server
from custos.mcp.gateway.connection import (
    REVISIONS,
    Connection,
    Hear,
    Reply,
    ServerDown,
    SessionLost,
    StdioConnection,
)
from custos.mcp.gateway.oauth import SignIn
from custos.mcp.messages import NO_SUCH_METHOD, Id, Message, error, id_of, part

if TYPE_CHECKING:
    import aiohttp

#: `npx` may first have to download the server.
START_SECONDS = 120.0
LONGEST_PAUSE_SECONDS = 30.0
#: The handshake of a client that can answer none of a server's own requests.
PLAIN_HELLO: dict[str, Any] = {"protocolVersion": REVISIONS[-1], "capabilities": {}}
log = logging.getLogger("custos")


class User(Protocol):
    """A client's side of a backend."""

    subscriptions: dict[str, str]

    async def hear(self, connection: Connection, message: Message, data: bytes, about: Id | None) -> None: ...

    def server_changed(self, connection: Connection, *, announce: bool) -> None: ...


class Backend:
    """One server, for one client or for all. It has one connection at a time."""

    def __init__(self, server: Server, pool: "Pool", hello: dict[str, Any]) -> None:
        self.server, self._pool, self._hello = server, pool, hello
        self.users: set[User] = set()
        #: Who sent each open request.
        self.askers: dict[Id, User] = {}
        self.used_at = self.started_at = time.monotonic()
        self.connection: Connection | None = None
        self.waiting = 0
        self._supervisor: asyncio.Task[None] | None = None
        #: Why the last start failed. Requests fail at once, until a later start succeeds.
        self._problem = ""
        self._is_closed = False
        self._changed = asyncio.Event()

    async def connect(self) -> Connection:
        """Return the open connection, and start the server if need be. Raises `ServerDown`."""
        self.used_at = time.monotonic()
        while not self.connection or self.connection.problem:
            if self._problem or self._is_closed:
                raise ServerDown(self._problem or "was stopped")
            if not self._supervisor:
                self._pool.admit(self)
                self.started_at, self._supervisor = time.monotonic(), asyncio.create_task(self._supervise())
            self.waiting += 1
            try:
                await self._changed.wait()
            finally:
                self.waiting -= 1
        return self.connection

    async def request(self, message: Message, asker: User, schema: dict[str, Any] | None = None) -> Reply:
        """Return the server's reply. A request is sent again only if it is sure not to have run."""
        self.askers[message["id"]] = asker
        try:
            try:
                return await (await self.connect()).request(message, schema)
            except SessionLost:
                return await (await self.connect()).request(message, schema)
        finally:
            del self.askers[message["id"]]
            self.used_at = time.monotonic()

    @property
    def is_busy(self) -> bool:
        return bool(self.askers or self.waiting)

    async def _supervise(self) -> None:
        pause, is_restart = 0.0, False
        while True:
            connection, began, problem = None, time.monotonic(), ""
            try:
                connection = self._pool.connection_to(self.server, self._hear)
                async with asyncio.timeout(START_SECONDS):
                    await connection.start(self._hello)
                self._become(connection, "")
                self._tell_users(connection, announce=is_restart)
                await connection.ended.wait()
                log.warning("the server %s %s", self.server.name, connection.problem)
                self.started_at = time.monotonic()
                self._become(None, "")
            except Exception as failure:
                problem = _cause_of(failure)
                if problem != self._problem:
                    log.warning("the server %s %s", self.server.name, problem)
                    if connection and is_restart and not self._problem:
                        self._tell_users(connection, announce=True)
                self._become(None, problem)
            finally:
                if connection:
                    self._pool.close_soon(connection)
            if not problem and time.monotonic() - began > LONGEST_PAUSE_SECONDS:
                pause = 0
            await asyncio.sleep(pause)
            pause, is_restart = min(LONGEST_PAUSE_SECONDS, 2 * pause or 0.5), True

    def _become(self, connection: Connection | None, problem: str) -> None:
        self.connection, self._problem = connection, problem
        self._changed.set()
        self._changed = asyncio.Event()

    def _tell_users(self, connection: Connection, *, announce: bool) -> None:
        for user in self.users:
            user.server_changed(connection, announce=announce)

    async def _hear(self, connection: Connection, message: Message, data: bytes, about: Id | None) -> None:
        """Hand a server's own message to the client that it is for. A shared server's may be for nobody."""
        method, id, users = message["method"], id_of(message), list(self.users)
        if method == "notifications/progress":
            about = id_of(part(message, "params"), "progressToken")
        if method == "ping" and id is not None:
            return connection.tell({"jsonrpc": "2.0", "id": id, "result": {}})
        if self.server.shared and id is not None:
            return connection.tell(error(id, NO_SUCH_METHOD, "a shared server can't ask a client"))
        if self.server.shared and not str(method).endswith(("/list_changed", "/resources/updated")):
            users = [self.askers[about]] if about in self.askers else []
        for user in users:
            await user.hear(connection, message, data, about)
        return None

    def rest(self) -> None:
        """Stop the server until it is next needed."""
        if self._supervisor:
            self._supervisor.cancel()
            self._pool.release(self, self._supervisor)
            self._supervisor = None
            self._become(None, "")

    def leave(self, user: User) -> None:
        self.users.discard(user)
        if not self.server.shared:
            self.close()

    def close(self) -> None:
        self._is_closed = True
        self.rest()


def _cause_of(failure: Exception) -> str:
    if isinstance(failure, TimeoutError):
        return f"did not start in {START_SECONDS:g} seconds"
    if isinstance(failure, ServerDown):
        return str(failure)
    return f"could not be started ({failure if isinstance(failure, CustosError) else type(failure).__name__})"


class Pool:
    """The backends of all clients."""

    def __init__(self, servers: list[Server], max_processes: int | None = None) -> None:
        self.servers, self._max_processes = servers, max_processes
        self._shared = {each.name: Backend(each, self, PLAIN_HELLO) for each in servers if each.shared}
        self._sign_ins = {each.name: SignIn(each) for each in servers if each.url}
        self._running: set[Backend] = set()
        self._ending: set[asyncio.Task[None]] = set()
        self._http: aiohttp.ClientSession | None = None

    def backend(self, server: Server, hello: dict[str, Any]) -> Backend:
        """Return a client's backend for a server: its own, unless the server is shared."""
        return self._shared.get(server.name) or Backend(server, self, hello)

    def connection_to(self, server: Server, hear: Hear) -> Connection:
        if server.command:
            return StdioConnection(server, hear)
        # Not at the start, which a client with only stdio servers would wait for in vain.
        from custos.mcp.gateway.http_connection import HttpConnection
        from custos.mcp.http_parts import upstream_client

        self._http = self._http or upstream_client()
        return HttpConnection(server, hear, self._http, self._sign_ins[server.name])

    def admit(self, backend: Backend) -> None:
        """Make room for a backend's process, by stopping the one that has been idle for longest."""
        if backend.server.command and self._max_processes:
            processes = [each for each in self._running if each.server.command]
            if len(processes) >= self._max_processes:
                if not (idle := [each for each in processes if not each.is_busy]):
                    raise ServerDown(f"can't be started now: all {len(processes)} processes are busy")
                min(idle, key=lambda each: (each.server.shared, each.used_at)).rest()
        self._running.add(backend)

    def release(self, backend: Backend, supervisor: asyncio.Task[None]) -> None:
        self._running.discard(backend)
        self._await_end(supervisor)

    def close_soon(self, connection: Connection) -> None:
        self._await_end(asyncio.create_task(connection.close()))

    def _await_end(self, task: asyncio.Task[None]) -> None:
        self._ending.add(task)
        task.add_done_callback(self._ending.discard)

    def stop_idle(self, seconds: float) -> None:
        for backend in list(self._running):
            if not backend.is_busy and time.monotonic() - backend.used_at > seconds:
                backend.rest()

    async def close(self) -> None:
        for backend in list(self._running):
            backend.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while self._ending:
                    await asyncio.wait(self._ending)
        if self._http:
            await self._http.close()
