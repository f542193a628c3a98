"""Google's Gen AI SDK. The gate sits under automatic function calling, chats and MCP sessions alike."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, NoReturn, TypeVar

from google.genai.types import HttpResponse

from custos.adapters.clients.contents import Contents
from custos.adapters.clients.exchange import Json, checked_mode
from custos.adapters.guard import Guard, Ungated
from custos.errors import InvalidInput
from custos.gate import Gate

Client = TypeVar("Client")


def wrap_genai_client(
    client: Client, gate: Gate | None = None, *, on_blocked: str = "tell", **options: Any
) -> Client:
    """Gate a client and its `aio`, so that their replies hold only calls that may run."""
    own: Any = client
    api = own._api_client
    if "request" in vars(api):
        raise InvalidInput("this client already has a gate; for another session use conversation(id)")
    gated = _Gated(api, Guard(gate, **options), checked_mode(on_blocked))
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

    def _trip(self, http_method: str, path: str, request_dict: Json, http_options: Any) -> "_Trip":
        return _Trip(Contents(self._guard, request_dict, self._on_blocked), http_method, path, http_options)

    def request(self, http_method: str, path: str, request_dict: Json, http_options: Any = None) -> Any:
        if http_method == "get" or not _generates(path):
            return self._whole(http_method, path, request_dict, http_options)
        trip = self._trip(http_method, path, request_dict, http_options)

        def send(body: Json) -> Json:
            return trip.read(self._whole(*trip.given(body)))

        return trip.write(trip.exchange.whole(send(trip.exchange.prepare()), send))

    async def async_request(
        self, http_method: str, path: str, request_dict: Json, http_options: Any = None
    ) -> Any:
        if http_method == "get" or not _generates(path):
            return await self._awhole(http_method, path, request_dict, http_options)
        trip = self._trip(http_method, path, request_dict, http_options)

        async def send(body: Json) -> Json:
            return trip.read(await self._awhole(*trip.given(body)))

        return trip.write(await trip.exchange.awhole(await send(await trip.exchange.aprepare()), send))

    def request_streamed(
        self, http_method: str, path: str, request_dict: Json, http_options: Any = None
    ) -> Any:
        if not _generates(path):
            return self._stream(http_method, path, request_dict, http_options)
        trip = self._trip(http_method, path, request_dict, http_options)

        def send(body: Json) -> Iterator[Json]:
            return map(trip.read, self._stream(*trip.given(body)))

        return (trip.write(chunk) for chunk in trip.exchange.streamed(send(trip.exchange.prepare()), send))

    async def async_request_streamed(
        self, http_method: str, path: str, request_dict: Json, http_options: Any = None
    ) -> Any:
        if not _generates(path):
            return await self._astream(http_method, path, request_dict, http_options)
        trip = self._trip(http_method, path, request_dict, http_options)

        async def send(body: Json) -> AsyncIterator[Json]:
            async for chunk in await self._astream(*trip.given(body)):
                yield trip.read(chunk)

        chunks = trip.exchange.astreamed(send(await trip.exchange.aprepare()), send)
        return (trip.write(chunk) async for chunk in chunks)


class _Trip:
    def __init__(self, exchange: Contents, method: str, path: str, options: Any) -> None:
        self.exchange, self._method, self._path, self._options = exchange, method, path, options
        self._headers = None

    def given(self, body: Json) -> tuple[str, str, Json, Any]:
        return self._method, self._path, dict(body), self._options

    def read(self, response: Any) -> Json:
        self._headers = response.headers
        return json.loads(response.body or "{}")

    def write(self, reply: Json) -> Any:
        return HttpResponse(headers=self._headers, body=json.dumps(reply))
