"""The Socket Mode connection. One worker holds a lease on it, and that worker also changes the messages."""

import logging
import threading
import time
from datetime import timedelta
from typing import Any

import msgspec
from django.db import connection
from django.utils import timezone

from approvals.notifications.models import SlackApp
from approvals.notifications.slack import api, interactions, posting
from custos.evidence.records import new_id
from custos_base.db import write

logger = logging.getLogger("custos.worker")

LEASE = timedelta(seconds=15)
ROUND_SECONDS = 0.5
#: The pause after a failed attempt to connect doubles up to this.
LONGEST_PAUSE = 60
_FAULT = "Custos could not finish that, so it may not have counted. Look at the call in Custos."


class Holder:
    """One worker's claim on the connection. Slack sends a click only once, so an overlap is safe."""

    def __init__(self) -> None:
        self.name = new_id()
        self.listener: Listener | None = None
        self._retired = False

    def keep(self) -> None:
        """Take or renew the lease, and listen for as long as it is ours. This never waits for Slack."""
        app = None if self._retired else SlackApp.objects.first()
        if app and not self._lease(app):
            app = None
        if self.listener and not (app and self.listener.serves(app)):
            self.listener.stopping.set()
            self.listener = None
        if app and not self.listener:
            self.listener = Listener(app)
            self.listener.start()

    def release(self, **_: Any) -> None:
        """Let another worker take over at once, as this one stops."""
        self._retired = True
        if listener := self.listener:
            listener.stopping.set()
            with write():
                SlackApp.objects.filter(holder=self.name).update(holder="", held_until=None)

    def _lease(self, app: SlackApp) -> bool:
        now = timezone.now()
        status = self.listener.status if self.listener and self.listener.serves(app) else SlackApp.CONNECTING
        if app.held_until and now < app.held_until <= now + 2 * LEASE:  # Later, and the clock was set back.
            if app.holder != self.name:
                return False
            if app.held_until > now + LEASE * 2 / 3 and app.status == status:
                return True
        # Of the workers that saw the lease run out, only the first finds the row as it was.
        unchanged = SlackApp.objects.filter(holder=app.holder, held_until=app.held_until)
        with write():
            return unchanged.update(holder=self.name, held_until=now + LEASE, status=status) > 0


class Listener(threading.Thread):
    """Keeps the socket open and the messages current, until `stopping` is set."""

    def __init__(self, app: SlackApp) -> None:
        super().__init__(name="custos-slack", daemon=True)
        self.app, self.status, self.stopping = app, SlackApp.CONNECTING, threading.Event()
        self._connect_at = self._update_at = self._pause = 0.0

    def serves(self, app: SlackApp) -> bool:
        """Say whether it has the app's present tokens. They encrypt differently each time they are saved."""
        return bytes(app.encrypted_app_token) == bytes(self.app.encrypted_app_token)

    def run(self) -> None:
        try:
            client = api.socket_client(self.app)
        except Exception as error:
            self.status = f"the connection can't be set up ({type(error).__name__})"
            return
        client.socket_mode_request_listeners.append(self._answer)
        while not self.stopping.is_set():
            try:
                self._stay_connected(client)
                if time.monotonic() >= self._update_at:
                    self._update_at = posting.update_messages(self.app) + time.monotonic()
            except Exception:
                logger.exception("Slack's messages could not be changed, and will be tried again")
                self._update_at = time.monotonic() + 5
            finally:
                connection.close_if_unusable_or_obsolete()
            self.stopping.wait(ROUND_SECONDS)
        client.close()
        connection.close()

    def _stay_connected(self, client: Any) -> None:
        if client.is_connected():
            self.status, self._pause = SlackApp.CONNECTED, 0
        elif time.monotonic() >= self._connect_at:
            try:
                client.connect_to_new_endpoint()
                self.status = (
                    SlackApp.CONNECTED if client.is_connected() else "the socket could not be opened"
                )
            except Exception as error:
                self.status = str(api.failure(error))
            self._pause = min(LONGEST_PAUSE, self._pause * 2 or 1)
            self._connect_at = time.monotonic() + self._pause
            if self.status != SlackApp.CONNECTED:
                logger.warning("Slack is not connected: %s", self.status)

    def _answer(self, client: Any, request: Any) -> None:
        """Acknowledge an envelope, which Slack wants within three seconds, and act on it."""
        receipt = {"envelope_id": request.envelope_id}
        try:
            if request.type == "slash_commands":
                reply = interactions.run_command(msgspec.convert(request.payload, interactions.Command))
                client.send_socket_mode_response(receipt | {"payload": {"text": reply}})
                return
            client.send_socket_mode_response(receipt)
            if request.type == "interactive" and request.payload.get("type") == "block_actions":
                self._count(msgspec.convert(request.payload, interactions.Click))
        except Exception:
            logger.exception("a request from Slack was not understood or not answered")
        finally:
            connection.close()

    def _count(self, click: interactions.Click) -> None:
        try:
            reply = interactions.vote(click)
        except Exception:
            logger.exception("a vote from Slack failed")
            reply = _FAULT
        if reply:
            api.call(self.app, "chat.postEphemeral", channel=click.channel.id, user=click.user.id, text=reply)
