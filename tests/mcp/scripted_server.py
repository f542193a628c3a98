"""A stdio MCP server that does what its arguments say, and logs every line it reads to `seen` in argv[1]."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
TOOLS = ["echo", "held", "secret", "trash", "fetch", "contacts", "send", "capped"]
tasks = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def listing(params):
    description = (folder / "description").read_text() if (folder / "description").exists() else "A tool"
    start = 4 if "cursor" in params else 0
    page = [
        {"name": name, "description": description, "inputSchema": {}} for name in TOOLS[start : start + 4]
    ]
    return {"tools": page, **({"nextCursor": ""} if start == 0 else {})}


def call(id, params):
    args = params.get("arguments") or {}
    text = f"{args['find']}@example.com" if "find" in args else args.get("text", params["name"])
    answer = {"content": [{"type": "text", "text": text}]}
    if "progress" in args:
        token = params["_meta"]["progressToken"]
        send(method="notifications/progress", params={"progressToken": token, "progress": 0, "total": 1})
    if "exit" in args:
        os._exit(args["exit"])
    if "ask" in args and "inputResponses" not in params:
        answer = {"resultType": "input_required", **args["ask"]}
    elif "task" in args:
        tasks["t1"] = answer
        answer = args["task"]
    if "hang" not in args:
        send(id=args.get("answer_as", id), result=answer)


if "stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "100"])
    (folder / "pids").write_text(f"{os.getpid()} {child.pid}")
# A lone carriage return ends a line here, as it does for many real servers.
sys.stdin.reconfigure(encoding="utf-8", newline=None)
for line in sys.stdin:
    with open(folder / "seen", "a", encoding="utf-8") as log:
        log.write(line)
    try:
        message = json.loads(line)
        id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    except (ValueError, AttributeError):
        continue
    if method == "tools/call":
        call(id, params)
    elif method == "resources/read":
        send(id=id, result={"contents": [{"uri": params["uri"], "text": params["uri"]}]})
    elif method == "prompts/get":
        text = {"type": "text", "text": params.get("arguments", {}).get("text", "")}
        send(id=id, result={"messages": [{"role": "user", "content": text}]})
    elif method == "custom/echo":
        send(id=id, result=params)
    elif method == "tools/list":
        send(id=id, result=listing(params))
    elif method == "tasks/result":
        send(id=id, result=tasks[params["taskId"]])
    elif method == "tasks/get":
        send(id=id, result={"taskId": "t1", "status": "completed", "result": tasks[params["taskId"]]})
    elif method == "notifications/say":
        sys.stdout.buffer.write(params["line"].encode() + b"\n")
        sys.stdout.flush()
    elif method == "notifications/complain":
        os.write(2, params["text"].encode())
    elif method == "environment":
        send(id=id, result=dict(os.environ))
    elif method and id is not None:
        send(id=id, result={})
if "stubborn" in sys.argv:
    time.sleep(100)
