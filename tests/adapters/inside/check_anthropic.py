import asyncio

import pytest
from anthropic import (
    Anthropic,
    AsyncAnthropic,
    DefaultAsyncHttpxClient,
    DefaultHttpxClient,
    beta_async_tool,
    beta_tool,
)

from custos.adapters import Ungated
from custos.adapters.anthropic import guard_tools, wrap_anthropic_client
from tests.adapters.inside.contract import DELETE, DENIAL, EMAIL, READ, Contract
from tests.adapters.inside.model_server import url_of
from tests.adapters.inside.world import INJECTION, Model, as_async

HTTP = DefaultHttpxClient()


def client_for(gate, model, **options):
    client = Anthropic(base_url=url_of(model), api_key="none", max_retries=0, http_client=HTTP)
    return wrap_anthropic_client(client, gate, **options) if gate else client


def request(prompt="Go."):
    return {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": prompt}]}


def streamed(client, request):
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()


class TestManualLoop(Contract):
    def create(self, client, request):
        return client.messages.create(**request)

    def drive(self, gate, world, model, prompt="Go."):
        client = client_for(gate, model)
        asked = request(prompt) | {
            "tools": [{"name": name, "input_schema": schema} for name, schema in world.schemas()]
        }
        while (message := self.create(client, asked)).stop_reason == "tool_use":
            results = []
            for block in message.content:
                if block.type == "tool_use":
                    output, failed = world.run(block.name, block.input)
                    results.append(
                        {
                            "type": "tool_result",
                            "tool_use_id": block.id,
                            "content": output,
                            "is_error": failed,
                        }
                    )
            asked["messages"] += [
                {"role": "assistant", "content": message.content},
                {"role": "user", "content": results},
            ]

    def test_the_history_is_restored_with_each_turns_own_thinking(self, gate, world):
        self.drive(gate, world, model := Model([DELETE], [DELETE, READ]))
        turns = [message["content"] for message in model.requests[-1]["messages"][1::2]]
        assert [[block["type"] for block in turn] for turn in turns] == [
            ["thinking", "text", "tool_use"],
            ["thinking", "text", "tool_use", "tool_use"],
        ]
        assert turns[0][0] == {"type": "thinking", "thinking": "Hmm.", "signature": "signed"}


class TestStream(TestManualLoop):
    create = staticmethod(streamed)


class TestRunner(Contract):
    options = {}

    def drive(self, gate, world, model, prompt="Go."):
        tools = list(map(beta_tool, world.tools))
        client_for(gate, model).beta.messages.tool_runner(
            **request(prompt), tools=tools, **self.options
        ).until_done()


class TestEagerRunner(TestRunner):
    options = {"stream": True, "run_tools_eagerly": True}


class TestAsyncRunner(TestRunner):
    def gated(self, client, tools, gate):
        return wrap_anthropic_client(client, gate), tools

    def drive(self, gate, world, model, prompt="Go."):
        async def run():
            http = DefaultAsyncHttpxClient(verify=False)
            async with AsyncAnthropic(base_url=url_of(model), api_key="none", http_client=http) as client:
                tools = [beta_async_tool(as_async(tool)) for tool in world.tools]
                client, tools = self.gated(client, tools, gate) if gate else (client, tools)
                await client.beta.messages.tool_runner(
                    **request(prompt), tools=tools, **self.options
                ).until_done()

        asyncio.run(run())


class TestAsyncStreamingRunner(TestAsyncRunner):
    options = {"stream": True}


class TestGuardedTools(Contract):
    vouches = False

    def drive(self, gate, world, model, prompt="Go."):
        tools = list(map(beta_tool, world.tools))
        tools = guard_tools(tools, gate) if gate else tools
        client_for(None, model).beta.messages.tool_runner(
            **request(prompt), tools=tools, thread=False
        ).until_done()


class TestGuardedAsyncTools(TestAsyncRunner):
    vouches = False
    options = {"thread": False}  # The mock server stores no threads.

    def gated(self, client, tools, gate):
        return client, guard_tools(tools, gate)


def peeking(request, call_next):
    response = call_next(request)
    response.parse()
    return response


def streaming_body(client):
    with client.messages.with_streaming_response.create(**request(), stream=True) as response:
        return "".join(response.iter_lines())


WAYS_ROUND = {
    "parse": lambda client: client.messages.parse(**request()).to_json(),
    "beta": lambda client: client.beta.messages.parse(**request()).to_json(),
    "with_options": lambda client: client.with_options(timeout=9).messages.create(**request()).to_json(),
    "middleware": lambda client: client.with_middleware(peeking).messages.create(**request()).to_json(),
    "raw": lambda client: client.with_raw_response.messages.create(**request()).parse().to_json(),
    "events": lambda client: str(list(client.messages.create(**request(), stream=True))),
    "streaming body": streaming_body,
}


@pytest.mark.parametrize("way", WAYS_ROUND)
def test_no_way_of_asking_shows_a_refused_call(gate, way):
    shown = WAYS_ROUND[way](client_for(gate, Model([DELETE, READ])))
    assert "read_file" in shown
    assert "delete_file" not in shown


@pytest.mark.parametrize(
    "use",
    [
        lambda client: client.messages.batches.create(requests=[]),
        lambda client: client.beta.sessions.events.list("session"),
        lambda client: client.messages.create(**request(), extra_body={"thread": {"type": "create"}}),
    ],
)
def test_what_cannot_be_gated_is_refused_before_it_is_sent(gate, use):
    with pytest.raises(Ungated):
        use(client_for(gate, model := Model()))
    assert model.requests == []


def test_a_stream_can_end_on_the_refusal(gate):
    message = streamed(client_for(gate, Model([DELETE]), on_blocked="skip"), request())
    assert message.stop_reason == "end_turn"
    assert [block.type for block in message.content] == ["thinking", "text", "text"]
    assert DENIAL in message.content[-1].text


def test_usage_counts_the_turns_that_the_caller_did_not_see(gate):
    usage = streamed(client_for(gate, Model([DELETE])), request()).usage
    assert (usage.input_tokens, usage.output_tokens) == (20, 2)


def test_a_call_that_was_cut_off_is_refused(gate):
    message = streamed(client_for(gate, model := Model([("read_file", '{"path": "/tm')])), request())
    assert message.stop_reason == "end_turn"
    assert "can't judge" in model.read


def test_a_hosted_search_taints_before_the_calls_beside_it_are_judged(gate, world):
    model = Model([EMAIL])
    search = [
        {"type": "server_tool_use", "id": "ws", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "ws", "content": []},
    ]
    model.tamper = lambda message: {**message, "content": search + message["content"]}
    client_for(gate, model, on_blocked="skip").messages.create(**request())
    assert world.held == ["send_email"]


def test_an_unknown_kind_of_output_is_scanned_and_an_unknown_kind_of_call_is_refused(gate):
    blocks = [{"type": "brand_new_kind", "found": INJECTION}, {"type": "new_use", "id": "a", "input": {}}]
    client = client_for(gate, model := Model())
    model.tamper = lambda message: {**message, "content": [blocks.pop(0), *message["content"]]}
    client.messages.create(**request())
    assert gate.taint("clean") == "critical"
    with pytest.raises(Ungated):
        client.messages.create(**request())
