"""HTTP headers: which ones cross the proxy, who may call it, and the ones that mirror the body."""

import base64
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from custos.gate.network import is_loopback
from custos.mcp.calls import SUBJECT, McpCall, is_call
from custos.mcp.messages import (
    HEADER_MISMATCH,
    VERSION_KEY,
    Id,
    Message,
    Rejected,
    error,
    id_of,
    part,
)

_OF_ONE_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "te", "trailer", "upgrade"),
    *("transfer-encoding", "content-length", "content-encoding", "accept-encoding", "host", "expect"),
}
_PLAIN = re.compile(r"(?!=\?base64\?.*\?=\Z)(?:[!-~](?:[ -~]*[!-~])?)?")
_FIELD_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP)


def is_foreign(headers: Mapping[str, str], origins: Collection[URL], *, on_loopback: bool) -> bool:
    """Tell whether a web page may have sent this: from another origin, or by pointing its own name at us."""
    try:
        host = URL(f"//{headers.get('Host', '')}").host
        origin = URL(headers["Origin"]).origin() if "Origin" in headers else None
    except ValueError:
        return True
    if on_loopback and not is_loopback(host) and all(host != allowed.host for allowed in origins):
        return True
    return origin is not None and origin not in origins and not (on_loopback and is_loopback(origin.host))


def check_mirrors(
    headers: CIMultiDict[str] | CIMultiDictProxy[str], message: McpCall | list[Message]
) -> None:
    """The body is what gets judged, so no header may tell the upstream, or a router before it, otherwise."""
    methods = headers.getall("Mcp-Method", [])
    id: Id | None
    if isinstance(message, McpCall):
        names = [_unwrapped(name) for name in headers.getall("Mcp-Name", [])]
        subject = [message.params[SUBJECT[message.method]]] if message.method in SUBJECT else names
        agree = (methods, names) == ([message.method], subject) or not (message.modern or methods or names)
        if message.modern and headers.getall("Mcp-Protocol-Version", []) != [message.meta[VERSION_KEY]]:
            agree = False
        id = message.id
    else:
        agree, id = not any(is_call(method, has_id=False) for method in methods), id_of(message[0])
    if not agree:
        text = "the Mcp-Method, Mcp-Name and MCP-Protocol-Version headers must match the body"
        raise Rejected(error(id, HEADER_MISMATCH, text))


def mirror(headers: CIMultiDict[str], released: Message, schema: dict[str, Any] | None) -> None:
    """Make the headers say what was released, which a rule or a reviewer may have changed."""
    method, params = released["method"], released["params"]
    if method in SUBJECT:
        headers["Mcp-Name"] = _wrapped(str(params.get(SUBJECT[method])))
    for name, value in _mirrored(schema or {}, params.get("arguments")):
        headers.popall(f"Mcp-Param-{name}", None)
        if isinstance(value, (str, int, float)):
            headers[f"Mcp-Param-{name}"] = _wrapped(
                str(value).lower() if isinstance(value, bool) else str(value)
            )


def _mirrored(schema: dict[str, Any], value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(name := schema.get("x-mcp-header"), str) and _FIELD_NAME.fullmatch(name):
        yield name, value
    properties = part(schema, "properties")
    for key in properties:
        yield from _mirrored(part(properties, key), value.get(key) if isinstance(value, dict) else None)


def _wrapped(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _unwrapped(value: str) -> str | None:
    if not (value.startswith("=?base64?") and value.endswith("?=")):
        return value
    try:
        return base64.b64decode(value[9:-2], validate=True).decode()
    except ValueError:
        return None
