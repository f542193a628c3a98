"""The gateway's own sign-in to servers that need OAuth. The `mcp` package runs the flows."""

import asyncio
import importlib
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from custos.errors import InvalidInput, Unavailable
from custos.home import read_secret
from custos.mcp.gateway.config import Server, state_folder
from custos.mcp.gateway.connection import ServerDown

if TYPE_CHECKING:
    from mcp.client.oauth import UserAuth

_FOLDER = "mcp-tokens"


class SignIn:
    """The access token for one server, which all clients' connections to it use."""

    def __init__(self, server: Server) -> None:
        self._server, self.token = server, ""
        self._auth: UserAuth | None = None
        names = [name.lower() for name in server.headers]
        self._has_own_credential = "authorization" in names or "@" in server.url.split("/")[2]

    async def load(self) -> None:
        """Take up the stored token, if there is one. Many servers need none."""
        if not self._has_own_credential and state_folder(_FOLDER).exists():
            try:
                self.token = await self._stored(None)
            except ServerDown:
                self.token = ""

    async def renew(self, rejected: str) -> bool:
        """Replace a token that the server rejected. False if the file gives the credential."""
        if self._has_own_credential:
            return False
        if not state_folder(_FOLDER).exists():
            raise self._needs_login()
        self.token = await self._stored(rejected or None)
        return True

    async def _stored(self, rejected: str | None) -> str:
        try:
            oauth = await _library()
        except InvalidInput:
            raise self._needs_login() from None
        try:
            self._auth = self._auth or await _auth_for(self._server)
            return await self._auth.get_access_token(rejected_token=rejected)
        except oauth.AuthorizationRequiredError:
            raise self._needs_login() from None
        except (oauth.OAuthError, InvalidInput) as problem:
            raise ServerDown(f"could not be signed in to ({type(problem).__name__})") from None

    def _needs_login(self) -> ServerDown:
        return ServerDown(f"needs a sign-in: run `custos proxy login {shlex.quote(self._server.name)}`")


async def login(server: Server) -> None:
    """Have the user sign in to a server in a browser, and store the tokens."""
    oauth = await _library()
    try:
        await oauth.authorize_in_browser(await _auth_for(server))
    except oauth.PreRegistrationRequiredError:
        how = "register one there, and give `oauth.clientId` and `oauth.callbackPort` in the file"
        raise InvalidInput(f"{server.name} does not register clients by itself: {how}") from None
    except oauth.OAuthError as problem:
        raise Unavailable(f"the sign-in to {server.name} failed: {problem}") from None


async def logout(server: Server) -> bool:
    """Delete a server's tokens. Return whether its authorization server revoked them too."""
    oauth = await _library()
    try:
        return await (await _auth_for(server)).delete_tokens()
    except oauth.OAuthError as problem:
        raise Unavailable(f"the tokens of {server.name} were not deleted: {problem}") from None


async def _library() -> Any:
    try:  # The import takes a second, for which other servers' calls must not stand still.
        return await asyncio.to_thread(importlib.import_module, "mcp.client.oauth")
    except ImportError:
        raise InvalidInput("OAuth needs the `mcp` extra: pip install 'custos-gate[mcp]'") from None


async def _auth_for(server: Server) -> "UserAuth":
    from mcp.client import oauth

    key = read_secret(state_folder("mcp-tokens.key"), create=True)
    store = oauth.FileOAuthStore(state_folder(_FOLDER), encryption_key=key)

    def auth(settings: oauth.ServerSettings) -> "UserAuth":
        app = oauth.OAuthApp(
            "Custos",
            store=store,
            server_settings={server.url: settings},
        )
        # The name tells apart two accounts at one URL.
        return app.auth(server.url, user_id="gateway", account=server.prefix)

    given = server.oauth
    scopes = given.scopes.split() if isinstance(given.scopes, str) else given.scopes
    settings = oauth.ServerSettings(scopes=scopes, issuer=given.issuer or None)
    if given.callback_port:
        callback = f"http://localhost:{given.callback_port}/callback"
        settings = replace(settings, redirect_uri=callback, allow_fixed_redirect_uri=True)
    if given.client_id:
        if given.client_secret and not given.issuer:  # Or the MCP server could say where the secret goes.
            raise InvalidInput(f"give `oauth.issuer` beside the client secret of {server.name}")
        issuer = given.issuer or (await auth(settings).discover()).authorization_server.issuer
        client = oauth.RegisteredClient(
            issuer=issuer, client_id=given.client_id, client_secret=given.client_secret or None
        )
        settings = replace(settings, client=client)
    return auth(settings)
