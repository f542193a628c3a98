"""Matching the upstream's replies to a client's requests, on any transport."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from custos.mcp.catalog import ListTools
from custos.mcp.messages import (
    CALL,
    INVALID_REQUEST,
    PARSE_ERROR,
    REFUSED,
    Id,
    Message,
    Rejected,
    ToolCall,
    encode,
    error,
    id_of,
    members,
    notification,
    part,
    request,
)
from custos.mcp.recent import Recent
from custos.mcp.session import WITHHELD, Run, Session

Notify = Callable[[Message], Awaitable[None]]
_OUTPUT = frozenset({"content", "structuredContent", "error"})
_OPENS_A_MESSAGE = re.compile(rb"[\s\[]*\{")


@dataclass
class Open:
    """A request that awaits its reply."""

    method: str
    call: ToolCall | None = None
    run: Run | None = None
    task_id: Id | None = None
    progress_sent: int = 0


def _is_reply(message: Message) -> bool:
    """Some servers write every field, `"method": null` too, and some clients read that as a reply."""
    return "method" not in message or message.get("result") is not None or message.get("error") is not None


def _is_scanned(entry: Open) -> bool:
    return entry.run is not None and entry.run.permit.scan


class Relay:
    """The requests of one client, whose ids are its own."""

    def __init__(self, session: Session, *, replays: bool = True) -> None:
        """`replays` says whether the transport may bring a reply again, as a resumed HTTP stream does."""
        self.session, self._replays = session, replays
        self.open: dict[Id, Open] = {}
        #: Calls given up on, whose replies may still come.
        self._abandoned: Recent[Open] = Recent(100, seconds=3600)

    def sent(self, messages: list[Message]) -> None:
        """Note messages that are no calls, on their way to the upstream."""
        for message in messages:
            method, params, id = message.get("method"), part(message, "params"), id_of(message)
            if method and id is not None:
                self._begin(id, Open(method, task_id=id_of(params, "taskId")))
            elif method == "notifications/cancelled" and (id := id_of(params, "requestId")) is not None:
                self.session.cancel(id)
                self.lost(id)

    def expect(self, call: ToolCall) -> Open:
        """Note a call, which is yet to be judged."""
        return self._begin(call.id, Open(CALL, call))

    def _begin(self, id: Id, entry: Open) -> Open:
        if (earlier := self.open.get(id)) and (earlier.call or entry.call):
            raise Rejected(error(id, INVALID_REQUEST, "another request with this id is still open"))
        self._abandoned.pop(id)
        self.open[id] = entry
        return entry

    async def admit(self, entry: Open, notify: Notify, list_tools: ListTools) -> Message:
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
            entry.run = await self.session.release(call, progress, list_tools, token=True)
        except BaseException:
            self._forget(call.id, entry)
            raise
        permit = entry.run.permit
        return request(call.id, CALL, call.released(permit.tool, permit.args, permit.token))

    def lost(self, id: Id) -> None:
        """A request will not be answered. If it is a running call, that is its outcome."""
        if (entry := self.open.pop(id, None)) and entry.run:
            self._abandoned.put(id, entry)
            self.session.abandon(entry.run)

    def _forget(self, id: Id, entry: Open) -> None:
        if self.open.get(id) is entry:
            del self.open[id]

    async def received(self, value: Any, data: bytes) -> bytes:
        """What the client gets for `data`, which the upstream sent and which reads as `value`."""
        if value is None and _OPENS_A_MESSAGE.match(data) and any(map(_is_scanned, self.open.values())):
            # Too deep for us, say, but perhaps not for the client.
            return encode(error(None, PARSE_ERROR, "Custos could not read a message, so it is withheld"))
        messages = members(value)
        if any(map(self._is_forged, messages)):
            return encode(error(None, INVALID_REQUEST, "Custos withheld a reply to a call that was not sent"))
        reviewed = [await self._review(message) for message in messages]
        if all(new is old for new, old in zip(reviewed, messages, strict=True)):
            return data
        return encode(reviewed if isinstance(value, list) else reviewed[0])

    def _is_forged(self, message: Message) -> bool:
        """Ids are easy to guess, and a client would take such a reply for its tool's output, unscanned."""
        if not _is_reply(message) or id_of(message) is None:
            return False
        if entry := self._find(message)[1]:
            return entry.call is not None and entry.run is None
        # The client may have written that call, and we not yet read it.
        return not self._replays and not _OUTPUT.isdisjoint([*message, *part(message, "result")])

    def must_wait(self, value: Any) -> bool:
        """Whether `received` may have to ask the gate first."""
        entries = [self._find(message)[1] for message in members(value) if _is_reply(message)]
        return any(e and (e.task_id or (e.run and e.run.bears_on_trust)) for e in entries)

    def _find(self, reply: Message) -> tuple[Id, Open | None]:
        id = id_of(reply)
        if id is None:
            return "", None
        if isinstance(id, str) and id not in self.open and len(id) < 20 and id.isdecimal():
            id = int(id)  # The official clients take "7" for 7.
        return id, self.open.get(id) or self._abandoned.get(id)

    async def _review(self, message: Message) -> Message:
        if not _is_reply(message):
            if message["method"] == "notifications/tools/list_changed":
                self.session.catalog.changed()
            return self._advance(message) if message["method"] == "notifications/progress" else message
        id, entry = self._find(message)
        if entry is None:
            return message
        # The entry stays until the review ends, so that a replayed reply can't overtake it.
        try:
            return await self._reply(entry, message)
        finally:
            self._forget(id, entry)
            if self._abandoned.get(id) is entry:
                self._abandoned.pop(id)

    async def _reply(self, entry: Open, reply: Message) -> Message:
        session, result = self.session, part(reply, "result")
        if entry.call and entry.run:
            task = (
                result
                if result.get("resultType") == "task" and "task" not in result
                else part(result, "task")
            )
            if (task_id := id_of(task, "taskId")) is not None and "content" not in result:
                session.tasks.put(task_id, entry.run)
                return reply
            session.continuations.note(entry.call, result, entry.run)
            return reply if await self._finish(entry.run, reply) else entry.call.refusal(WITHHELD)
        if entry.method == "tools/list":
            session.catalog.learn(result)
            session.later(session.catalog.report())
        elif entry.task_id is not None and (running := session.tasks.get(entry.task_id)):
            # `tasks/result` answers as the call would have. Elsewhere the task's state holds that answer.
            ending = reply if entry.method == "tasks/result" else result
            if "result" in ending or "error" in ending or result.get("status") == "cancelled":
                if not await self._finish(running, ending):
                    return error(reply["id"], REFUSED, WITHHELD)
                session.tasks.pop(entry.task_id)
        return reply

    async def _finish(self, run: Run, reply: Message) -> bool:
        failed = "result" not in reply or part(reply, "result").get("isError") is True
        return await self.session.finish(run, reply.get("result", reply.get("error")), error=failed)

    def _advance(self, message: Message) -> Message:
        """Progress must rise, so the upstream's goes on from what was sent while the call was held."""
        params = part(message, "params")
        for entry in self.open.values():
            if (
                entry.progress_sent
                and entry.call
                and entry.call.meta["progressToken"] == params.get("progressToken")
            ):
                moved = {
                    name: params[name] + entry.progress_sent + 1
                    for name in ("progress", "total")
                    if type(params.get(name)) in (int, float)
                }
                return {**message, "params": params | moved}
        return message
