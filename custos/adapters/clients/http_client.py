"""The place in an OpenAI or Anthropic client that `create`, `parse`, `stream` and raw responses all pass."""

import copy
import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from custos.adapters.clients.exchange import Exchange, Json
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard
from custos.gate.flows import adrive, drive

#: With this header the SDK hands over a response before it is parsed.
_RAW = "X-Stainless-Raw-Response"


@dataclass
class Wrapping:
    #: The SDK's package.
    sdk: str
    #: Given a request's options and path: its API, or None if it can hold no call. May raise `Ungated`.
    route: Callable[[Any, str], type[Exchange] | None]
    guard: Guard
    on_blocked: str

    def apply(self, client: Any) -> Any:
        """Gate the client itself. One that already has a gate keeps it, and a copy gets this one."""
        if not callable(getattr(client, "_make_sse_decoder", None)):
            raise TypeError(f"expected a client of the {self.sdk} package")
        if is_wrapped(client):
            client = type(client).copy(client)
        request, make_copy = client.request, client.copy

        def gated(cast_to: Any, options: Any, **stream: Any) -> Any:
            if api := self.route(options, urlsplit(options.url).path):
                return _Request(self, client, request, cast_to, stream).make(api, options)
            return request(cast_to, options, **stream)

        async def agated(cast_to: Any, options: Any, **stream: Any) -> Any:
            if api := self.route(options, urlsplit(options.url).path):
                return await _Request(self, client, request, cast_to, stream).amake(api, options)
            return await request(cast_to, options, **stream)

        client.request = agated if inspect.iscoroutinefunction(type(client).request) else gated
        client.copy = client.with_options = lambda **options: self.apply(make_copy(**options))
        client._custos = self
        # Anthropic's runner then sends the whole history, into which refusals can be put.
        client._supports_message_threads = False
        return client


def is_wrapped(client: Any) -> bool:
    return isinstance(getattr(client, "_custos", None), Wrapping)


class _Request:
    """One request of the caller's, with the follow-ups that it leads to."""

    def __init__(self, wrapping: Wrapping, client: Any, request: Any, cast_to: Any, stream: Json) -> None:
        self.wrapping, self.client, self._request = wrapping, client, request
        self._cast_to, self._stream = cast_to, stream
        self._ended = False
        self._decoder = import_module(f"{wrapping.sdk}._streaming").SSEDecoder

    def _begin(self, api: type[Exchange], options: Any) -> Exchange:
        self._options = options
        self._headers = dict(options.headers or {})
        if getattr(options, "content", None) or isinstance(options.json_data, bytes):
            raise Ungated("Custos can't read a request that is given as bytes")
        body = {**(options.json_data or {}), **(options.extra_json or {})}
        omitted = import_module(self.wrapping.sdk).Omit
        dumps = import_module(f"{self.wrapping.sdk}._utils._json").openapi_dumps
        body = {
            name: _as_json(value, dumps) for name, value in body.items() if not isinstance(value, omitted)
        }
        return api(self.wrapping.guard, body, self.wrapping.on_blocked)

    def _send(self, body: Json, *, again: bool = False) -> Any:
        options = copy.copy(self._options)
        options.headers = {_RAW: "raw", **self._headers}
        if body:
            options.json_data, options.extra_json = body, None
        if again:
            options.idempotency_key = None
            options.headers = {k: v for k, v in options.headers.items() if k.lower() != "idempotency-key"}
        return self._request(self._cast_to, options, **self._stream)

    def _is_stream(self, response: Any) -> bool:
        kind = response.headers.get("content-type", "")
        if "amazon.eventstream" in kind:
            raise Ungated("Custos can't gate Bedrock's binary streams: use guard_tools on a plain client")
        return bool(self._stream.get("stream")) or "text/event-stream" in kind

    def _result(self, raw: Any) -> Any:
        getattr(raw, "_parsed_by_type", {}).clear()  # A middleware may have parsed the ungated reply.
        return raw if _RAW in self._headers or not hasattr(raw, "parse") else raw.parse()

    def make(self, api: type[Exchange], options: Any) -> Any:
        if hasattr(self.client, "_copy_and_prepare"):
            options = self.client._copy_and_prepare(options)
        exchange = self._begin(api, options)
        raw = self._send(drive(exchange.preparing()))
        response = _http(raw)

        def again(body: Json) -> Any:
            return _http(self._send(body, again=True))

        if self._is_stream(response):
            events = exchange.streamed(self._events(response), lambda body: self._events(again(body)))
            frames = self._frames(events)
            response.iter_bytes = lambda chunk_size=None: frames
        else:
            reply = exchange.whole(json.loads(response.read()), lambda body: json.loads(again(body).read()))
            _replace(response, drive(reply))
        return self._result(raw)

    async def amake(self, api: type[Exchange], options: Any) -> Any:
        if hasattr(self.client, "_copy_and_prepare"):
            options = await self.client._copy_and_prepare(options)
        exchange = self._begin(api, options)
        raw = await self._send(await adrive(exchange.preparing()))
        response = _http(raw)

        async def again(body: Json) -> Json:
            return json.loads(await _http(await self._send(body, again=True)).aread())

        async def stream_again(body: Json) -> AsyncIterator[Json]:
            more = _http(await self._send(body, again=True))
            async for event in self._aevents(more, _achunks(more)):
                yield event

        if self._is_stream(response):
            frames = self._aframes(
                exchange.astreamed(self._aevents(response, _achunks(response)), stream_again)
            )
            response.aiter_bytes = lambda chunk_size=None: frames
        else:
            _replace(response, await adrive(exchange.whole(json.loads(await response.aread()), again)))
        result = self._result(raw)
        return await result if inspect.isawaitable(result) else result

    # The SDK's own decoder reads the stream, and it is later given only events that were written afresh.

    def _events(self, response: Any) -> Iterator[Json]:
        chunks = (
            iter([vars(response).pop("_content")]) if "_content" in vars(response) else response.iter_bytes()
        )

        def read() -> Iterator[Json]:
            with closing(response):
                for event in self._decoder().iter_bytes(chunks):
                    yield from self._decoded(event)

        return read()

    async def _aevents(self, response: Any, chunks: AsyncIterator[bytes]) -> AsyncIterator[Json]:
        async with aclosing(response):
            async for event in self._decoder().aiter_bytes(chunks):
                for decoded in self._decoded(event):
                    yield decoded

    def _decoded(self, event: Any) -> list[Json]:
        if event.data.startswith("[DONE]"):
            self._ended = True
        elif event.data.strip():
            return [({"type": event.event} if event.event else {}) | json.loads(event.data)]
        return []

    def _frames(self, events: Iterator[Json]) -> Iterator[bytes]:
        yield from map(_frame, events)
        if self._ended:
            yield b"data: [DONE]\n\n"

    async def _aframes(self, events: AsyncIterator[Json]) -> AsyncIterator[bytes]:
        async for event in events:
            yield _frame(event)
        if self._ended:
            yield b"data: [DONE]\n\n"


def _as_json(value: Any, dumps: Callable[[Any], bytes]) -> Any:
    """A history may hold the SDK's objects. Its text, which may be megabytes, is not copied."""
    if type(value) is dict:
        return {name: _as_json(item, dumps) for name, item in value.items()}
    if type(value) is list:
        return [_as_json(item, dumps) for item in value]
    return value if value is None or type(value) in (str, int, float, bool) else json.loads(dumps(value))


def _achunks(response: Any) -> AsyncIterator[bytes]:
    async def loaded(content: bytes) -> AsyncIterator[bytes]:
        yield content

    return loaded(vars(response).pop("_content")) if "_content" in vars(response) else response.aiter_bytes()


def _http(raw: Any) -> Any:
    response = getattr(raw, "http_response", raw)
    if not hasattr(response, "iter_bytes"):
        raise Ungated("a middleware replaced the HTTP response, so Custos can't gate it")
    return response


def _replace(response: Any, reply: Json) -> None:
    response._content = json.dumps(reply).encode()
    vars(response).pop("_text", None)


def _frame(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if str(event.get("type", "\n")).isprintable() else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()
