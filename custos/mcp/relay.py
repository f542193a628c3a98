"""Matching the upstream's replies to a client's requests, on any transport."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from custos.gate import Result
from custos.mcp.calls import McpCall
from custos.mcp.catalog import ListTools
from custos.mcp.holds import AskUser
from custos.mcp.masking import masked_message
from custos.mcp.messages import (
    INVALID_REQUEST,
    PARSE_ERROR,
    REFUSED,
    Id,
    Message,
    Rejected,
    encode,
    error,
    id_of,
    is_reply,
    members,
    notification,
    part,
    request,
)
from custos.mcp.output import read_exactly
from custos.mcp.recent import Recent
from custos.mcp.screening import MESSAGE_WITHHELD
from custos.mcp.session import WITHHELD, ProxySession, ReleasedCall

Notify = Callable[[Message], Awaitable[None]]
Rewrite = Callable[[Message], Message]
_OUTPUT = frozenset({"content", "structuredContent", "contents", "messages", "error"})
_TASK_NOTIFICATIONS = ("notifications/tasks", "notifications/tasks/status")
_OPENS_A_MESSAGE = re.compile(rb"[\s\[]*\{")


@dataclass
class OpenRequest:
    """A request that awaits its reply."""

    method: str
    call: McpCall | None = None
    run: ReleasedCall | None = None
    task_id: Id | None = None
    progress_sent: int = 0


def _has_output(task: Message) -> bool:
    return bool(task.get("result") or task.get("inputRequests"))


def _withheld(message: Message) -> Message:
    """Return what stands in for a message whose taint could not be reported."""
    if is_reply(message) or id_of(message) is None:
        return error(id_of(message), REFUSED, MESSAGE_WITHHELD)
    # No client knows this method, so the upstream gets an error and does not wait.
    return request(message["id"], "custos/withheld", {})


def _masked_first(permit: Result, rewrite: Rewrite | None, message: Message) -> Message:
    message = masked_message(permit, message)
    return rewrite(message) if rewrite else message


class Relay:
    """The requests of one client, whose ids are its own."""

    def __init__(self, session: ProxySession, *, replays: bool = True) -> None:
        """`replays` says whether the transport may bring a reply again, as a resumed HTTP stream does."""
        self.session, self._replays = session, replays
        self.open: dict[Id, OpenRequest] = {}
        #: Requests given up on, whose replies may still come.
        self._abandoned: Recent[OpenRequest] = Recent(100, seconds=3600)

    def sent(self, messages: list[Message]) -> None:
        """Note messages that are no calls, on their way to the upstream."""
        for message in messages:
            method, params, id = message.get("method"), part(message, "params"), id_of(message)
            if method and id is not None:
                self._begin(
                    id,
                    OpenRequest(
                        method, task_id=id_of(params, "taskId") if method.startswith("tasks/") else None
                    ),
                )
            elif method == "notifications/cancelled" and (id := id_of(params, "requestId")) is not None:
                self.session.cancel(id)
                self.lost(id)

    def expect(self, call: McpCall) -> OpenRequest:
        """Note a call, which is yet to be judged."""
        return self._begin(call.id, OpenRequest(call.method, call))

    def _begin(self, id: Id, entry: OpenRequest) -> OpenRequest:
        if (earlier := self.open.get(id)) and (earlier.call or entry.call):
            raise Rejected(error(id, INVALID_REQUEST, "another request with this id is still open"))
        self._abandoned.pop(id)
        self.open[id] = entry
        return entry

    async def admit(
        self, entry: OpenRequest, notify: Notify, list_tools: ListTools, ask: AskUser | None = None
    ) -> Message:
        """The request to forward, built from what was judged. Raises `NotReleased`."""
        call = entry.call
        assert call
        if self.open.get(call.id) is not entry:  # Its cancellation came right behind it.
            raise asyncio.CancelledError

        async def progress(text: str) -> None:
            if (token := id_of(call.meta, "progressToken")) is not None:
                entry.progress_sent += 1
                await notify(
                    notification("progress", progressToken=token, progress=entry.progress_sent, message=text)
                )

        try:
            entry.run = await self.session.release(call, progress, list_tools, token=True, ask=ask)
        except BaseException:
            self._forget(call.id, entry)
            raise
        permit = entry.run.permit
        return request(call.id, call.method, call.released(permit.tool, permit.args, permit.token))

    def lost(self, id: Id) -> None:
        """A request will not be answered. If it is a running call, that is its outcome."""
        if (entry := self.open.pop(id, None)) and (entry.run or not entry.call):
            self._abandoned.put(id, entry)
            if entry.run:
                self.session.abandon(entry.run)

    def _forget(self, id: Id, entry: OpenRequest) -> None:
        if self.open.get(id) is entry:
            del self.open[id]

    async def received(self, value: Any, data: bytes) -> bytes:
        """Return what the client gets for `data`, which the upstream sent and which reads as `value`."""
        if not (messages := members(value)):
            # Too deep for us, say, but perhaps not for the client. Other text may be shown as an error.
            is_unread = value is None and _OPENS_A_MESSAGE.match(data)
            if is_unread or (data and not await self._check(data, "text that is no message")):
                return encode(error(None, PARSE_ERROR, "Custos could not read a message, so it is withheld"))
            return data
        if any(map(self._is_forged, messages)):
            return encode(error(None, INVALID_REQUEST, "Custos withheld a reply to a call that was not sent"))
        rewrites = []
        for message in messages:
            masker = self._masker_for(message)  # Before the review, which closes its request.
            rewrite = await self._review(message)
            rewrites.append(partial(_masked_first, masker, rewrite) if masker else rewrite)
        if not any(rewrites):
            return data
        # Read again, so that the numbers in a rewritten message keep their digits.
        exact = members(read_exactly(data) or value)
        sent = [rewrite(each) if rewrite else each for rewrite, each in zip(rewrites, exact, strict=True)]
        return encode(sent if isinstance(value, list) else sent[0])

    def _masker_for(self, message: Message) -> Result | None:
        """Return the permit whose `redact` would change a message, if there is one."""
        if (permit := self.session.redacting) is None:
            return None
        entry = self._find(message)[1] if is_reply(message) else None
        if entry and entry.run:
            permit = entry.run.permit
        elif entry and not entry.method.startswith("tasks/"):
            return None
        return None if masked_message(permit, message) is message else permit

    def _is_forged(self, message: Message) -> bool:
        """Ids are easy to guess, and a client would take such a reply for its tool's output, unscanned."""
        if not is_reply(message) or id_of(message) is None:
            return False
        if entry := self._find(message)[1]:
            return entry.call is not None and entry.run is None
        # The client may have written that call, and we not yet read it.
        return not self._replays and not _OUTPUT.isdisjoint([*message, *part(message, "result")])

    def is_screened_output(self, value: Any) -> bool:
        """Tell whether `value` answers a call or a task whose output may have to be reported first."""
        for message in filter(is_reply, members(value)):
            if (entry := self._find(message)[1]) and (
                entry.task_id or (entry.run and entry.run.bears_on_trust)
            ):
                return True
        return False

    def _find(self, reply: Message) -> tuple[Id, OpenRequest | None]:
        id = id_of(reply)
        if id is None:
            return "", None
        if isinstance(id, str) and id not in self.open and len(id) < 20 and id.isdecimal():
            id = int(id)  # The official clients take "7" for 7.
        return id, self.open.get(id) or self._abandoned.get(id)

    async def _review(self, message: Message) -> Rewrite | None:
        """Record and screen one message. Return how to rewrite it, if the client must not get it as it is."""
        if not is_reply(message):
            return await self._review_own(message)
        if message.get("method") and not await self._check(message, "a request", always_taints=True):
            return _withheld  # A client might read it either way.
        id, entry = self._find(message)
        if entry is None:  # Such as a replay, or the upstream's refusal of an HTTP request.
            is_output = id_of(message) is not None and "error" not in message
            return None if await self._check(message, "a reply", always_taints=is_output) else _withheld
        # The entry stays until the review ends, so that a replayed reply can't overtake it.
        try:
            return await self._review_reply(entry, message)
        finally:
            self._forget(id, entry)
            if self._abandoned.get(id) is entry:
                self._abandoned.pop(id)

    async def _review_own(self, message: Message) -> Rewrite | None:
        """Review a request or a notification of the upstream's own."""
        method, params = str(message["method"]), part(message, "params")
        if method in _TASK_NOTIFICATIONS:
            return await self._review_task(id_of(params, "taskId"), message, "params")
        if method == "notifications/tools/list_changed":
            self.session.catalog.changed()
        if not await self.session.screening.check_message(method, message.get("params")):
            return _withheld
        return self._advance(params) if method == "notifications/progress" else None

    async def _review_reply(self, entry: OpenRequest, reply: Message) -> Rewrite | None:
        session, result = self.session, part(reply, "result")
        if run := entry.run:
            is_task = result.get("resultType") == "task" and "task" not in result
            task_id = id_of(result if is_task else part(result, "task"), "taskId")
            if task_id is not None and _OUTPUT.isdisjoint(result):
                session.tasks.put(task_id, run)
                return await self._review_task(task_id, reply, "result")
            session.continuations.note(run.call, result, run)
            if not await self._finish(run, reply):
                return lambda _: run.call.refusal(WITHHELD)
            return partial(session.with_notice, run) if run.permit.notice else None
        if entry.task_id is not None:
            # `tasks/result` answers as the call would have. Elsewhere the task's state holds that answer.
            return await self._review_task(
                entry.task_id, reply, None if entry.method == "tasks/result" else "result"
            )
        if entry.method == "tools/list":
            return await self._review_tools(reply)
        has_output = any(map(_has_output, members(result.get("tasks"))))
        content = [reply.get("result"), reply.get("error")]
        return None if await self._check(content, entry.method, always_taints=has_output) else _withheld

    async def _review_tools(self, reply: Message) -> Rewrite | None:
        """Leave out of a listing the tools that a model is not to be shown, and screen the rest."""
        if (hidden := await self.session.catalog.hidden(part(reply, "result"))) is None:
            return _withheld

        def without_hidden(whole: Message) -> Message:
            tools = [tool for at, tool in enumerate(members(whole["result"]["tools"])) if at not in hidden]
            return whole | {"result": whole["result"] | {"tools": tools}}

        shown = without_hidden(reply) if hidden else reply
        if not await self._check([shown.get("result"), shown.get("error")], "tools/list"):
            return _withheld
        return without_hidden if hidden else None

    async def _review_task(self, task_id: Id | None, message: Message, field: str | None) -> Rewrite | None:
        """Review a task's state, which is `message` or its `field`. A task's result is its call's output."""
        state, run = part(message, field) if field else message, self.session.tasks.get(task_id)
        if not (run and ("result" in state or "error" in state or state.get("status") == "cancelled")):
            return (
                None if await self._check(message, "a task", always_taints=_has_output(state)) else _withheld
            )
        shown = await self._finish(run, state)
        run.ended = True
        if not (shown and await self._check(state.get("statusMessage"), "a task")):
            return _withheld
        if is_reply(message):  # A client may still fetch a result that was pushed.
            self.session.tasks.pop(task_id)
        if not (run.permit.notice and _has_output(state)):
            return None
        tell = partial(self.session.with_notice, run)
        return (lambda whole: whole | {field: tell(whole[field])}) if field else tell

    async def _check(self, value: Any, source: str, *, always_taints: bool = False) -> bool:
        return await self.session.screening.check(value, source, always_taints=always_taints)

    async def _finish(self, run: ReleasedCall, reply: Message) -> bool:
        failed = "result" not in reply or part(reply, "result").get("isError") is True
        return await self.session.finish(run, reply.get("result", reply.get("error")), error=failed)

    def _advance(self, params: dict[str, Any]) -> Rewrite | None:
        """Progress must rise, so the upstream's goes on from what was sent while the call was held."""
        token = params.get("progressToken")
        held = (
            e
            for e in self.open.values()
            if e.progress_sent and e.call and e.call.meta["progressToken"] == token
        )
        if not (entry := next(held, None)):
            return None
        moved = {
            name: params[name] + entry.progress_sent + 1
            for name in ("progress", "total")
            if type(params.get(name)) in (int, float)
        }
        return lambda message: message | {"params": message["params"] | moved}
