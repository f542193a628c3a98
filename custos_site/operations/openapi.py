"""The API's OpenAPI description, made from the routes and shapes that the server itself uses."""

from functools import cache
from typing import Any

import msgspec
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_safe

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
    "403": "This user may not do that.",
    "404": "There is no such thing, or it is someone else's.",
    "409": "The call is not in a state that permits this, or its id was used for another.",
    "413": "The request is too large.",
    "429": "Too many requests wait. Send this one again after `Retry-After`.",
    "503": "The server can't record now. Send the request again after `Retry-After`.",
}
ABOUT = (
    "Agents ask before they run a tool, and reviewers vote on held calls. Answers may gain fields. "
    "The WebSocket at `/api/v1/stream` carries the agents' operations under their `operationId`."
)


def reviewer_routes() -> dict[str, tuple[str, str]]:
    votes = reverse("approvals:api_votes", args=[0]).replace("/0/", "/{id}/")
    return {"pending": ("GET", reverse("approvals:api_pending")), "vote": ("POST", votes)}


@cache
def description() -> Json:
    shapes = list({*REQUESTS.values(), *(shape for _, shape in ANSWERS.values()), Error} - {requests.Wait})
    references, schemas = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    _admit_respellings(schemas["Call"])
    named = dict(zip(shapes, references, strict=True))
    paths: Json = {}
    for role, routes in (("agent", requests.ROUTES), ("reviewer", reviewer_routes())):
        for kind, (method, path) in routes.items():
            paths.setdefault(path, {})[method.lower()] = _operation(kind, role, method, path, named)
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
            },
        },
    }


def _operation(kind: str, role: str, method: str, path: str, named: dict[Any, Json]) -> Json:
    summary, answer = ANSWERS[kind]
    never = "403" if role == "agent" else "429"
    operation = {
        "operationId": kind,
        "summary": summary,
        "tags": [role],
        "security": [{role: []}],
        "parameters": _parameters(kind, role, path),
        "responses": {
            "200": {"description": answer.__name__, **_content(named[answer])},
            **{code: {"$ref": f"#/components/responses/{code}"} for code in ERRORS if code != never},
        },
    }
    if method == "POST":
        required = any(field.required for field in msgspec.structs.fields(REQUESTS[kind]))
        operation["requestBody"] = {"required": required, **_content(named[REQUESTS[kind]])}
    return operation


def _parameters(kind: str, role: str, path: str) -> list[Json]:
    number = {"type": "integer", "minimum": 0, "maximum": voters.MAX_ID}
    wait = f"Seconds to wait while the call is pending. More counts as {requests.MAX_WAIT_SECONDS}."
    queries: dict[str, Json] = {
        "status": {"wait": {"type": "number", "minimum": 0, "default": 0, "description": wait}},
        "pending": {
            "limit": {"type": "integer", "minimum": 1, "maximum": api.MAX_PAGE, "default": api.PAGE},
            "after": number,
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
