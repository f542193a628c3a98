"""Server-sent events, cut apart and put together."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from custos.errors import TooLarge
from custos.mcp.messages import MAX_MESSAGE_BYTES, TOO_LARGE


class Event(NamedTuple):
    #: Every line that is not data, comments included.
    fields: tuple[bytes, ...]
    data: bytes | None

    def field(self, name: bytes) -> bytes | None:
        found = (line.partition(b":") for line in reversed(self.fields))
        return next((value.strip() for key, _, value in found if key == name), None)

    def encoded(self) -> bytes:
        data = [] if self.data is None else [b"data: " + self.data.replace(b"\n", b"\ndata: ")]
        return b"\n".join([*self.fields, *data, b"\n"])


def message_event(data: bytes) -> Event:
    return Event((b"event: message",), data.replace(b"\r", b" "))


async def read_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[Event]:
    buffer, after_return = bytearray(), False
    async for chunk in chunks:
        # Lines end in CR, LF or both, and a chunk may end between the two.
        whole, after_return = chunk.removeprefix(b"\n") if after_return else chunk, chunk.endswith(b"\r")
        start = max(0, len(buffer) - 1)
        buffer += whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in whole else whole
        while (end := buffer.find(b"\n\n", start)) >= 0:
            yield _event(bytes(buffer[:end]))
            del buffer[: end + 2]
            start = 0
        if len(buffer) > MAX_MESSAGE_BYTES:
            raise TooLarge(TOO_LARGE)


def _event(text: bytes) -> Event:
    lines = text.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    data = [line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:")]
    fields = tuple(line for line in lines if line and not line.startswith(b"data:"))
    return Event(fields, b"\n".join(data) if data else None)
