"""An authorization server and an MCP server that takes only tokens that were issued for its own URL."""

import base64
import hashlib
import json
import secrets
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlencode, urlsplit


def oauth_server(*, sends_issuer=True, registered=None):
    """A handler class. Its `access` holds the valid access tokens, and `grants` each token request's type."""
    clients, codes, refresh = dict(registered or {}), {}, set()

    class Handler(BaseHTTPRequestHandler):
        access, grants = set(), []

        @property
        def origin(self):
            return f"http://127.0.0.1:{self.server.server_port}"

        def log_message(self, *_):
            pass

        def reply(self, status, body=None, **headers):
            data = json.dumps(body).encode() if body else b""
            self.send_response(status)
            for name, value in {
                "Content_Type": "application/json",
                "Content_Length": len(data),
                **headers,
            }.items():
                self.send_header(name.replace("_", "-"), str(value))
            self.end_headers()
            self.wfile.write(data)

        def do_GET(self):
            path, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
            issuer = f"{self.origin}/auth"
            if path == "/.well-known/oauth-protected-resource/mcp":
                return self.reply(200, {"resource": f"{self.origin}/mcp", "authorization_servers": [issuer]})
            if path == "/.well-known/oauth-authorization-server/auth":
                names = ("authorization", "token", "registration")
                metadata = {f"{name}_endpoint": f"{issuer}/{name}" for name in names} | {
                    "issuer": issuer,
                    "response_types_supported": ["code"],
                    "grant_types_supported": ["authorization_code", "refresh_token"],
                    "code_challenge_methods_supported": ["S256"],
                    "token_endpoint_auth_methods_supported": ["none"],
                    "authorization_response_iss_parameter_supported": sends_issuer,
                }
                return self.reply(200, metadata)
            if path != "/auth/authorization":
                return self.reply(404)
            if (
                query["redirect_uri"] not in clients[query["client_id"]]
                or query["resource"] != f"{self.origin}/mcp"
            ):
                return self.reply(400, {"error": "invalid_target"})
            codes[code := secrets.token_hex()] = query
            answer = {"code": code, "state": query["state"], **({"iss": issuer} if sends_issuer else {})}
            return self.reply(302, Location=f"{query['redirect_uri']}?{urlencode(answer)}")

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            if self.path == "/auth/registration":
                clients[id := secrets.token_hex()] = json.loads(body)["redirect_uris"]
                return self.reply(
                    201, json.loads(body) | {"client_id": id, "token_endpoint_auth_method": "none"}
                )
            if self.path == "/auth/token":
                return self.issue(dict(parse_qsl(body)))
            if self.headers.get("Authorization", "").removeprefix("Bearer ") not in self.access:
                metadata = f"{self.origin}/.well-known/oauth-protected-resource/mcp"
                return self.reply(401, WWW_Authenticate=f'Bearer resource_metadata="{metadata}"')
            return self.serve(json.loads(body))

        def issue(self, form):
            self.grants.append(form["grant_type"])
            if form["grant_type"] == "refresh_token":
                is_valid = form["refresh_token"] in refresh
                refresh.discard(form["refresh_token"])
            else:
                asked, digest = (
                    codes.pop(form["code"]),
                    hashlib.sha256(form["code_verifier"].encode()).digest(),
                )
                proof = base64.urlsafe_b64encode(digest).decode().rstrip("=")
                is_valid = (asked["code_challenge"], asked["redirect_uri"]) == (proof, form["redirect_uri"])
            if not is_valid or form["resource"] != f"{self.origin}/mcp":
                return self.reply(400, {"error": "invalid_grant"})
            self.access.add(token := secrets.token_hex())
            refresh.add(again := secrets.token_hex())
            tokens = {
                "access_token": token,
                "refresh_token": again,
                "token_type": "Bearer",
                "expires_in": 3600,
            }
            return self.reply(200, tokens)

        def serve(self, message):
            if "id" not in message:
                return self.reply(202)
            info = {"name": "protected", "version": "1"}
            results = {
                "initialize": {
                    "protocolVersion": "2025-11-25",
                    "capabilities": {"tools": {}},
                    "serverInfo": info,
                },
                "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
                "tools/call": {"content": [{"type": "text", "text": "signed in"}]},
            }
            known = message["method"] in results
            answer = (
                {"result": results[message["method"]]}
                if known
                else {"error": {"code": -32601, "message": "no"}}
            )
            return self.reply(200, {"jsonrpc": "2.0", "id": message["id"], **answer})

    return Handler
