"""Letting a client's own OAuth sign-in succeed through the HTTP proxy.

A client asks for a token for the URL that it connects to, but the upstream takes only tokens for its own.
So the proxy presents itself as the authorization server, and passes each request on to the real one with
the upstream's `resource` in it. It issues nothing and stores nothing.
"""

import base64
import re
import time
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

import aiohttp
from aiohttp import web
from yarl import URL

from custos.errors import TooLarge
from custos.gate.network import is_loopback, proxy_for
from custos.mcp.http_parts import JSON, json_response, refuse, whole_body
from custos.mcp.messages import encode
from custos.mcp.output import read_output

_RESOURCE, _SERVER = "/.well-known/oauth-protected-resource", "/.well-known/oauth-authorization-server"
_OPENID = "/.well-known/openid-configuration"
_OWN = "/custos-oauth/"
_METADATA_URL = re.compile(r'resource_metadata=(?:"([^"]*)"|([^\s,]*))')
_SENDS_ISSUER = "authorization_response_iss_parameter_supported"
_FRESH_SECONDS = 300
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class _Discovered(NamedTuple):
    resource: dict[str, Any]
    server: dict[str, Any]
    until: float


class OAuthFront:
    """Answers a client's OAuth requests, if the upstream has protected resource metadata."""

    def __init__(self, http: aiohttp.ClientSession, upstream: URL, origins: list[URL]) -> None:
        self._http, self._origins = http, origins
        self._upstream = upstream.with_user(None).with_query(None)
        self._named_metadata: URL | None = None
        self._discovered: _Discovered | None = None

    def redirect_challenge(self, request: web.Request, response: web.StreamResponse) -> None:
        """Make the upstream's challenge name the proxy's metadata, and remember where its own is."""
        challenges = response.headers.popall("WWW-Authenticate", []) if not response.prepared else []
        own = f'resource_metadata="{self._origin(request)}{_RESOURCE}{request.rel_url.raw_path.rstrip("/")}"'
        for challenge in challenges:
            if (found := _METADATA_URL.search(challenge)) and (url := _url(found[1] or found[2])):
                self._named_metadata = url
            response.headers.add("WWW-Authenticate", _METADATA_URL.sub(lambda _: own, challenge))

    async def answer(self, request: web.Request) -> web.StreamResponse | None:
        """Return the answer to a request that is about OAuth, or None for any other."""
        path, origin = request.rel_url.raw_path, self._origin
        if not path.startswith((_RESOURCE, _SERVER, _OWN)) or request.method == "OPTIONS":
            return None
        try:
            if (found := await self._discover()) is None:
                return (
                    refuse(404, "the upstream names no authorization server")
                    if path.startswith(_OWN)
                    else None
                )
            if path.startswith(_RESOURCE):
                ours = {"resource": origin(request) + path.removeprefix(_RESOURCE)}
                ours_too = {"authorization_servers": [origin(request)]}
                return json_response(_unsigned(found.resource) | ours | ours_too)
            if path.startswith(_SERVER):
                return json_response(_server_metadata(found.server, origin(request)))
            return await self._step(request, path.removeprefix(_OWN), found)
        except (aiohttp.ClientError, TimeoutError, TooLarge):
            return refuse(502, "the upstream's authorization server could not be reached")
        except ValueError:
            return refuse(400, "this is no OAuth request that the proxy can pass on")

    async def _step(self, request: web.Request, step: str, found: _Discovered) -> web.StreamResponse:
        if step == "authorize":
            fields = self._translated(request, list(request.query.items()), found)
            return _redirect(URL(found.server["authorization_endpoint"]).extend_query(fields))
        if step == "token":
            fields = self._translated(request, parse_qsl((await request.read()).decode()), found)
            return await self._post(request, found.server["token_endpoint"], urlencode(fields).encode())
        if step == "register" and isinstance(client := read_output(await request.read()), dict):
            uris = client.get("redirect_uris")
            if not isinstance(uris, list) or not (endpoint := found.server.get("registration_endpoint")):
                raise ValueError
            client["redirect_uris"] = [self._callback_for(request, str(uri)) for uri in uris]
            response = await self._post(request, endpoint, encode(client))
            if isinstance(made := read_output(bytes(response.body)), dict) and "redirect_uris" in made:  # type: ignore[arg-type]
                return json_response(made | {"redirect_uris": uris}, response.status)
            return response
        if step.startswith("callback/"):
            target = base64.urlsafe_b64decode(step.removeprefix("callback/") + "==").decode()
            if not self._may_return_to(target) or request.query.getall("iss", []) != [found.server["issuer"]]:
                raise ValueError
            answer = urlencode({**request.query, "iss": self._origin(request)})
            return _redirect(f"{target}{'&' if '?' in target else '?'}{answer}")
        raise ValueError

    def _translated(
        self, request: web.Request, fields: list[tuple[str, str]], found: _Discovered
    ) -> list[tuple[str, str]]:
        def value_of(name: str, value: str) -> str:
            if name == "redirect_uri" and found.server.get(_SENDS_ISSUER):
                return self._callback_for(request, value)
            return found.resource["resource"] if name == "resource" else value

        return [(name, value_of(name, value)) for name, value in fields]

    def _callback_for(self, request: web.Request, target: str) -> str:
        """Return the proxy's stand-in for a redirect URI, through which `iss` becomes the proxy's.

        Each URI has its own, so the authorization server still checks that the client registered it.
        """
        if not self._may_return_to(target):
            raise ValueError
        name = base64.urlsafe_b64encode(target.encode()).decode().rstrip("=")
        return f"{self._origin(request)}{_OWN}callback/{name}"

    def _may_return_to(self, target: str) -> bool:
        """Allow only this machine, an app's own scheme and allowed origins, against open redirects."""
        url = URL(target)
        if not target.isprintable() or "\\" in target or "@" in target:
            return False
        if url.scheme in ("http", "https"):
            return is_loopback(url.host) or url.origin() in self._origins
        return url.scheme not in ("", "javascript", "data", "file", "blob")

    def _origin(self, request: web.Request) -> str:
        """Return the proxy's origin as the client sees it. Behind TLS, --allow-origin names it."""
        own = request.url.origin()
        public = (each for each in self._origins if each.host_port_subcomponent == request.host)
        return str(next(public, own))

    async def _discover(self) -> _Discovered | None:
        if self._discovered and time.monotonic() < self._discovered.until:
            return self._discovered
        upstream = self._upstream
        places = [upstream.with_path(_RESOURCE + upstream.path.rstrip("/")), upstream.with_path(_RESOURCE)]
        resource = await self._first([self._named_metadata, *places], "authorization_servers")
        named, issuers = _url(resource.get("resource")), resource.get("authorization_servers")
        if not (named and isinstance(issuers, list) and issuers and (issuer := _url(issuers[0]))):
            return None
        # The client can no longer make these two checks, so the proxy makes them for it.
        if not f"{str(upstream).rstrip('/')}/".startswith(f"{str(named).rstrip('/')}/"):
            return None
        path = issuer.path.rstrip("/")
        places = [issuer.with_path(each) for each in (_SERVER + path, _OPENID + path, path + _OPENID)]
        server = await self._first([*places], "token_endpoint")
        endpoints = [_url(server.get(f"{name}_endpoint")) for name in ("authorization", "token")]
        if not all(endpoints) or str(server.get("issuer")).rstrip("/") != issuers[0].rstrip("/"):
            return None
        self._discovered = _Discovered(resource, server, time.monotonic() + _FRESH_SECONDS)
        return self._discovered

    async def _first(self, urls: list[URL | None], field: str) -> dict[str, Any]:
        """Return the first document that has `field`."""
        for url in filter(None, urls):
            async with self._request("GET", url, {}) as reply:
                if isinstance(document := read_output(await whole_body(reply)), dict) and field in document:
                    return document
        return {}

    async def _post(self, request: web.Request, endpoint: str, body: bytes) -> web.Response:
        if (url := _url(endpoint)) is None:
            raise ValueError
        headers = {
            name: request.headers[name]
            for name in ("Content-Type", "Authorization")
            if name in request.headers
        }
        async with self._request("POST", url, headers, body) as reply:
            data = await whole_body(reply)
        return web.Response(
            body=data, status=reply.status, content_type=JSON, headers={"Cache-Control": "no-store"}
        )

    def _request(self, method: str, url: URL, headers: dict[str, str], body: bytes | None = None) -> Any:
        way = proxy_for(urlsplit(str(url.origin())))
        return self._http.request(
            method,
            url,
            data=body,
            headers={"Accept": JSON, **headers},
            proxy=way.geturl() if way else None,
            allow_redirects=False,
            timeout=_TIMEOUT,
        )


def _server_metadata(real: dict[str, Any], origin: str) -> dict[str, Any]:
    own = {"authorization_endpoint": f"{origin}{_OWN}authorize", "token_endpoint": f"{origin}{_OWN}token"}
    # These would take a client's `resource`, or its redirect URI, round the proxy.
    dropped = ["pushed_authorization_request_endpoint"]
    if real.get(_SENDS_ISSUER):
        dropped.append("client_id_metadata_document_supported")
        if "registration_endpoint" in real:
            own["registration_endpoint"] = f"{origin}{_OWN}register"
    return {k: v for k, v in _unsigned(real).items() if k not in dropped} | own | {"issuer": origin}


def _unsigned(metadata: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in metadata.items() if name != "signed_metadata"}


def _url(text: Any) -> URL | None:
    """Return a URL that a credential may be sent to: one with TLS, or on this machine."""
    try:
        url = URL(text) if isinstance(text, str) else None
    except ValueError:
        return None
    return (
        url if url and (url.scheme == "https" or (url.scheme == "http" and is_loopback(url.host))) else None
    )


def _redirect(target: URL | str) -> web.Response:
    return web.Response(status=302, headers={"Location": str(target), "Cache-Control": "no-store"})
