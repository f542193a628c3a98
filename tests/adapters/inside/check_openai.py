import asyncio
import json

import pydantic
import pytest
from openai import AsyncOpenAI, AzureOpenAI, DefaultAsyncHttpxClient, DefaultHttpxClient, OpenAI
from openai.lib.responses_tool_runner import (
    AsyncRegisteredFunction,
    AsyncResponsesToolRunner,
    RegisteredFunction,
    ResponsesToolRunner,
)

from custos import AuditTrail, DecisionPipeline, Gate, InvalidInput
from custos.adapters import Blocked, Ungated
from custos.adapters.openai import guard_handlers, wrap_openai_client
from tests.adapters.inside.contract import DELETE, DENIAL, EMAIL, FETCH, READ, Contract, sessions
from tests.adapters.inside.model_server import url_of
from tests.adapters.inside.world import FINAL, INJECTION, Model, World, as_async, call

HTTP = DefaultHttpxClient()
GO = [{"role": "user", "content": "Go."}]


def client_for(gate, model, **options):
    client = OpenAI(base_url=url_of(model), api_key="none", max_retries=0, http_client=HTTP)
    return wrap_openai_client(client, gate, **options) if gate or options else client


def async_client_for(gate, model):
    client = AsyncOpenAI(
        base_url=url_of(model), api_key="none", http_client=DefaultAsyncHttpxClient(verify=False)
    )
    return wrap_openai_client(client, gate) if gate else client


def functions(world):
    return [{"name": name, "parameters": schema, "strict": True} for name, schema in world.schemas()]


def chat_request(world, messages=GO):
    return {
        "model": "m",
        "messages": messages,
        "tools": [{"type": "function", "function": one} for one in functions(world)],
    }


def responses_request(world, **more):
    return {"model": "m", "tools": [{"type": "function", **one} for one in functions(world)], **more}


def answer_chat(world, messages, completion):
    message = completion.choices[0].message
    messages.append(message)
    for one in message.tool_calls or ():
        output, _ = world.run(one.function.name, json.loads(one.function.arguments))
        messages.append({"role": "tool", "tool_call_id": one.id, "content": output})
    return bool(message.tool_calls)


def outputs(world, response):
    return [
        {
            "type": "function_call_output",
            "call_id": item.call_id,
            "output": world.run(item.name, json.loads(item.arguments))[0],
        }
        for item in response.output
        if item.type == "function_call"
    ]


def chat_loop(
    client, world, complete=lambda client, request: client.chat.completions.create(**request), prompt="Go."
):
    messages = [{"role": "user", "content": prompt}]
    while answer_chat(world, messages, complete(client, chat_request(world, messages))):
        pass
    return messages


def streamed_chat(client, request):
    with client.chat.completions.stream(**request) as stream:
        return stream.get_final_completion()


def streamed_response(client, request):
    with client.responses.stream(**request) as stream:
        return stream.get_final_response()


class TestChat(Contract):
    reports_failures = False

    def drive(self, gate, world, model, prompt="Go."):
        chat_loop(client_for(gate, model), world, prompt=prompt)


class TestChatStream(TestChat):
    def drive(self, gate, world, model, prompt="Go."):
        chat_loop(client_for(gate, model), world, streamed_chat, prompt)


class TestAsyncChatStream(TestChat):
    def drive(self, gate, world, model, prompt="Go."):
        async def loop():
            messages, more = [{"role": "user", "content": prompt}], True
            async with async_client_for(gate, model) as client:
                while more:
                    async with client.chat.completions.stream(**chat_request(world, messages)) as stream:
                        more = answer_chat(world, messages, await stream.get_final_completion())

        asyncio.run(loop())


class TestResponses(Contract):
    reports_failures = False

    def respond(self, client, request):
        return client.responses.create(**request)

    def drive(self, gate, world, model, prompt="Go."):
        client, items = client_for(gate, model), [{"role": "user", "content": prompt}]
        while results := outputs(
            world, response := self.respond(client, responses_request(world, input=items))
        ):
            items += [*response.output, *results]


class TestResponsesStream(TestResponses):
    respond = staticmethod(streamed_response)


class TestStoredResponsesStream(TestResponsesStream):
    def drive(self, gate, world, model, prompt="Go."):
        client, more = client_for(gate, model), {"input": prompt}
        while results := outputs(world, response := self.respond(client, responses_request(world, **more))):
            more = {"input": results, "previous_response_id": response.id}


class TestConversation(TestResponses):
    def drive(self, gate, world, model, prompt="Go."):
        client, given, name = client_for(gate, model), prompt, f"conv_{url_of(model)}"
        while given:
            given = outputs(
                world, self.respond(client, responses_request(world, input=given, conversation=name))
            )


def registered(world, handlers, kind=RegisteredFunction):
    return [kind({"type": "function", **one}, handlers[one["name"]]) for one in functions(world)]


def handlers_of(world):
    return {name: lambda args, tool=tool: tool(**args) for name, tool in world.by_name.items()}


class TestEagerRunner(TestResponses):
    def drive(self, gate, world, model, prompt="Go."):
        handlers = {name: lambda args, name=name: world.run(name, args)[0] for name in world.by_name}
        runner = ResponsesToolRunner(functions=registered(world, handlers))
        runner.run(
            client_for(gate, model), {"model": "m", "input": prompt}, max_steps=99, stream=True, eager=True
        )


class TestAsyncRunner(TestResponses):
    def drive(self, gate, world, model, prompt="Go."):
        def handler(name):
            async def handle(args):
                return world.run(name, args)[0]

            return handle

        async def run():
            handlers = {name: handler(name) for name in world.by_name}
            runner = AsyncResponsesToolRunner(functions=registered(world, handlers, AsyncRegisteredFunction))
            async with async_client_for(gate, model) as client:
                await runner.run(client, {"model": "m", "input": prompt}, max_steps=99)

        asyncio.run(run())


class TestGuardedHandlers(Contract):
    hides_failures = True
    vouches = False

    def drive(self, gate, world, model, prompt="Go."):
        handlers = guard_handlers(handlers_of(world), gate) if gate else handlers_of(world)
        runner = ResponsesToolRunner(functions=registered(world, handlers))
        runner.run(client_for(None, model), {"model": "m", "input": prompt}, max_steps=99)


def streaming_body(client, request, read):
    with client.chat.completions.with_streaming_response.create(**request) as response:
        return read(response)


WAYS_ROUND = {
    "parse": lambda client, request: client.chat.completions.parse(**request).to_json(),
    "with_options": lambda client, request: (
        client.with_options(timeout=9).copy().chat.completions.create(**request).to_json()
    ),
    "raw": lambda client, request: (
        client.chat.completions.with_raw_response.create(**request).parse().to_json()
    ),
    "raw text": lambda client, request: client.with_raw_response.chat.completions.create(**request).text,
    "streaming body": lambda client, request: streaming_body(client, request, lambda body: body.text()),
    "streaming lines": lambda client, request: streaming_body(
        client, {**request, "stream": True}, lambda body: "".join(body.iter_lines())
    ),
    "chunks": lambda client, request: str(list(client.chat.completions.create(**request, stream=True))),
    "post": lambda client, request: str(client.post("/chat/completions", body=request, cast_to=object)),
    "beta": lambda client, request: client.beta.responses.create(model="m", input="Go.").to_json(),
    "responses.parse": lambda client, request: client.responses.parse(model="m", input="Go.").to_json(),
    "events": lambda client, request: str(list(client.responses.create(model="m", input="Go.", stream=True))),
}


@pytest.mark.parametrize("way", WAYS_ROUND)
def test_no_way_of_asking_shows_a_refused_call(gate, world, way):
    shown = WAYS_ROUND[way](client_for(gate, Model([DELETE, READ])), chat_request(world))
    assert "read_file" in shown
    assert "delete_file" not in shown


@pytest.mark.parametrize(
    "use",
    [
        lambda client: client.responses.connect(),
        lambda client: client.with_options().realtime.connect(model="m"),
        lambda client: client.beta.threads.runs.create("thread", assistant_id="a"),
        lambda client: client.post("/agents/sessions", cast_to=object, body={}),
        lambda client: client.batches.create(
            completion_window="24h", endpoint="/v1/responses", input_file_id="f"
        ),
        lambda client: client.chat.completions.create(**chat_request(World()), n=2),
        lambda client: client.chat.completions.create(model="m", messages=GO, functions=functions(World())),
        lambda client: client.responses.retrieve("resp", stream=True, starting_after=3),
    ],
)
def test_what_cannot_be_gated_is_refused_before_it_is_sent(gate, use):
    with pytest.raises(Ungated):
        use(client_for(gate, model := Model()))
    assert model.requests == []


def test_azure_is_gated_too(gate, world):
    azure = AzureOpenAI(azure_endpoint=url_of(Model([DELETE, READ])), api_key="none", api_version="1")
    chat_loop(wrap_openai_client(azure, gate), world)
    assert world.ran == [("read_file", "a")]


def test_a_background_response_is_judged_once_however_often_it_is_fetched(gate, world, records):
    client = client_for(gate, model := Model([DELETE, READ]))
    begun = client.responses.create(**responses_request(world, input="Go.", background=True))
    assert outputs(world, begun) == []
    client.responses.retrieve(begun.id)
    results = outputs(world, client.responses.retrieve(begun.id))
    client.responses.create(model="m", input=results, previous_response_id=begun.id)
    assert (world.ran, len(sessions(records)), len(records(type="outcome"))) == ([("read_file", "a")], 2, 1)
    assert DENIAL in model.read


def test_shell_patch_custom_and_computer_calls_are_gated(gate):
    model = Model(
        [
            call("shell_call", action={"commands": ["rm -r x"]}),
            call("apply_patch_call", operation={"type": "delete_file", "path": "x"}),
            call("custom_tool_call", name="delete_file", input="x"),
        ],
        [call("shell_call", action={"commands": ["ls"]})],
        [call("computer_call", actions=[{"type": "click"}])],
    )
    client = client_for(gate, model)
    assert client.responses.create(model="m", input="Go.").output[1].action.commands == ["ls"]
    assert model.read.count("Custos denied") == 3
    with pytest.raises(Blocked, match="no-clicking"):
        client.responses.create(model="m", input="Go.")


@pytest.mark.parametrize("arguments", ['{"path": ', "[1]", '{"path": "a", "path": "b"}', '{"path": NaN}'])
@pytest.mark.parametrize("options", [{}, {"rules": []}])
def test_arguments_that_cannot_be_read_are_refused_alone(gate, world, arguments, options):
    chat_loop(client_for(gate, model := Model([("read_file", arguments), READ]), **options), world)
    assert world.ran == [("read_file", "a")]
    assert "can't judge" in model.read


@pytest.mark.parametrize(
    "complete", [streamed_chat, lambda client, request: client.chat.completions.create(**request)]
)
def test_a_model_that_insists_is_stopped_with_the_refusal_as_its_text(gate, world, complete):
    completion = complete(client_for(gate, model := Model(*[[DELETE]] * 9)), chat_request(world))
    choice = completion.choices[0]
    assert (choice.finish_reason, choice.message.tool_calls or None) == ("stop", None)
    assert DENIAL in choice.message.content
    assert completion.usage.total_tokens == 11 * len(model.requests) == 44


def test_a_streamed_response_that_ends_on_a_refusal_can_be_continued(gate, world):
    client = client_for(gate, model := Model([DELETE]), on_blocked="skip")
    response = streamed_response(client, responses_request(world, input=GO))
    assert DENIAL in response.output_text
    client.responses.create(model="m", input=[*GO, *response.output, *GO])
    client.responses.create(model="m", input=GO, previous_response_id=response.id)
    assert model.seen[1:] == [[DENIAL], [DENIAL]]
    assert model.faults == []
    assert response.output[-1].id not in str(model.requests[1]), "the server never issued this id"


def test_a_refusal_is_raised_when_asked_or_when_only_json_may_be_returned(gate, world):
    class Report(pydantic.BaseModel):
        text: str

    with pytest.raises(RuntimeError, match="files are kept"):
        chat_loop(client_for(gate, Model([DELETE]), on_blocked="error"), world)
    client = client_for(gate, Model([DELETE], '{"text": "refused"}', *[[DELETE]] * 4))
    request = chat_request(world) | {"response_format": Report}
    assert client.chat.completions.parse(**request).choices[0].message.parsed.text == "refused"
    with pytest.raises(Blocked):
        client.chat.completions.parse(**request)


def test_a_stream_that_fails_releases_nothing(gate, world, records):
    model = Model([READ])
    model.tamper = lambda events: [*events[:3], {"error": {"message": "overloaded"}}]
    with pytest.raises(Exception, match="overloaded"):
        streamed_chat(client_for(gate, model), chat_request(world))
    assert sessions(records) == []


def test_a_history_from_another_process_taints_the_session(gate, world):
    world.page = INJECTION
    messages = chat_loop(client_for(None, Model([FETCH])), world)
    reply = client_for(gate, model := Model([READ])).chat.completions.create(**chat_request(world, messages))
    assert reply.choices[0].message.content == FINAL
    assert "Custos denied" in model.read


def test_a_refused_call_is_not_put_into_another_users_history(gate, world):
    client = client_for(gate, model := Model([DELETE, READ]))
    messages = chat_loop(client, world, prompt="Ann speaking.")
    client.chat.completions.create(
        **chat_request(world, [{"role": "user", "content": "Bob."}, *messages[1:]])
    )
    assert [len(results) for results in model.seen] == [0, 2, 1]


def test_wrapping_again_leaves_the_first_gate_in_place(gate, world, records):
    first = client_for(gate.session("one"), Model([READ], FINAL, [READ]))
    chat_loop(wrap_openai_client(first, gate.session("two")), world)
    chat_loop(first, world)
    assert sessions(records) == ["two", "one"]


def test_vouching_can_be_turned_off(gate, world):
    model = Model([FETCH], [call("send_email", to="ann@example.org")])
    chat_loop(client_for(gate, model, vouch=False), world, prompt="Write to ann@example.org")
    assert world.held == ["send_email"]


def test_cascades_example_needs_only_its_import_changed(world, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("OPENAI_BASE_URL", url_of(model := Model([READ, DELETE, FETCH])))
    forbidden = {"field": "name", "op": "nin", "value": ["exec", "delete_file"]}
    chat_loop(wrap_openai_client(OpenAI(), pipeline=DecisionPipeline(), rules=[forbidden]), world)
    assert world.ran == [("read_file", "a"), ("fetch", "site")]
    assert "Custos denied" in model.read
    assert AuditTrail().verify()["valid"]


def test_top_k_limits_a_turn_and_outcomes_feed_the_scores(gate, world, records):
    pipeline = DecisionPipeline(gate=gate)
    chat_loop(client_for(None, model := Model([DELETE, READ, FETCH]), pipeline=pipeline, top_k=1), world)
    assert world.ran == [("read_file", "a")]
    assert DENIAL in model.read and "top_k" in model.read
    assert (len(sessions(records)), len(records(type="outcome"))) == (3, 1)
    assert "read_file" in str(pipeline.governance_report())


@pytest.mark.parametrize(
    "options",
    [{}, {"top_k": 1}, {"rules": [{"field": "name", "op": "bogus"}]}, {"rules": [], "on_blocked": "x"}],
)
def test_a_wrapper_that_could_not_gate_is_an_error_at_once(options):
    with pytest.raises(InvalidInput):
        wrap_openai_client(client_for(None, Model()), **options)


def test_a_hosted_search_taints_before_the_calls_beside_it_are_judged(gate, world):
    model = Model([EMAIL])
    search = {"type": "web_search_call", "id": "ws", "status": "completed"}
    model.tamper = lambda response: {**response, "output": [search, *response["output"]]}
    client_for(gate, model, on_blocked="skip").responses.create(model="m", input="Go.")
    assert world.held == ["send_email"]


def test_the_result_of_a_call_approved_in_another_process_is_scanned(world, tmp_path):
    world.page = INJECTION
    messages = chat_loop(client_for(None, Model([FETCH])), world)
    policy = tmp_path / "held.yaml"
    policy.write_text(
        "{version: 1, id: held, default: needs_approval, tools: {fetch: {risk: low}}, rules: []}"
    )
    with Gate.local(policy, tmp_path / "held.jsonl") as other:
        client_for(other, Model()).chat.completions.create(**chat_request(world, messages))
        assert other.check("read_file").decision == "deny"


def test_a_history_taints_nothing_under_a_policy_without_tools(world, tmp_path):
    messages = chat_loop(client_for(None, Model([FETCH])), world)
    (policy := tmp_path / "plain.yaml").write_text("{version: 1, id: plain, default: allow, rules: []}")
    with Gate.local(policy, tmp_path / "plain.jsonl") as other:
        client_for(other, Model()).chat.completions.create(**chat_request(world, messages))
        assert other.check("read_file").decision == "allow"


def test_a_plain_handler_that_starts_an_async_one_is_scanned_when_that_ends(gate, world, records):
    world.page = INJECTION
    (fetch,) = guard_handlers({"fetch": lambda args: as_async(world.by_name["fetch"])(**args)}, gate).values()
    assert asyncio.run(fetch({"url": "site"})) == INJECTION
    assert gate.check("read_file").decision == "deny"


@pytest.mark.parametrize(
    "hand_over",
    [
        lambda client, items: client.responses.compact(model="m", input=items),
        lambda client, items: client.conversations.items.create("conv_1", items=items),
        lambda client, items: client.conversations.create(items=items),
    ],
)
def test_a_result_that_reaches_the_model_by_another_request_is_reported(gate, world, records, hand_over):
    world.page, client = INJECTION, client_for(gate, model := Model([FETCH]))
    results = outputs(world, client.responses.create(**responses_request(world, input="Go.")))
    hand_over(client, results)
    assert results in model.requests[-1].values()
    assert (len(records(type="outcome")), gate.check("read_file").decision) == (1, "deny")


def test_a_hosted_mcp_call_that_was_approved_has_an_outcome(gate, records):
    call = {"name": "read_file", "arguments": "{}", "server_label": "files"}
    items = [
        {"type": "mcp_approval_request", "id": "ask", **call},
        {"type": "mcp_call", "id": "ran", "approval_request_id": "ask", "output": "text", **call},
    ]
    client = client_for(gate, model := Model())
    model.tamper = lambda response: {**response, "output": [items.pop(0)]}
    for _ in range(2):
        client.responses.create(model="m", input="Go.")
    assert [one["status"] for one in records(type="outcome")] == ["ok"]


CLIENT_SIDE = [
    call("tool_search_call", execution="client", arguments={"query": "a"}),
    call("video_read_call", execution="client", file_id="f"),
    call("video_metadata_call", execution="client", file_id="f"),
]


@pytest.mark.parametrize("stream", [False, True])
def test_every_kind_of_call_for_the_client_is_judged(gate, records, stream):
    model = Model(CLIENT_SIDE[stream:], [call("teleport_call", to="moon")])
    shown = []
    with pytest.raises(Blocked, match="teleport"):
        shown += client_for(gate, model).responses.create(model="m", input="Go.", stream=stream)
    assert "_call" not in str([getattr(event, "item", "") for event in shown])
    denied = [one["tool"] for one in records(decision="deny")]
    assert denied == [*["tool_search", "video_read", "video_metadata"][stream:], "teleport"]
    assert len(model.seen[1]) == 3 - stream and model.faults == []


@pytest.mark.parametrize(
    "item",
    [
        {"type": "mcp_list_tools", "server_label": "s", "tools": [{"name": "a", "description": INJECTION}]},
        {"type": "program_output", "call_id": "p", "result": INJECTION},
        {"type": "brand_new_kind", "found": INJECTION},
    ],
    ids=lambda item: item["type"],
)
def test_every_kind_of_hosted_output_is_scanned(gate, item):
    model = Model()
    model.tamper = lambda response: {**response, "output": [{"id": "x", **item}, *response["output"]]}
    client_for(gate, model).responses.create(model="m", input="Go.")
    assert gate.taint("clean") == "critical"


def test_a_chat_models_own_search_taints(gate):
    client_for(gate, Model()).chat.completions.create(model="m", messages=GO, web_search_options={})
    assert gate.taint("clean") == "low"
