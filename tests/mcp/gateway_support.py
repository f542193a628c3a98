"""Starting the gateway in front of scripted servers, and talking to it byte by byte."""

import json
import sys

import httpx

from tests.mcp.support import HERE, Wire, serving
from tests.support.instance import free_port

HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"sampling": {}, "roots": {}}, "clientInfo": {}}


def scripted(folder, *modes, **more):
    """The entry of a server that logs to `folder`."""
    folder.mkdir(exist_ok=True)
    return {
        "command": sys.executable,
        "args": ["-I", str(HERE / "gateway_server.py"), str(folder), *modes],
        **more,
    }


def write_config(folder, servers):
    (folder / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    return folder / "servers.json"


def seen(folder, method):
    lines = (folder / "seen").read_text().split("\n")[:-1] if (folder / "seen").exists() else []
    return [message for message in map(json.loads, lines) if message.get("method") == method]


class GatewayWire(Wire):
    """A client of the stdio gateway, past its handshake."""

    def __init__(self, setup, servers, *options, hello=HELLO):
        self.spawn(setup, setup.proxy("--config", write_config(setup.folder, servers), *options))
        self.notifications = []
        self.greeting = self.request("initialize", **hello)["result"]
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def read(self):
        """The next message that does not say that a list has changed."""
        while (message := super().read()).get("method", "").endswith("list_changed"):
            self.notifications.append(message["method"])
        return message

    def tools(self):
        return [tool["name"] for tool in self.request("tools/list")["result"]["tools"]]


def http_gateway(setup, servers, *options, port=None):
    port, env = port or free_port(), {k: v for k, v in setup.env.items() if k != "CUSTOS_KEY"}
    config = write_config(setup.folder, servers)
    return serving(setup.proxy("--config", config, "--listen", f"127.0.0.1:{port}", *options), port, env)


class HttpClient:
    """A client of the HTTP gateway, past its handshake."""

    def __init__(self, url, key=None):
        self.url = url
        self.headers = {"Accept": "application/json, text/event-stream", "Authorization": f"Bearer {key}"}
        self.headers["Mcp-Session-Id"] = self.post("initialize", **HELLO).headers["Mcp-Session-Id"]
        self.post("notifications/initialized", id=None)

    def post(self, method, id=1, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **({"id": id} if id else {})}
        return httpx.post(self.url, json=message, headers=self.headers, timeout=60, verify=False)

    def messages(self, method, **params):
        response = self.post(method, **params)
        if response.headers["Content-Type"] == "application/json":
            return [response.json()]
        return [json.loads(line[5:]) for line in response.text.split("\n") if line.startswith("data:")]

    def call(self, name, **args):
        return self.messages("tools/call", name=name, arguments=args)[-1]["result"]["content"][0]["text"]
