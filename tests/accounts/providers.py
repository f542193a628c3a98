"""An OpenID Connect provider on loopback, which answers in the shape of Entra ID, Google or Keycloak."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

KEY = rsa.generate_private_key(65537, 2048)
SIGNER = jwt.PyJWK(jwt.algorithms.RSAAlgorithm.to_jwk(KEY, as_dict=True), "RS256")
SECRET = "the-client-secret"


class Provider(ThreadingHTTPServer):
    """Signs in whoever comes, as the person whom `as_entra`, `as_google` or `as_keycloak` last described."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://localhost:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def as_entra(self, email, **claims):
        """No `email_verified` anywhere, and everything of use only in the ID token."""
        self.issuer, self.secret = f"{self.url}/tenant/v2.0", SECRET
        self.userinfo = {"sub": f"pairwise-{email}", "email": email, "name": "Kim Lee"}
        self.token = {**self.userinfo, "preferred_username": f"upn.{email}", "tid": "tenant", **claims}

    def as_google(self, email, **claims):
        self.issuer, self.secret = "https://accounts.google.com", SECRET
        self.token = self.userinfo = {"sub": f"108{email}", "email": email, "email_verified": True, **claims}

    def as_keycloak(self, email, roles=(), groups=(), verified=True):
        """Nested roles, and groups as paths that only the userinfo answer has."""
        self.issuer, self.secret = f"{self.url}/realms/corp", SECRET
        person = {
            "sub": f"f:{email}",
            "email": email,
            "email_verified": verified,
            "preferred_username": "kim",
        }
        self.token = {**person, "realm_access": {"roles": ["offline_access", *roles]}}
        self.userinfo = {**person, "groups": list(groups)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, provider = urlsplit(self.path), self.server
        if url.path == "/authorize":
            query = {name: value for name, [value] in parse_qs(url.query).items()}
            back = f"{query['redirect_uri']}?{urlencode({'code': 'c', 'state': query['state']})}"
            return self.answer({}, 302, back)
        ends = {f"{name}_endpoint": f"{provider.url}/{name}" for name in ("token", "userinfo")}
        ends |= {"authorization_endpoint": f"{provider.url}/authorize", "jwks_uri": f"{provider.url}/keys"}
        key = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
        pages = {"/userinfo": provider.userinfo, "/keys": {"keys": [{**key, "kid": "1", "alg": "RS256"}]}}
        return self.answer(pages.get(url.path, {"issuer": provider.issuer, **ends}))

    def do_POST(self):
        form, provider = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()), self.server
        if form["client_secret"] != [provider.secret]:
            return self.answer(
                {"error": "invalid_client", "error_description": "AADSTS7000222: free text"}, 401
            )
        claims = {"iss": provider.issuer, "aud": "custos", "exp": int(time.time()) + 300, **provider.token}
        return self.answer(
            {"access_token": "a", "id_token": jwt.encode(claims, SIGNER, "RS256", {"kid": "1"})}
        )

    def answer(self, body, status=200, location=""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
