"""The proxy over standard input and output."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Sequence
from typing import Any

from custos.gate import Gate
from custos.mcp.calls import McpCall
from custos.mcp.client_messages import read_client
from custos.mcp.holds import NotReleased
from custos.mcp.messages import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    TOO_LARGE,
    Message,
    Rejected,
    encode,
    error,
    notification,
    request,
)
from custos.mcp.output import read_output
from custos.mcp.pipes import LineReader, LineWriter, lines
from custos.mcp.relay import OpenRequest, Relay
from custos.mcp.session import SHUTDOWN_SECONDS, ProxySession
from custos.mcp.upstream import EXIT_SECONDS, Upstream

#: A script may send its requests, close its end and read the answers. They get this long.
LAST_ANSWERS_SECONDS = 3.0
log = logging.getLogger("custos")


async def serve(gate: Gate, command: Sequence[str], hold_seconds: float) -> int:
    """Relay until either side ends. Returns the exit status."""
    upstream = await Upstream.start(command)
    session = ProxySession(gate, hold_seconds, tools_are_here=True)
    return await _Proxy(session, await LineWriter.open(os.dup(1)), upstream).run()


def stop_signal() -> asyncio.Event:
    """Return an event that is set when this process is asked to end."""
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    return signalled


async def read_requests(take: Callable[[bytes], None], client: LineWriter, has_room: asyncio.Event) -> None:
    """Give `take` each line of the client's, until its input ends. `take` may raise `Rejected`."""

    def take_or_reject(line: bytes | None) -> None:
        try:
            if line is None:
                raise Rejected(error(None, INVALID_REQUEST, TOO_LARGE))
            if line and not line.isspace():
                take(line)
        except Rejected as rejection:
            if rejection.answerable:
                client.write(encode(rejection.answer))
            else:
                log.warning("a call without an id was dropped")
        reader.pause_until(has_room)

    reader = LineReader(take_or_reject)
    await reader.read(os.dup(0))


class _Proxy:
    def __init__(self, session: ProxySession, client: LineWriter, upstream: Upstream) -> None:
        self.session, self.client, self.upstream = session, client, upstream
        self.relay = Relay(session, replays=False)
        self._own_id = f"custos-{os.urandom(8).hex()}-"
        self._own_requests: dict[str, asyncio.Future[Message]] = {}

    async def run(self) -> int:
        signalled = stop_signal()
        from_client = asyncio.create_task(
            read_requests(self._take, self.client, self.upstream.stdin.has_room)
        )
        from_upstream = asyncio.create_task(self._read_upstream())
        exited = asyncio.create_task(self.upstream.process.wait())
        ends: list[asyncio.Task[Any]] = [from_upstream, exited]
        ends += [asyncio.create_task(event.wait()) for event in (signalled, self.client.gone)]
        await asyncio.wait([from_client, *ends], return_when="FIRST_COMPLETED")

        from_client.cancel()
        unanswered = {id for id, entry in self.relay.open.items() if entry.call and not entry.run}
        self.session.close()
        ends.append(asyncio.create_task(self._answered()))
        await asyncio.wait(ends, timeout=LAST_ANSWERS_SECONDS, return_when="FIRST_COMPLETED")
        died = from_upstream.done() or exited.done()
        self._stop_calls()
        status = await self.upstream.stop(EXIT_SECONDS / 5 if signalled.is_set() else EXIT_SECONDS)
        await asyncio.wait([from_upstream], timeout=EXIT_SECONDS)
        await self.session.drain(SHUTDOWN_SECONDS)
        for id in list(self.relay.open):
            unanswered.add(id)
            self.relay.lost(id)
        if died:
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            log.error("the upstream server %s", how)
            for id in unanswered:
                self.client.write(encode(error(id, INTERNAL_ERROR, f"The upstream server {how}")))
        await self.session.drain(SHUTDOWN_SECONDS)
        await self.client.close(SHUTDOWN_SECONDS)
        return (status if status > 0 else 1) if died else 0

    def _stop_calls(self) -> None:
        for id, entry in self.relay.open.items():
            if entry.run:
                self.upstream.stdin.write(
                    encode(notification("cancelled", requestId=id, reason="The client left"))
                )
            else:
                self.session.cancel(id)

    async def _answered(self) -> None:
        while any(entry.method != "subscriptions/listen" for entry in self.relay.open.values()):
            await asyncio.sleep(0.01)

    def _take(self, line: bytes) -> None:
        message = read_client(line)
        if isinstance(message, McpCall):
            self.session.later(self._judge(message, self.relay.expect(message)))
        else:
            self.relay.sent(message)
            # A carriage return is white space to JSON, but ends the line for Python's and Node's readers:
            # between two of them, any message could carry a call.
            self.upstream.stdin.write(line.removesuffix(b"\r").replace(b"\r", b" "))

    async def _judge(self, call: McpCall, entry: OpenRequest) -> None:
        try:
            self.upstream.stdin.write(encode(await self.relay.admit(entry, self._notify, self._list_tools)))
        except NotReleased as refusal:
            self.client.write(encode(call.refusal(str(refusal))))

    async def _notify(self, message: Message) -> None:
        self.client.write(encode(message))

    async def _list_tools(self, params: dict[str, Any]) -> Message:
        id = self._own_id + os.urandom(4).hex()
        reply = self._own_requests[id] = asyncio.get_running_loop().create_future()
        self.upstream.stdin.write(encode(request(id, "tools/list", params)))
        try:
            return await reply
        finally:
            del self._own_requests[id]

    async def _read_upstream(self) -> None:
        async for line in lines(self.upstream.stdout):
            if line is None:
                log.error("the upstream sent a message that is too large: %s", TOO_LARGE)
                return
            value = read_output(line)
            if isinstance(value, dict) and str(value.get("id")).startswith(self._own_id):
                if (reply := self._own_requests.get(value["id"])) and not reply.done():
                    reply.set_result(value)
            elif self.relay.is_screened_output(value):  # Other messages need not wait for its scan.
                self.session.later(self._pass_on(value, line))
            else:
                await self._pass_on(value, line)
            await self.client.has_room.wait()

    async def _pass_on(self, value: Any, line: bytes) -> None:
        self.client.write(await self.relay.received(value, line))
