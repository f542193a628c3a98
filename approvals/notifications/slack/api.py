"""Slack's clients, and its refusals in words. `slack_sdk` is imported only where an app is connected."""

import logging
import re
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from approvals.notifications.failures import DEADLINE_SECONDS, cause_of, seconds_until
from approvals.notifications.models import SlackApp

if TYPE_CHECKING:
    from slack_sdk import WebClient
    from slack_sdk.socket_mode import SocketModeClient

# The library's log lines quote messages, exceptions and the socket's one-time address.
_SILENT = logging.Logger("slack", logging.CRITICAL + 1)
_ADVICE = {
    "not_in_channel": "invite the app to the channel, with /invite @Custos",
    "channel_not_found": "check the channel's ID, and invite the app to it",
    "invalid_auth": "check the tokens",
    "token_revoked": "give Custos new tokens",
    "missing_scope": "a token lacks a scope",
}


class SlackFailed(Exception):
    """A request to Slack failed. The text is ours, apart from Slack's error code."""

    def __init__(self, words: str, *, code: str = "", retry_after: float = 0) -> None:
        super().__init__(words)
        self.code, self.retry_after = code, retry_after


def call(app: SlackApp, method: str, *, as_app: bool = False, **fields: Any) -> dict[str, Any]:
    """Call a method of the Web API with the bot's token, or the app-level one. It needs no database."""
    try:
        client = _web_client(app, app.app_token if as_app else app.bot_token)
        answer = client.api_call(method, json=fields or None).data
        assert isinstance(answer, dict)
    except Exception as error:
        raise failure(error) from None
    return answer


def failure(error: Exception) -> SlackFailed:
    from slack_sdk.errors import SlackApiError
    from slack_sdk.web import SlackResponse

    if not isinstance(error, SlackApiError):
        return SlackFailed(cause_of(error))
    if not isinstance(response := error.response, SlackResponse):
        return SlackFailed("the answer was not Slack's")
    code = str(response.data.get("error")) if isinstance(response.data, dict) else ""
    if not re.fullmatch(r"[a-z_]{1,40}", code):
        code = f"HTTP {response.status_code}"
    headers = {name.lower(): value for name, value in response.headers.items()}
    words = f"Slack answered {code}" + (f": {_ADVICE[code]}" if code in _ADVICE else "")
    return SlackFailed(words, code=code, retry_after=seconds_until(headers.get("retry-after", "")))


def socket_client(app: SlackApp) -> "SocketModeClient":
    """Return a client that is not yet connected. It renews a connection only when Slack asks for that."""
    from slack_sdk.socket_mode import SocketModeClient

    web = _web_client(app, None)
    client = SocketModeClient(app.app_token, _SILENT, web, auto_reconnect_enabled=False, concurrency=4)
    client.proxy = web.proxy
    return client


def _web_client(app: SlackApp, token: str | None) -> "WebClient":
    from slack_sdk import WebClient

    client = WebClient(token, app.api_url, DEADLINE_SECONDS, logger=_SILENT, retry_handlers=[])
    url = urlsplit(app.api_url)
    # The library's own choice ignores NO_PROXY.
    client.proxy = None if proxy_bypass(url.netloc) else getproxies().get(url.scheme)
    return client
