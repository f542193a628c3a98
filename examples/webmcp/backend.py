"""A shop whose page offers WebMCP tools. This backend holds the agent's key; the page never sees it.

CUSTOS_KEY=... python examples/webmcp/backend.py [PORT]
"""

import secrets
import sys
from pathlib import Path
from typing import Any

from aiohttp import web

from custos import CustosError, Gate, InvalidInput, Result
from custos.webmcp import MODULE

HERE = Path(__file__).parent
FILES = {"/": HERE / "index.html", "/shop.js": HERE / "shop.js", "/custos-webmcp.js": MODULE}
POLL_SECONDS = 20


class Visitor:
    """One browser. A real backend would use its signed-in user, and expire what it keeps."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate.session(secrets.token_hex(16))
        self.calls: dict[str, Result] = {}

    async def decide(self, body: dict[str, Any]) -> dict[str, Any]:
        return self._verdict(await self.gate.aauthorize(body["tool"], body["args"], wait=0))

    async def wait(self, body: dict[str, Any]) -> dict[str, Any]:
        if (held := self.calls[body["id"]]).status != "pending":
            raise KeyError  # It has been released once already.
        return self._verdict(await self.gate.aresume(held, wait=POLL_SECONDS))

    async def cancel(self, body: dict[str, Any]) -> dict[str, Any]:
        return {"cancelled": await self.gate.acancel(self.calls.pop(body["id"]))}

    async def report(self, body: dict[str, Any]) -> dict[str, Any]:
        await self.gate.afinish(self.calls.pop(body["id"]), body.get("output"), error=body["status"] != "ok")
        return {}

    def _verdict(self, result: Result) -> dict[str, Any]:
        self.calls[result.id] = result
        if result.allowed:
            released = {"tool": result.tool, "args": result.args, "notice": result.notice}
            return {"decision": "allow", "id": result.id, **released}
        if result.status == "pending":
            return {"decision": "needs_approval", "id": result.id}
        del self.calls[result.id]
        return {"decision": "deny", "reason": result.reason}


def shop(gate: Gate) -> web.Application:
    visitors: dict[str, Visitor] = {}

    async def file(request: web.Request) -> web.StreamResponse:
        response = web.FileResponse(FILES[request.path])
        if request.path == "/" and request.cookies.get("visitor") not in visitors:
            visitors[cookie := secrets.token_urlsafe()] = Visitor(gate)
            response.set_cookie("visitor", cookie, httponly=True, samesite="Strict")
        return response

    async def step(request: web.Request) -> web.Response:
        visitor = visitors.get(request.cookies.get("visitor", ""))
        # Another site's page can send neither this cookie nor, without asking first, this type.
        if visitor is None or request.content_type != "application/json":
            raise web.HTTPForbidden
        try:
            return web.json_response(await getattr(visitor, request.match_info["step"])(await request.json()))
        except (InvalidInput, KeyError, TypeError, ValueError):
            raise web.HTTPBadRequest from None
        except CustosError:
            raise web.HTTPServiceUnavailable from None

    app = web.Application()
    app.add_routes([web.get(path, file) for path in FILES])
    app.add_routes([web.post("/gate/{step:decide|wait|cancel|report}", step)])
    return app


if __name__ == "__main__":
    with Gate.connect(server="shop") as shop_gate:
        port = int(sys.argv[1]) if sys.argv[1:] else 8800
        web.run_app(shop(shop_gate), host="127.0.0.1", port=port)
