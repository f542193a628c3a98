"""A scripted model behind OpenAI's, Anthropic's and Gemini's HTTP APIs, on loopback."""

import json
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

_numbers = count(1)
_models = {}
#: By a response's or a conversation's id: the items so far, and the response itself.
_stored, _responses = {}, {}


def url_of(model):
    name = str(next(_numbers))
    _models[name] = model
    return f"http://127.0.0.1:{_server().server_port}/{name}"


@cache
def _server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def text_of(args):
    return args if isinstance(args, str) else json.dumps(args)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat(model, body):
    messages = body["messages"]
    text, calls = model.next(
        [call["id"] for message in messages for call in message.get("tool_calls") or ()],
        [(message["tool_call_id"], message["content"]) for message in messages if message["role"] == "tool"],
    )
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": text_of(args)}}
        for id, name, args in calls
    ]
    finish = "tool_calls" if calls else "stop"
    frame = {"id": "chat", "created": 1, "model": "m"}
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}
    if not body.get("stream"):
        message = {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**frame, "object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [{"role": "assistant", "content": text}]
    for index, call in enumerate(calls):
        first, rest = halves(call["function"]["arguments"])
        deltas.append(
            {"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": first}}]}
        )
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    frame["object"] = "chat.completion.chunk"
    return [*({**frame, "choices": [choice]} for choice in choices), {**frame, "choices": [], "usage": usage}]


def responses(model, body):
    given = [] if isinstance(body["input"], str) else body["input"]
    items = _stored.get(body.get("previous_response_id") or body.get("conversation"), []) + given
    text, calls = model.next(
        [item["call_id"] for item in items if item.get("type", "").endswith("_call")],
        [(item["call_id"], item.get("output")) for item in items if item.get("type", "").endswith("_output")],
    )
    id = f"resp_{next(_numbers)}"
    part = {"type": "output_text", "text": text, "annotations": []}
    output = [
        {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed", "content": [part]}
    ]
    for call_id, name, args in calls:
        # A name that ends in `_call` is an item's type, and the arguments are its fields.
        fields = (
            {"type": name, **args}
            if name.endswith("_call")
            else {"type": "function_call", "name": name, "arguments": text_of(args)}
        )
        output.append({"id": f"fc_{call_id}", "call_id": call_id, "status": "completed", **fields})
    _stored[id] = _stored[body.get("conversation") or id] = items + output
    frame = {"id": id, "object": "response", "created_at": 1, "model": "m", "tools": body.get("tools", [])}
    frame |= {"parallel_tool_calls": True, "tool_choice": "auto", "background": body.get("background", False)}
    begun = {**frame, "status": "in_progress", "output": []}
    response = _responses[id] = {**frame, "status": "completed", "output": output}
    if not body.get("stream"):
        return {**begun, "output": output} if body.get("background") else response
    events = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(output):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        if item["type"] == "message":
            at["content_index"] = 0
            events.append({"type": "response.content_part.added", "part": {**part, "text": ""}, **at})
            events.append({"type": "response.output_text.delta", "delta": text, "logprobs": [], **at})
        for half in halves(item["arguments"]) if "arguments" in item else ():
            events.append({"type": "response.function_call_arguments.delta", "delta": half, **at})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": response})
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def messages(model, body):
    def blocks(message, kind):
        return [block for block in message["content"] if isinstance(block, dict) and block["type"] == kind]

    history = body["messages"]
    for message, following in zip(history, history[1:], strict=False):
        if len(blocks(message, "tool_use")) != len(blocks(following, "tool_result")):
            model.faults.append("results must be in the very next message")
    text, calls = model.next(
        [block["id"] for message in history for block in blocks(message, "tool_use")],
        [
            (block["tool_use_id"], block["content"])
            for message in history
            for block in blocks(message, "tool_result")
        ],
    )
    content = [
        {"type": "thinking", "thinking": "Hmm.", "signature": "signed"},
        {"type": "text", "text": text},
    ]
    content += [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args in calls]
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    frame = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant", "model": "m"}
    frame["usage"] = {"input_tokens": 10, "output_tokens": 1}
    if not body.get("stream"):
        return {**frame, "content": content, **stop}
    events = [{"type": "message_start", "message": {**frame, "content": [], "stop_reason": None}}]
    for index, block in enumerate(content):
        if block["type"] == "tool_use":
            empty = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": half} for half in halves(text_of(block["input"]))
            ]
        else:
            empty = dict.fromkeys(block.keys() - {"type"}, "")
            deltas = [{"type": f"{field}_delta", field: block[field]} for field in block if field != "type"]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [
        *events,
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]


def contents(model, body, stream):
    parts = [part for content in body["contents"] for part in content["parts"]]
    asked = [part["functionCall"]["name"] for part in parts if "functionCall" in part]
    answered = [part["functionResponse"] for part in parts if "functionResponse" in part]
    if asked != [result["name"] for result in answered]:
        model.faults.append("results must be in the order of their calls")
    for content in body["contents"]:
        first = next((part for part in content["parts"] if "functionCall" in part), None)
        if first and not stream and "thoughtSignature" not in first:
            model.faults.append("a turn's first call lacks its signature")
    text, calls = model.next(
        asked, [(result["name"], " ".join(map(str, result["response"].values()))) for result in answered]
    )
    parts = [{"text": text}, *({"functionCall": {"name": name, "args": args}} for _, name, args in calls)]
    if calls:
        parts[1]["thoughtSignature"] = "c2lnbmVk"
    groups = [[part] for part in parts] if stream else [parts]
    chunks = [{"candidates": [{"content": {"role": "model", "parts": group}}]} for group in groups]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    return chunks if stream else chunks[0]


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        self.answer(_responses[self.path.partition("?")[0].rpartition("/")[2]])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        model = _models[path.split("/")[1]]
        model.requests.append(body)
        if "enerateContent" in path:
            answer = contents(model, body, "stream" in path)
        elif path.endswith(("/compact", "/conversations", "/items")):
            answer = {"id": "stored", "output": body.get("input", [])}
        else:
            api = {"completions": chat, "responses": responses, "messages": messages}[path.rpartition("/")[2]]
            answer = api(model, body)
        self.answer(
            getattr(model, "tamper", lambda answer: answer)(answer), done=path.endswith("completions")
        )

    def answer(self, answer, done=False):
        if isinstance(answer, dict):
            kind, text = "application/json", json.dumps(answer)
        else:
            names = [f"event: {event['type']}\n" if "type" in event else "" for event in answer]
            frames = [
                f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, answer, strict=True)
            ]
            kind, text = "text/event-stream", "".join(frames) + ("data: [DONE]\n\n" if done else "")
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
