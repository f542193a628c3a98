"""A stdio MCP server with state, which logs every line it reads to `seen` in the folder argv[1]."""

import json
import os
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
TOOLS = ["echo", "held", "secret", "fetch", "contacts", "send", "count", "pid", "env", "ask", "say"]
count, waiting = 0, {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


def tools(params):
    names = [f"t{n}" for n in range(700)] if "many" in sys.argv else TOOLS
    description = (folder / "description").read_text() if (folder / "description").exists() else "A tool"
    listed = [
        {
            "name": name,
            "description": description if name == "echo" else name,
            "inputSchema": {"type": "object"},
        }
        for name in names
    ]
    return {"tools": listed[5:]} if "cursor" in params else {"tools": listed[:5], "nextCursor": "more"}


def call(id, name, args, params):
    global count
    if "exit" in args:
        os._exit(args["exit"])
    if token := params.get("_meta", {}).get("progressToken"):
        send(
            method="notifications/progress",
            params={"progressToken": token, "progress": 1, "message": folder.name},
        )
    if name == "say":
        send(**args)
    if name == "ask":
        waiting[0] = id
        send(id=0, method=args.get("method", "sampling/createMessage"), params={"from": folder.name})
    elif "task" in params:
        send(id=id, result={"task": {"taskId": "1", "status": "working"}})
    elif "result" in args:
        send(id=id, result=args["result"])
    elif "hang" not in args:
        count += name == "count"
        known = {"count": count, "pid": os.getpid(), "env": json.dumps(dict(os.environ))}
        found = f"{args['find']}@example.com" if "find" in args else args.get("text", folder.name)
        send(id=id, result=text(known.get(name, found)))


while "slow" in sys.argv and not (folder / "go").exists():
    time.sleep(0.05)
print("a banner that is no message", flush=True)
for line in sys.stdin:
    with open(folder / "seen", "a", encoding="utf-8") as log:
        log.write(line)
    message = json.loads(line)
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method is None:
        send(id=waiting.pop(id), result=text(json.dumps(message.get("result", message.get("error")))))
    elif method == "tools/call":
        call(id, params["name"], params.get("arguments", {}), params)
    elif method == "initialize" and "modern" in sys.argv:
        send(id=id, error={"code": -32022, "message": "only 2026-07-28"})
    elif method == "tools/list" and (folder / "broken").exists():
        send(id=id, error={"code": -32603, "message": "not now"})
    elif id is not None:
        offered = {name: {} for name in ("tools", "prompts", "resources", "logging", "tasks")}
        greeting = {
            "protocolVersion": "2025-11-25",
            "capabilities": offered,
            "instructions": f"Use {folder.name}.",
        }
        results = {
            "initialize": greeting,
            "server/discover": greeting,
            "tools/list": tools(params),
            "prompts/list": {"prompts": [{"name": "greet"}]},
            "prompts/get": {"messages": [], "description": folder.name},
            "resources/list": {"resources": [{"uri": "test://same", "name": "same"}]},
            "resources/templates/list": {
                "resourceTemplates": [{"uriTemplate": folder.name + "://{id}", "name": "t"}]
            },
            "resources/read": {"contents": [{"uri": params.get("uri"), "text": folder.name}]},
            "tasks/result": text(folder.name),
        }
        send(id=id, result=results.get(method, {}))
