"""Endpoints of the admin API: typed functions, which a user's token calls with JSON.

    @endpoint("POST", "agents/<path:name>/keys", status=201)
    def issue_key(user: User, name: str, body: NewKey) -> Key: ...

    urlpatterns = api_urls(issue_key)

`body` is the request's JSON, and `query` its query string; each is checked against its annotation.
The OpenAPI description is made from `ENDPOINTS`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import msgspec
from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern, path
from django.views.decorators.csrf import csrf_exempt

from accounts.access import API_ROOT, user_for_token
from accounts.permissions import Actor
from custos.errors import InvalidInput, RequestFailed, TooLarge
from custos.protocol import strictjson

#: The longest duration in a request: 100,000 days.
MAX_SECONDS = 100_000 * 24 * 3600
Number = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]


class Body(msgspec.Struct, forbid_unknown_fields=True):
    """The base of a request's body or query. A misspelled field is refused, not ignored."""


@dataclass(frozen=True)
class Endpoint:
    method: str
    #: In Django's syntax, below /api/v1/.
    route: str
    status: int
    function: Callable[..., Any]
    #: The function's annotations, among them `body`, `query` and `return`.
    types: dict[str, Any]

    def run(self, user: Actor, body: Any, query: dict[str, Any], **arguments: Any) -> Any:
        """Check the decoded JSON and the query against the function's types, and call it."""
        try:
            if "body" in self.types:
                arguments["body"] = msgspec.convert(body, self.types["body"])
            if "query" in self.types:
                arguments["query"] = msgspec.convert(query, self.types["query"], strict=False)
        except msgspec.ValidationError as error:
            raise InvalidInput(str(error)) from None
        return self.function(user, **arguments)

    def respond(self, request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        user = user_for_token(request)
        try:
            body = strictjson.loads(request.body or b"{}")
        except RequestDataTooBig:
            raise TooLarge("the request's body is too large") from None
        if body and "body" not in self.types:  # Else a DELETE would overlook the one key that its body names.
            raise InvalidInput("this request takes no body")
        if request.GET and "query" not in self.types:
            raise InvalidInput("this request takes no query")
        answer = self.run(user, body, request.GET.dict(), **arguments)
        if isinstance(answer, HttpResponseBase):
            return answer
        return HttpResponse(msgspec.json.encode(answer), content_type="application/json", status=self.status)


ENDPOINTS: list[Endpoint] = []


def endpoint(method: str, route: str, *, status: int = 200) -> Callable[[Callable[..., Any]], Endpoint]:
    """Declare an endpoint. The function, or the action that it calls, checks the user's role."""

    def declare(function: Callable[..., Any]) -> Endpoint:
        ENDPOINTS.append(Endpoint(method, route, status, function, get_type_hints(function)))
        return ENDPOINTS[-1]

    return declare


def api_urls(*endpoints: Endpoint) -> list[URLPattern]:
    """Make one URL pattern for each route, in order: put `x/<path:name>` after its longer routes."""
    routes: dict[str, dict[str, Endpoint]] = {}
    for each in endpoints:
        routes.setdefault(each.route, {})[each.method] = each
    return [path(API_ROOT[1:] + route, _view(methods)) for route, methods in routes.items()]


def _view(methods: dict[str, Endpoint]) -> Callable[..., HttpResponseBase]:
    @csrf_exempt  # Cookies count for nothing here.
    def view(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        if request.method not in methods:
            user_for_token(request)
            raise RequestFailed(f"use {' or '.join(methods)} here", code="method_not_allowed", status=405)
        return methods[request.method].respond(request, **arguments)

    return view
