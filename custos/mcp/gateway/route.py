"""One client's way to one server: the proxy's relay, between the client's ids and the gateway's own."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import msgspec

from custos.mcp.calls import McpCall
from custos.mcp.gateway.backends import Backend
from custos.mcp.gateway.connection import Connection, ServerDown, next_id
from custos.mcp.gateway.server_lists import ServerLists
from custos.mcp.holds import AskUser
from custos.mcp.messages import MODERN_ENVELOPE, Id, Message, encode, id_of, part, request
from custos.mcp.output import read_exactly, read_output
from custos.mcp.recent import Recent
from custos.mcp.relay import Relay
from custos.mcp.session import ProxySession

#: Takes one message for the client, without waiting.
Send = Callable[[bytes], None]
_RELATED_TASK = "io.modelcontextprotocol/related-task"
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Client(Protocol):
    """What a route needs of its client."""

    def announce(self, capability: str) -> None: ...

    def pass_on(
        self, route: "Route", connection: Connection, message: Message, send: Send | None
    ) -> None: ...


class _Open(NamedTuple):
    send: Send | None
    progress_token: Id | None


class Route:
    """Sends a client's requests to a server under new ids, and has the relay judge and screen them."""

    def __init__(self, client: Client, backend: Backend, session: ProxySession) -> None:
        self._client, self.backend, self.session = client, backend, session
        self.server, self.prefix = backend.server, backend.server.prefix
        self._relay = Relay(session, replays=False)
        #: The resources that the client subscribed to: the server's URI, and the one that the client used.
        self.subscriptions: dict[str, str] = {}
        self.log_level: str | None = None
        #: The tasks that this client began. A shared server has other clients' too.
        self.tasks: Recent[bool] = Recent(1000, seconds=86400)
        self._open: dict[Id, _Open] = {}
        self.lists = ServerLists(backend, session.catalog, self._ask, client.announce)
        backend.users.add(self)

    async def call(
        self, method: str, params: dict[str, Any], send: Send, ask: AskUser | None
    ) -> dict[str, Any]:
        """Judge a call, run it, and return its reply. Raises `NotReleased` or `ServerDown`."""
        await self.backend.connect()  # No reviewer is asked about a call that could not run.
        id = next_id()
        call = McpCall(id, method, self._begin(id, params, send))

        async def notify(message: Message) -> None:
            send(encode(self._with_own_token(message, id)))

        try:
            released = await self._relay.admit(self._relay.expect(call), notify, self._list_for_relay, ask)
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
        self.lists.forget()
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
            self.lists.forget()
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
        self.lists.close()
        self.backend.leave(self)


def with_task_ids(fields: dict[str, Any], rename: Callable[[str], str]) -> dict[str, Any]:
    """Return params or a result with every task's id renamed, since two servers may draw the same one."""

    def renamed(holder: dict[str, Any]) -> dict[str, Any]:
        task_id = holder.get("taskId")
        return holder | {"taskId": rename(task_id)} if isinstance(task_id, str) else holder

    fields = renamed(fields)
    if task := part(fields, "task"):
        fields = fields | {"task": renamed(task)}
    if related := part(part(fields, "_meta"), _RELATED_TASK):
        fields = fields | {"_meta": fields["_meta"] | {_RELATED_TASK: renamed(related)}}
    return fields
