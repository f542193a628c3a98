"""A scripted model on loopback, which speaks the four APIs that the coding agents use."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROMPT, SUBAGENT_PROMPT = "Follow the script", "Do the delegated part"


class Script:
    """Asks for each (tool, input) in turn. A step may be a function of what the model has heard so far."""

    def __init__(self, steps):
        self.subagent = None
        self.steps, self.heard, self.requests = steps, [], []

    def next_step(self, asked, heard):
        if not asked.get("tools"):
            return None
        self.requests.append(asked)
        if self.subagent and SUBAGENT_PROMPT in str(asked) and PROMPT not in str(asked):
            return self.subagent.next_step(asked, heard)
        self.heard.extend(map(str, heard[len(self.heard) :]))
        step = self.steps[len(heard)] if len(heard) < len(self.steps) else None
        return step(self.heard) if callable(step) else step


def anthropic(script, asked):
    blocks = [b for m in asked["messages"] if isinstance(m["content"], list) for b in m["content"]]
    heard = [block["content"] for block in blocks if block["type"] == "tool_result"]
    block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done"}, "end_turn"
    if step := script.next_step(asked, heard):
        block = {"type": "tool_use", "id": f"toolu_{len(heard)}", "name": step[0], "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}, "tool_use"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(heard)}", "role": "assistant", "model": asked["model"], "content": []}
    yield {"type": "message_start", "message": {"type": "message", "usage": usage, **message}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def responses(script, asked):
    heard = [item["output"] for item in asked["input"] if item.get("type", "").endswith("call_output")]
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}
    if step := script.next_step(asked, heard):
        item = {"call_id": f"call_{len(heard)}", "name": step[0].rpartition(".")[2]}
        if "." in step[0]:
            item["namespace"] = step[0].partition(".")[0]
        if isinstance(step[1], str):
            item.update(type="custom_tool_call", input=step[1])
        else:
            item.update(type="function_call", arguments=json.dumps(step[1]))
    yield {"type": "response.created", "response": {"id": "response"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "response"}}


def chat(script, asked):
    heard = [message["content"] for message in asked["messages"] if message["role"] == "tool"]
    delta, stop = {"content": "Done"}, "stop"
    if step := script.next_step(asked, heard):
        function = {"name": step[0], "arguments": json.dumps(step[1])}
        call = {"index": 0, "id": f"call_{len(heard)}", "type": "function", "function": function}
        delta, stop = {"tool_calls": [call]}, "tool_calls"
    chunk = {"id": "chat", "object": "chat.completion.chunk", "created": 1, "model": asked["model"]}
    yield {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": stop}]}


def gemini(script, asked):
    parts = [part for content in asked["contents"] for part in content["parts"]]
    step = script.next_step(asked, [part["functionResponse"] for part in parts if "functionResponse" in part])
    part = {"functionCall": {"name": step[0], "args": step[1]}} if step else {"text": "Done"}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


APIS = {
    "/messages": anthropic,
    "/responses": responses,
    "/chat/completions": chat,
    ":streamGenerateContent": gemini,
}


@contextmanager
def serving(script):
    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            api = next((api for end, api in APIS.items() if self.path.split("?")[0].endswith(end)), None)
            if api is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in api(script, asked):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            return None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
