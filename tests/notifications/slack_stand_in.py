"""A stand-in for Slack on loopback: the Web API's methods that Custos calls, and Socket Mode."""

import json
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.instance import eventually

BOT_TOKEN, APP_TOKEN = "xoxb-1-stand-in-7c1", "xapp-1-stand-in-7c1"
CHANNEL, OTHER_CHANNEL = "C0FINANCE", "C0GENERAL"


def objects(value):
    """Every JSON object in `value`."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects(item)


def words(message):
    """What a reader of the message sees."""
    texts = (each.get("text") for each in objects(message["blocks"]))
    return " ".join(text for text in texts if isinstance(text, str))


def buttons(message):
    return {each["action_id"]: each for each in objects(message["blocks"]) if each.get("type") == "button"}


def _is_valid(blocks):
    texts = [each["text"] for each in objects(blocks) if isinstance(each.get("text"), str)]
    values = [each["value"] for each in objects(blocks) if "value" in each]
    fit = all(0 < len(text) <= 3000 for text in texts) and all(len(value) <= 2000 for value in values)
    return fit and len(blocks) <= 50


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        slack = self.server
        if not self.path.startswith("/api/"):
            self.do_CONNECT()
            return
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        method, token = self.path.removeprefix("/api/"), self.headers.get("Authorization")
        slack.calls.append(method)
        if token != f"Bearer {APP_TOKEN if method == 'apps.connections.open' else BOT_TOKEN}":
            answer = {"error": "invalid_auth"}
        elif method in slack.errors:
            answer = {"error": slack.errors[method]}
        elif body.get("channel", CHANNEL) not in (CHANNEL, OTHER_CHANNEL):
            answer = {"error": "not_in_channel"}
        elif not _is_valid(body.get("blocks", [])):
            answer = {"error": "invalid_blocks"}
        else:
            answer = getattr(slack, method.replace(".", "_"))(body)
        limited = answer.get("error") == "ratelimited"
        self.send_response(429 if limited else 200)
        self.send_header("Content-Type", "application/json; charset=utf-8")
        if limited:
            self.send_header("retry-after", "42")
        self.end_headers()
        self.wfile.write(json.dumps({"ok": "error" not in answer, **answer}).encode())

    def do_CONNECT(self):
        self.server.strays.append(self.path)
        self.send_error(403)

    def log_message(self, *_):
        pass


class SlackStandIn(ThreadingHTTPServer):
    """`errors` makes a method fail. `strays` lists what a client asked it to pass on as a proxy."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        url = f"http://127.0.0.1:{self.server_port}"
        self.tokens = {"bot_token": BOT_TOKEN, "app_token": APP_TOKEN, "api_url": f"{url}/api/"}
        proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1"}
        self.environment = proxies | {name.upper(): value for name, value in proxies.items()}
        self.team, self.errors = "T0ACME", {}
        self.calls, self.messages, self.ephemeral, self.strays, self.sockets = [], [], [], [], []
        self._tickets, self._receipts, self._times = set(), {}, count(1)
        self._socket_server = serve(self._talk, "127.0.0.1", 0, compression=None, close_timeout=1)
        threading.Thread(target=self._socket_server.serve_forever, daemon=True).start()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self._socket_server.shutdown()
        self.shutdown()
        self.server_close()

    # The Web API.

    def auth_test(self, _):
        return {"team": "Acme", "team_id": self.team, "user_id": "U0BOT", "bot_id": "B0BOT"}

    def apps_connections_open(self, _):
        self._tickets.add(path := f"/link/?ticket={uuid.uuid4()}")
        return {"url": f"ws://127.0.0.1:{self._socket_server.socket.getsockname()[1]}{path}"}

    def chat_postMessage(self, body):
        self.messages.append(message := body | {"ts": f"1800000000.{next(self._times):06}"})
        return {"channel": message["channel"], "ts": message["ts"]}

    def chat_update(self, body):
        for place, message in enumerate(self.messages):
            if (message["channel"], message["ts"]) == (body["channel"], body["ts"]):
                self.messages[place] = message | body
                return {"channel": body["channel"], "ts": body["ts"]}
        return {"error": "message_not_found"}

    def chat_postEphemeral(self, body):
        self.ephemeral.append((body["user"], body["text"]))
        return {"message_ts": f"1800000000.{next(self._times):06}"}

    # Socket Mode.

    def _talk(self, socket):
        self._tickets.remove(socket.request.path)  # An address works once.
        socket.send(json.dumps({"type": "hello", "num_connections": len(self.sockets) + 1}))
        self.sockets.append(socket)
        with suppress(ConnectionClosed):
            for receipt in map(json.loads, socket):
                self._receipts[receipt["envelope_id"]] = receipt
        self.sockets.remove(socket)

    def send(self, kind, payload):
        """Send an envelope, and return its acknowledgement."""
        envelope = {"envelope_id": str(uuid.uuid4()), "type": kind, "payload": payload}
        envelope["accepts_response_payload"] = kind == "slash_commands"
        eventually(lambda: self.sockets)[-1].send(json.dumps(envelope))
        return eventually(lambda: self._receipts.get(envelope["envelope_id"]))

    def type_command(self, user, line):
        command, _, text = line.partition(" ")
        payload = {"command": command, "text": text, "user_id": user, "user_name": user.lower()}
        return self.send("slash_commands", payload | {"team_id": self.team})["payload"]["text"]

    def click_payload(self, user, message, action):
        return {
            "type": "block_actions",
            "team": {"id": self.team, "domain": "acme"},
            "user": {"id": user, "username": user.lower(), "team_id": self.team},
            "channel": {"id": message["channel"], "name": "finance"},
            "container": {"type": "message", "message_ts": message["ts"], "channel_id": message["channel"]},
            "message": message,
            "actions": [buttons(message)[action] | {"block_id": "b1", "action_ts": "1800000001.000001"}],
        }

    def click(self, user, message, action):
        self.send("interactive", self.click_payload(user, message, action))
