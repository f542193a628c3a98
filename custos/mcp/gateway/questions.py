"""Servers' requests to a client and the gateway's own, under ids that can't collide, and the answers."""

import asyncio
import os
from typing import NamedTuple

from custos.mcp.gateway.connection import Connection
from custos.mcp.gateway.route import Route, Send, with_task_ids
from custos.mcp.messages import Id, Message, encode, id_of, notification, part, request
from custos.mcp.recent import Recent


class _Question(NamedTuple):
    shown_id: str
    route: Route
    connection: Connection
    id: Id
    progress_token: Id | None


def _new_id() -> str:
    return f"custos-{os.urandom(8).hex()}"


class Questions:
    """The requests that one client has yet to answer."""

    def __init__(self) -> None:
        self._open: Recent[_Question] = Recent(1000, seconds=86400)
        self._own: dict[Id | None, asyncio.Future[bool]] = {}

    async def ask_user(self, send: Send, question: str) -> bool:
        """Have the client ask its user. Any answer but `accept` is a no."""
        id, form = _new_id(), {"type": "object", "properties": {}}
        answer = self._own[id] = asyncio.get_running_loop().create_future()
        try:
            send(encode(request(id, "elicitation/create", {"message": question, "requestedSchema": form})))
            return await answer
        except asyncio.CancelledError:
            send(encode(notification("cancelled", requestId=id)))
            raise
        finally:
            del self._own[id]

    def shown(self, route: Route, connection: Connection, message: Message) -> Message | None:
        """Return a server's message as the client gets it. None for one that is about nothing open."""
        params = part(message, "params")
        if (id := id_of(message)) is not None:
            shown_id, meta = _new_id(), part(params, "_meta")
            token = id_of(meta, "progressToken")
            self._open.put(shown_id, _Question(shown_id, route, connection, id, token))
            if token is not None:
                message = message | {"params": params | {"_meta": meta | {"progressToken": shown_id}}}
            return message | {"id": shown_id}
        if message["method"] != "notifications/cancelled":
            return {name: value for name, value in message.items() if name != "id"}
        for each in self._open.values():
            if each.connection is connection and each.id == params.get("requestId"):
                self._open.pop(each.shown_id)
                return message | {"params": params | {"requestId": each.shown_id}}
        return None

    def answer(self, reply: Message) -> None:
        """Send a client's reply to the server that asked."""
        if (own := self._own.get(id_of(reply))) and not own.done():
            own.set_result(part(reply, "result").get("action") == "accept")
        elif question := self._open.pop(id_of(reply)):
            if result := part(reply, "result"):
                prefix = question.route.prefix
                reply = reply | {"result": with_task_ids(result, lambda id: id.removeprefix(prefix))}
            question.connection.tell(reply | {"id": question.id})

    def progress(self, message: Message) -> None:
        """Send a client's progress to the server that asked for it."""
        params = part(message, "params")
        question = self._open.get(id_of(params, "progressToken"))
        if question and question.progress_token is not None:
            question.connection.tell(
                message | {"params": params | {"progressToken": question.progress_token}}
            )
