import asyncio
import ssl

import pytest
from google import genai
from google.genai import types

from custos import InvalidInput
from custos.adapters import Ungated
from custos.adapters.gemini import wrap_genai_client
from tests.adapters.inside.contract import DELETE, DENIAL, READ, Contract
from tests.adapters.inside.model_server import url_of
from tests.adapters.inside.world import INJECTION, Model, as_async

# Loading certificates for each client would take most of these tests' time.
PLAIN = {"verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}


def client_for(gate, model, **options):
    arguments = {"client_args": PLAIN, "async_client_args": {**PLAIN, "ssl": PLAIN["verify"]}}
    client = genai.Client(api_key="none", http_options={"base_url": url_of(model), **arguments})
    return wrap_genai_client(client, gate, **options) if gate else client


class TestAutomaticCalling(Contract):
    def drive(self, gate, world, model, prompt="Go."):
        with client_for(gate, model) as client:
            client.models.generate_content(model="m", contents=prompt, config={"tools": world.tools})

    def test_identical_calls_each_have_an_outcome(self, gate, world, records):
        self.drive(gate, world, model := Model([READ, DELETE, READ], [READ]))
        assert len(world.ran) == len(records(type="outcome")) == 3
        assert DENIAL in model.read


class TestChatStream(TestAutomaticCalling):
    def drive(self, gate, world, model, prompt="Go."):
        with client_for(gate, model) as client:
            list(client.chats.create(model="m", config={"tools": world.tools}).send_message_stream(prompt))


class TestAsyncChat(TestAutomaticCalling):
    async def talk(self, client, tools, prompt):
        await client.chats.create(model="m", config={"tools": tools}).send_message(prompt)

    def drive(self, gate, world, model, prompt="Go."):
        async def run():
            with client_for(gate, model) as client:
                await self.talk(client.aio, list(map(as_async, world.tools)), prompt)
                await client.aio.aclose()

        asyncio.run(run())


class TestAsyncStream(TestAsyncChat):
    async def talk(self, client, tools, prompt):
        async for _ in await client.models.generate_content_stream(
            model="m", contents=prompt, config={"tools": tools}
        ):
            pass


class TestManualLoop(TestAutomaticCalling):
    def drive(self, gate, world, model, prompt="Go."):
        declared = [{"name": name, "parameters_json_schema": schema} for name, schema in world.schemas()]
        contents, config = [prompt], {"tools": [{"function_declarations": declared}]}
        with client_for(gate, model) as client:
            while (
                response := client.models.generate_content(model="m", contents=contents, config=config)
            ).function_calls:
                parts = []
                for call in response.function_calls:
                    output, failed = world.run(call.name, call.args)
                    answer = {"error" if failed else "result": output}
                    parts.append(types.Part.from_function_response(name=call.name, response=answer))
                contents += [response.candidates[0].content, types.Content(role="user", parts=parts)]


def test_a_reply_can_end_on_the_refusal(gate, world):
    with client_for(gate, Model([DELETE]), on_blocked="skip") as client:
        response = client.models.generate_content(model="m", contents="Go.", config={"tools": world.tools})
    assert DENIAL in response.text
    assert world.ran == []


@pytest.mark.parametrize(
    "use",
    [
        lambda client: client.aio.live.connect(model="m"),
        lambda client: client.interactions.create(model="m", input="Go."),
        lambda client: client.batches.create(model="m", src=[{"contents": "Go."}]),
    ],
)
def test_what_cannot_be_gated_is_refused(gate, use):
    with client_for(gate, Model()) as client, pytest.raises(Ungated):
        use(client)


def test_a_client_takes_one_gate(gate):
    with client_for(gate, Model()) as client, pytest.raises(InvalidInput):
        wrap_genai_client(client, gate.session("other"))


def test_a_grounded_answer_taints_the_session(gate, records):
    model = Model("It is mild.")
    grounded = {"groundingMetadata": {"webSearchQueries": ["weather"]}}
    model.tamper = lambda chunks: [{"candidates": [chunks[0]["candidates"][0] | grounded]}]
    with client_for(gate, model) as client:
        chunks = list(client.models.generate_content_stream(model="m", contents="Go."))
    assert [chunk.text for chunk in chunks] == ["It is mild."]
    assert [one["level"] for one in records(type="taint")] == ["low"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "part",
    [
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": INJECTION}},
        {"toolResponse": {"toolType": "GOOGLE_SEARCH_WEB", "response": {"text": INJECTION}}},
        {"brandNewKind": {"found": INJECTION}},
    ],
    ids=lambda part: next(iter(part)),
)
def test_every_kind_of_hosted_output_is_scanned(gate, part, stream):
    def tamper(reply):
        (reply[0] if stream else reply)["candidates"][0]["content"]["parts"].append(part)
        return reply

    model = Model()
    model.tamper = tamper
    with client_for(gate, model) as client:
        generate = client.models.generate_content_stream if stream else client.models.generate_content
        list(generate(model="m", contents="Go."))
    assert gate.taint("clean") == "critical"
