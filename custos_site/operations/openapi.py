"""The API's OpenAPI description, made from the routes and shapes that the server itself uses."""

import re
from functools import cache
from typing import Any

import msgspec
from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import get_resolver, reverse
from django.views.decorators.http import require_safe

from accounts.access import API_ROOT
from accounts.api import ENDPOINTS, Endpoint
from approvals import api, voters
from custos import __version__
from custos.call import RISKS, Call, Name
from custos.protocol import requests
from custos.protocol.answers import Error
from custos_site.operations.answers import ANSWERS

Json = dict[str, Any]

REQUESTS: dict[str, Any] = {**requests.BODIES, "call": Call, "check": Call, "vote": api.Ballot}
ERRORS = {
    "400": "The request is malformed. The message names the fault.",
    "401": "The key or token is missing, unknown, revoked or expired.",
    "403": "This user may not do that, or the token's scopes don't cover it.",
    "404": "There is no such thing, or it is someone else's.",
    "409": "The present state does not permit this, or the id or name is taken.",
    "413": "The request is too large.",
    "429": "Too many requests wait. Send this one again after `Retry-After`.",
    "503": "The server can't record now. Send the request again after `Retry-After`.",
}
ABOUT = (
    "Agents ask before they run a tool, reviewers vote on held calls, and admins manage the installation. "
    "Answers may gain fields. "
    "The WebSocket at `/api/v1/stream` carries the agents' operations under their `operationId`."
)


def reviewer_routes() -> dict[str, tuple[str, str]]:
    votes = reverse("approvals:api_votes", args=[0]).replace("/0/", "/{id}/")
    return {"pending": ("GET", reverse("approvals:api_pending")), "vote": ("POST", votes)}


@cache
def description() -> Json:
    get_resolver().reverse_dict  # noqa: B018  Loading the routes declares the admin API's endpoints.
    admin = {each.types.get(part) for each in ENDPOINTS for part in ("body", "return")}
    known = {*REQUESTS.values(), *(shape for _, shape in ANSWERS.values()), Error, *filter(_is_json, admin)}
    shapes = list(known - {requests.Wait})
    references, schemas = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    _admit_respellings(schemas["Call"])
    named = dict(zip(shapes, references, strict=True))
    paths: Json = {}
    for role, routes in (("agent", requests.ROUTES), ("reviewer", reviewer_routes())):
        for kind, (method, path) in routes.items():
            paths.setdefault(path, {})[method.lower()] = _operation(kind, role, method, path, named)
    for each in ENDPOINTS:
        path = API_ROOT + re.sub(r"<\w+:(\w+)>", r"{\1}", each.route)
        paths.setdefault(path, {})[each.method.lower()] = _admin_operation(each, named)
    bearer = {"type": "http", "scheme": "bearer"}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Custos", "version": __version__, "description": ABOUT},
        "paths": paths,
        "components": {
            "schemas": dict(sorted(schemas.items())),
            "responses": {
                status: {"description": text, **_content(named[Error])} for status, text in ERRORS.items()
            },
            "securitySchemes": {
                "agent": {**bearer, "description": "An agent's key"},
                "reviewer": {**bearer, "description": "A reviewer's personal token"},
                "admin": {**bearer, "description": "A personal token, for most operations an admin's"},
            },
        },
    }


def _operation(kind: str, role: str, method: str, path: str, named: dict[Any, Json]) -> Json:
    summary, answer = ANSWERS[kind]
    operation = {
        "operationId": kind,
        "summary": summary,
        "tags": [role],
        "security": [{role: []}],
        "parameters": _parameters(kind, role, path),
        "responses": {"200": {"description": answer.__name__, **_content(named[answer])}, **_errors(role)},
    }
    if method == "POST":
        operation["requestBody"] = _request_body(REQUESTS[kind], named)
    return operation


def _admin_operation(endpoint: Endpoint, named: dict[Any, Json]) -> Json:
    types = endpoint.types
    file: Json = {"content": {getattr(types["return"], "media_type", "application/x-ndjson"): {}}}
    answer = _content(named[types["return"]]) if _is_json(types["return"]) else file
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": msgspec.json.schema(types[name])}
        for name in re.findall(r":(\w+)>", endpoint.route)
    ]
    parameters += [
        {
            "name": field.name,
            "in": "query",
            "required": field.required,
            "schema": msgspec.json.schema(field.type),
        }
        for field in (msgspec.structs.fields(types["query"]) if "query" in types else ())
    ]
    operation: Json = {
        "operationId": endpoint.function.__name__,
        "summary": endpoint.function.__doc__,
        "tags": ["admin"],
        "security": [{"admin": []}],
        "parameters": parameters,
        "responses": {str(endpoint.status): {"description": "Done", **answer}, **_errors("admin")},
    }
    if "body" in types:
        operation["requestBody"] = _request_body(types["body"], named)
    return operation


def _is_json(shape: Any) -> bool:
    """An endpoint that makes its own response sends JSON lines, or a file of its `media_type`."""
    return shape is not None and not (isinstance(shape, type) and issubclass(shape, HttpResponseBase))


def _request_body(shape: Any, named: dict[Any, Json]) -> Json:
    required = any(field.required for field in msgspec.structs.fields(shape))
    return {"required": required, **_content(named[shape])}


def _errors(role: str) -> Json:
    never = "403" if role == "agent" else "429"
    return {code: {"$ref": f"#/components/responses/{code}"} for code in ERRORS if code != never}


def _parameters(kind: str, role: str, path: str) -> list[Json]:
    number = {"type": "integer", "minimum": 0, "maximum": voters.MAX_ID}
    wait = f"Seconds to wait while the call is pending. More counts as {requests.MAX_WAIT_SECONDS}."
    queries: dict[str, Json] = {
        "status": {"wait": {"type": "number", "minimum": 0, "default": 0, "description": wait}},
        "pending": {
            "limit": {"type": "integer", "minimum": 1, "maximum": api.MAX_PAGE, "default": api.PAGE},
            "after": number,
            "text": {"type": "integer", "minimum": 0, "maximum": 1, "default": 0},
        },
    }
    parameters = [
        {"name": name, "in": "query", "schema": each} for name, each in queries.get(kind, {}).items()
    ]
    if "{id}" in path:
        schema = msgspec.json.schema(Name) if role == "agent" else number
        parameters.insert(0, {"name": "id", "in": "path", "required": True, "schema": schema})
    return parameters


def _admit_respellings(call: Json) -> None:
    """What `requests.parse_call` accepts besides the shape itself."""
    fields = call["properties"]
    fields["risk"]["anyOf"].append({"type": "integer", "minimum": 0, "maximum": len(RISKS) - 1})
    server = {"properties": {"id": {**fields["server"]}}, "required": ["id"], "additionalProperties": False}
    fields["server"]["anyOf"] = [*fields["server"]["anyOf"], {"type": "object", **server}]
    fields["user"]["anyOf"].append(msgspec.json.schema(Name))
    for name, field in fields.items():
        if name not in call["required"] and "type" in field:
            field["type"] = [field["type"], "null"]


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


@require_safe
def view(request: HttpRequest) -> HttpResponse:
    return api.json_response({**description(), "servers": [{"url": settings.CUSTOS_PUBLIC_URL}]})
