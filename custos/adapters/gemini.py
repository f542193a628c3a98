"""Google's Gen AI SDK. The gate sits under automatic function calling, chats and MCP sessions alike."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, NoReturn, TypeVar

from google.genai.types import HttpResponse

from custos.adapters.clients.contents import Contents
from custos.adapters.clients.exchange import Json, checked_mode
from custos.adapters.errors import Ungated
from custos.adapters.guard import Guard
from custos.adapters.options import make_guard
from custos.errors import InvalidInput
from custos.gate import Gate
from custos.gate.flows import Flow, Invoke, adrive, drive

Client = TypeVar("Client")


def wrap_genai_client(
    client: Client, gate: Gate | None = None, *, on_blocked: str = "tell", **options: Any
) -> Client:
    """Gate a client and its `aio`, so that their replies hold only calls that may run."""
    own: Any = client
    api = own._api_client
    if "request" in vars(api):
        raise InvalidInput("this client already has a gate; for another session use conversation(id)")
    gated = _Gated(api, make_guard(gate, **options), checked_mode(on_blocked))
    for name in ("request", "request_streamed", "async_request", "async_request_streamed"):
        setattr(api, name, getattr(gated, name))
    own._interactions = own.aio._interactions = _Closed("interactions")
    own.aio._live = _Closed("live")
    return client


class _Closed:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Ungated(
            f"Custos can't gate `{self._name}`: use a plain client, with gate.call around the tools"
        )


def _generates(path: str) -> bool:
    action = path.partition("?")[0].rpartition(":")[2]
    if action == "batchGenerateContent" or path.endswith("batchPredictionJobs"):
        raise Ungated(
            "Custos can't gate a batch's calls: use a plain client, with gate.call around the tools"
        )
    return action in ("generateContent", "streamGenerateContent")


class _Gated:
    def __init__(self, api: Any, guard: Guard, on_blocked: str) -> None:
        self._guard, self._on_blocked = guard, on_blocked
        self._whole, self._stream = api.request, api.request_streamed
        self._awhole, self._astream = api.async_request, api.async_request_streamed

    def _request(self, http_method: str, path: str, request_dict: Json, http_options: Any) -> "_Request":
        return _Request(
            Contents(self._guard, request_dict, self._on_blocked), http_method, path, http_options
        )

    def request(self, http_method: str, path: str, request_dict: Json, http_options: Any = None) -> Any:
        if http_method == "get" or not _generates(path):
            return self._whole(http_method, path, request_dict, http_options)
        request = self._request(http_method, path, request_dict, http_options)

        def send(body: Json) -> Json:
            return request.read(self._whole(*request.given(body)))

        return request.write(drive(request.whole(send)))

    async def async_request(
        self, http_method: str, path: str, request_dict: Json, http_options: Any = None
    ) -> Any:
        if http_method == "get" or not _generates(path):
            return await self._awhole(http_method, path, request_dict, http_options)
        request = self._request(http_method, path, request_dict, http_options)

        async def send(body: Json) -> Json:
            return request.read(await self._awhole(*request.given(body)))

        return request.write(await adrive(request.whole(send)))

    def request_streamed(
        self, http_method: str, path: str, request_dict: Json, http_options: Any = None
    ) -> Any:
        if not _generates(path):
            return self._stream(http_method, path, request_dict, http_options)
        request = self._request(http_method, path, request_dict, http_options)

        def send(body: Json) -> Iterator[Json]:
            return map(request.read, self._stream(*request.given(body)))

        return (
            request.write(chunk)
            for chunk in request.exchange.streamed(send(drive(request.exchange.preparing())), send)
        )

    async def async_request_streamed(
        self, http_method: str, path: str, request_dict: Json, http_options: Any = None
    ) -> Any:
        if not _generates(path):
            return await self._astream(http_method, path, request_dict, http_options)
        request = self._request(http_method, path, request_dict, http_options)

        async def send(body: Json) -> AsyncIterator[Json]:
            async for chunk in await self._astream(*request.given(body)):
                yield request.read(chunk)

        chunks = request.exchange.astreamed(send(await adrive(request.exchange.preparing())), send)
        return (request.write(chunk) async for chunk in chunks)


class _Request:
    def __init__(self, exchange: Contents, method: str, path: str, options: Any) -> None:
        self.exchange, self._method, self._path, self._options = exchange, method, path, options
        self._headers = None

    def whole(self, send: Callable[[Json], Any]) -> Flow[Json]:
        reply = yield Invoke(partial(send, (yield from self.exchange.preparing())))
        return (yield from self.exchange.whole(reply, send))

    def given(self, body: Json) -> tuple[str, str, Json, Any]:
        return self._method, self._path, dict(body), self._options

    def read(self, response: Any) -> Json:
        self._headers = response.headers
        return json.loads(response.body or "{}")

    def write(self, reply: Json) -> Any:
        return HttpResponse(headers=self._headers, body=json.dumps(reply))
