"""One client's way to one server: the proxy's relay, between the client's ids and the gateway's own."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import msgspec

from custos.errors import CustosError
from custos.mcp.calls import McpCall
from custos.mcp.gateway.backends import START_SECONDS, Backend
from custos.mcp.gateway.connection import Connection, ServerDown, next_id
from custos.mcp.gateway.listings import Listing, read_all
from custos.mcp.messages import MODERN_ENVELOPE, Id, Message, encode, id_of, part, request
from custos.mcp.output import read_exactly, read_output
from custos.mcp.recent import Recent
from custos.mcp.relay import Relay
from custos.mcp.session import Session

#: Takes one message for the client, without waiting.
Send = Callable[[bytes], None]
#: How often the gate is asked about tools that wait for an admin.
ACCEPTANCE_SECONDS = 10.0
_RELATED_TASK = "io.modelcontextprotocol/related-task"
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
log = logging.getLogger("custos")


class Client(Protocol):
    """What a route needs of its client."""

    def announce(self, capability: str) -> None: ...

    def pass_on(
        self, route: "Route", connection: Connection, message: Message, send: Send | None
    ) -> None: ...


class _Open(NamedTuple):
    send: Send | None
    progress_token: Id | None


class _Listed(NamedTuple):
    task: asyncio.Task[list[Message]]
    since: float


class Route:
    """Sends a client's requests to a server under new ids, and has the relay judge and screen them."""

    def __init__(self, client: Client, backend: Backend, session: Session) -> None:
        self._client, self.backend, self.session = client, backend, session
        self.server, self.prefix = backend.server, backend.server.prefix
        self._relay = Relay(session, replays=False)
        #: The resources that the client subscribed to: the server's URI, and the one that the client used.
        self.subscriptions: dict[str, str] = {}
        self.log_level: str | None = None
        #: The tasks that this client began. A shared server has other clients' too.
        self.tasks: Recent[bool] = Recent(1000, seconds=86400)
        self._open: dict[Id, _Open] = {}
        self._listings: dict[Listing, _Listed] = {}
        self._watching: asyncio.Task[None] | None = None
        backend.users.add(self)

    async def call(self, method: str, params: dict[str, Any], send: Send) -> dict[str, Any]:
        """Judge a call, run it, and return its reply. Raises `NotReleased` or `ServerDown`."""
        await self.backend.connect()  # No reviewer is asked about a call that could not run.
        id = next_id()
        call = McpCall(id, method, self._begin(id, params, send))

        async def notify(message: Message) -> None:
            send(encode(self._with_own_token(message, id)))

        try:
            released = await self._relay.admit(self._relay.expect(call), notify, self._list_for_relay)
            name = released["params"].get("name")
            schema = self.session.catalog.schema(name, "inputSchema") if isinstance(name, str) else None
            return self._as_shown(await self._exchange(released, schema))
        finally:
            del self._open[id]

    async def ask(self, method: str, params: dict[str, Any], send: Send | None = None) -> dict[str, Any]:
        """Send a request that is no call, and return its reply. Raises `ServerDown`."""
        return self._as_shown(await self._ask(method, params, send))

    async def _ask(self, method: str, params: dict[str, Any], send: Send | None = None) -> bytes:
        id = next_id()
        message = request(id, method, self._begin(id, params, send))
        try:
            self._relay.sent([message])
            return await self._exchange(message)
        finally:
            del self._open[id]

    def _begin(self, id: int, params: dict[str, Any], send: Send | None) -> dict[str, Any]:
        """Note a request, and return its params with `id` in place of the client's progress token."""
        meta = part(params, "_meta")
        self._open[id] = _Open(send, token := id_of(meta, "progressToken"))
        if not meta:
            return params
        meta = {k: v for k, v in meta.items() if k not in MODERN_ENVELOPE and k != "progressToken"}
        return params | {"_meta": meta if token is None else meta | {"progressToken": id}}

    async def _exchange(self, message: Message, schema: dict[str, Any] | None = None) -> bytes:
        try:
            reply, data = await self.backend.request(message, self, schema)
        except BaseException:
            self._relay.lost(message["id"])
            raise
        return await self._relay.received(reply, data)

    async def _list_for_relay(self, params: dict[str, Any]) -> Message:
        try:
            return (await self.backend.request(request(next_id(), "tools/list", params), self))[0]
        except ServerDown:
            return {}

    def _as_shown(self, data: bytes) -> dict[str, Any]:
        """Return a reply's `result` or `error`, left as the server's bytes unless it names a task."""
        if b'"taskId"' in data and (result := part(read_exactly(data), "result")):
            if (id := id_of(part(result, "task"), "taskId")) is not None:
                self.tasks.put(id, True)
            return {"result": with_task_ids(result, self._shown_task)}
        fields = _top_level(data)
        failure = fields.get("error")
        if failure is not None and bytes(failure) != b"null":
            return {"error": failure}
        return {"result": fields.get("result", {})}

    async def listed(self, listing: Listing, patience: float) -> list[Message]:
        """Return one of the server's lists. One that is late is empty now, and is announced when it comes."""
        if (listed := self._listings.get(listing)) is None:
            listed = _Listed(asyncio.create_task(self._list(listing)), time.monotonic())
            self._listings[listing] = listed
            await asyncio.sleep(0)  # Lets it start the server.
        since = listed.since if self.backend.connection else min(listed.since, self.backend.started_at)
        await asyncio.wait([listed.task], timeout=max(0.0, since + patience - time.monotonic()))
        if not listed.task.done():
            listed.task.remove_done_callback(self._announce_late)
            listed.task.add_done_callback(self._announce_late)
            return []
        if self._listings.get(listing) is listed:
            del self._listings[listing]
        return [] if listed.task.cancelled() else listed.task.result()

    async def _list(self, listing: Listing) -> list[Message]:
        async def page(params: dict[str, Any]) -> Message:
            data = await self._ask(listing.method, params)
            return read_exactly(data) or {}

        try:
            if not (await self.backend.connect()).offers(listing.capability):
                return []
        except ServerDown:
            return []
        try:
            async with asyncio.timeout(START_SECONDS):
                items = await read_all(listing, page)
        except (ServerDown, TimeoutError) as problem:
            log.warning("the server %s %s", self.server.name, str(problem) or "gave no list in time")
            return []
        if self.session.catalog.unaccepted() and not (self._watching and not self._watching.done()):
            self._watching = asyncio.create_task(self._await_acceptance())
        return items

    async def _await_acceptance(self) -> None:
        """Announce the tools that were left out, once an admin has accepted them."""
        catalog = self.session.catalog
        while names := catalog.unaccepted():
            await asyncio.sleep(ACCEPTANCE_SECONDS)
            with suppress(CustosError):
                await catalog.ask_again(names)
            if not set(names).issubset(catalog.unaccepted()):
                self._client.announce("tools")

    def _announce_late(self, task: asyncio.Task[list[Message]]) -> None:
        for listing, listed in list(self._listings.items()):
            if listed.task is task and (task.cancelled() or not task.result()):
                del self._listings[listing]
            elif listed.task is task:
                self._client.announce(listing.capability)

    def _forget_listings(self) -> None:
        self._listings = {kind: each for kind, each in self._listings.items() if not each.task.done()}

    async def instructions(self) -> str:
        """Start the server, and return its screened instructions for the model."""
        with suppress(ServerDown):
            text = (await self.backend.connect()).greeting.get("instructions")
            if isinstance(text, str) and await self.session.screening.check(
                text, "initialize", always_taints=False
            ):
                return text
        return ""

    def server_changed(self, connection: Connection, *, announce: bool) -> None:
        """Take note that the server has started, or failed to start again, and restore the client's state."""
        self.session.catalog.changed()
        self._forget_listings()
        if announce:
            for capability in ("tools", "prompts", "resources"):
                self._client.announce(capability)
        if self.backend.connection is connection:
            self.session.later(self._restore(connection))

    async def _restore(self, connection: Connection) -> None:
        with suppress(ServerDown):
            if self.log_level and connection.offers("logging"):
                await self._ask("logging/setLevel", {"level": self.log_level})
            for uri in list(self.subscriptions):
                await self._ask("resources/subscribe", {"uri": uri})

    async def hear(self, connection: Connection, message: Message, data: bytes, about: Id | None) -> None:
        """Screen a server's own request or notification, and pass it on in the client's terms."""
        method, opened = message["method"], self._open.get(about) if about is not None else None
        if method == "notifications/progress" and not (opened and opened.progress_token is not None):
            return
        uri = str(part(message, "params").get("uri"))
        is_update = method == "notifications/resources/updated"
        if is_update and self.server.shared and uri not in self.subscriptions:
            return
        screened = await self._relay.received(message, data)
        message = read_exactly(screened) or read_output(screened)
        if "method" not in message:  # It was withheld.
            return
        if str(method).endswith("/list_changed"):
            self._forget_listings()
        if method == "notifications/progress" and opened:
            message["params"]["progressToken"] = opened.progress_token
        elif is_update and uri in self.subscriptions:
            message["params"]["uri"] = self.subscriptions[uri]
        elif params := part(message, "params"):
            message["params"] = with_task_ids(params, self._shown_task)
        # A stdio server does not say which request a message belongs to, so it goes with the latest one.
        candidates = [opened] if opened else reversed(self._open.values())
        send = next((each.send for each in candidates if each.send), None)
        self._client.pass_on(self, connection, message, send)

    def _shown_task(self, id: str) -> str:
        return self.prefix + id

    def _with_own_token(self, message: Message, id: Id) -> Message:
        return message | {"params": message["params"] | {"progressToken": self._open[id].progress_token}}

    def close(self) -> None:
        for listed in self._listings.values():
            listed.task.cancel()
        if self._watching:
            self._watching.cancel()
        self.backend.leave(self)


def with_task_ids(fields: dict[str, Any], rename: Callable[[str], str]) -> dict[str, Any]:
    """Return params or a result with every task's id renamed, since two servers may draw the same one."""

    def renamed(holder: dict[str, Any]) -> dict[str, Any]:
        return holder | {"taskId": rename(id)} if isinstance(id := holder.get("taskId"), str) else holder

    fields = renamed(fields)
    if task := part(fields, "task"):
        fields = fields | {"task": renamed(task)}
    if related := part(part(fields, "_meta"), _RELATED_TASK):
        fields = fields | {"_meta": fields["_meta"] | {_RELATED_TASK: renamed(related)}}
    return fields
