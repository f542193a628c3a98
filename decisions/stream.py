"""The agent API over a WebSocket: one operation a line, each answered when it is ready."""

import asyncio
import io
import re

import msgspec

from custos.errors import InvalidInput, RequestFailed, Unauthorized
from custos.protocol import strictjson
from decisions.batch_queue import batch_queue
from decisions.http import Receive, Scope, Send, key_digest, perform
from decisions.operations import LARGE_BYTES, Operation, weight_of

TRY_AGAIN_LATER = 4503
#: Small lines parsed before other connections get a turn.
LINES_PER_TURN = 128
#: Passes of the event loop that take another connection's request in, or its answer out.
PASSES_BETWEEN_TURNS = 4


class _Line(msgspec.Struct, forbid_unknown_fields=True):
    ref: int
    op: str
    id: str | None = None
    body: msgspec.Raw = msgspec.Raw(b"{}")


class _Reply(msgspec.Struct):
    ref: int | None
    status: int
    body: object


_decode = msgspec.json.Decoder(_Line).decode
_encode_lines = msgspec.json.Encoder().encode_lines
_REF = re.compile(rb'\s*\{\s*"ref"\s*:\s*(\d{1,18})\b')


async def agent_stream(scope: Scope, receive: Receive, send: Send) -> None:
    await receive()
    try:
        key = key_digest(scope)
        status = (await perform("whoami", None, b"", key)).status
    except Unauthorized:
        status = 401
    if status == 401:
        return await send({"type": "websocket.close"})
    await send({"type": "websocket.accept"})
    if status != 200:
        return await send({"type": "websocket.close", "code": TRY_AGAIN_LATER})
    return await _Stream(key, send).serve(receive)


class _Stream:
    def __init__(self, key: str, send: Send) -> None:
        self._key, self._send = key, send
        self._replies: list[_Reply] = []
        self._ready = asyncio.Event()
        self._as_text = False

    async def serve(self, receive: Receive) -> None:
        sending = asyncio.create_task(self._send_forever())
        try:
            while (message := await receive())["type"] == "websocket.receive":
                self._as_text = message.get("bytes") is None
                await self._take(message["text"].encode() if self._as_text else message["bytes"])
                del message
        finally:
            sending.cancel()

    async def _take(self, frame: bytes) -> None:
        operations, weight = [], 0
        for text in io.BytesIO(frame):
            try:
                line = _decode(text)
                data = bytes(line.body)
                operations.append(
                    Operation(line.op, line.id, data, key=self._key, deliver=self._deliver, ref=line.ref)
                )
            except (ValueError, RecursionError) as error:
                if text != b"\n":
                    self._refuse(text, error)
            if (weight := weight + weight_of(text)) >= LINES_PER_TURN:
                batch_queue().submit(operations)
                operations, weight = [], 0
                for _ in range(PASSES_BETWEEN_TURNS):
                    await asyncio.sleep(0)
        batch_queue().submit(operations)

    def _refuse(self, line: bytes, error: Exception) -> None:
        refusal: RequestFailed = InvalidInput(str(error)[:300])
        try:
            if len(line) <= LARGE_BYTES:  # It names more causes, but this is the event loop.
                strictjson.loads(line)
        except InvalidInput as cause:
            refusal = cause
        ref = _REF.match(line)
        self._replies.append(_Reply(int(ref[1]) if ref else None, refusal.status, refusal.body()))
        self._ready.set()

    def _deliver(self, operation: Operation) -> None:
        self._replies.append(_Reply(operation.ref, operation.status, operation.answer))
        self._ready.set()

    async def _send_forever(self) -> None:
        while await self._ready.wait():
            self._ready.clear()
            frame, self._replies = _encode_lines(self._replies), []
            content = {"text": frame.decode()} if self._as_text else {"bytes": frame}
            await self._send({"type": "websocket.send", **content})
