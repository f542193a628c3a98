"""A tool runs with exactly the values that the policy and the reviewer saw."""

import asyncio
from decimal import Decimal

import msgspec
import pytest
from pydantic import AnyUrl, BaseModel, Field, SecretStr, field_serializer

from custos import CallRefused, Gate, InvalidInput, TrustBoundary
from custos.gate.values import plain
from custos.policy import load_policy

POLICY = """
version: 1
id: {id}
default: deny
rules:
  - {{id: notes, when: {{tool: read, args.file.path: {{under: /notes}}}}, decision: allow}}
  - {{id: small, when: {{tool: pay, args.amount: {{lte: 1000}}}}, decision: allow}}
  - {{id: public, when: {{tool: open, args.cls: public}}, decision: allow}}
  - {{id: secret, when: {{tool: show, args.self: secret}}, decision: deny}}
  - {{id: shown, when: {{tool: show}}, decision: allow}}
  - {{id: held, when: {{tool: send}}, decision: needs_approval}}
"""


@pytest.fixture
def gate(make_gate):
    return make_gate(POLICY)


class File(BaseModel):
    path: str = Field(exclude=True)


@pytest.mark.parametrize("make", [dict, File])
async def test_arguments_that_change_after_asking_do_not_run(gate, make):
    file = make(path="/notes/a")
    asking = asyncio.create_task(gate.acall("read", {"file": file}, fn=lambda file: dict(file)["path"]))
    await asyncio.sleep(0)
    (file if make is dict else vars(file))["path"] = "/private/b"
    assert (await asking).result == "/notes/a"


def test_a_boundary_blocks_parameters_that_changed_while_it_waited(tmp_path):
    params, change = {"to": ["ann"]}, lambda *_: params["to"].append("eve") or True
    alone = TrustBoundary(on_approve=change).require_approval()
    assert alone.guard("send", params=params).blocked_by == "rewritten"
    with Gate.local(load_policy(POLICY.format(id="p")), tmp_path / "l.jsonl", on_approve=change) as gate:
        assert TrustBoundary(gate=gate).guard("send", params=params).blocked_by == "rewritten"


def test_no_field_is_hidden_by_its_serialiser():
    class Masked(BaseModel):
        file: File
        to: str

        @field_serializer("to")
        def mask(self, _):
            return "***"

    class Quiet(msgspec.Struct, omit_defaults=True):
        force: bool = True

    assert plain(Masked(file=File(path="a"), to="eve")) == {"file": {"path": "a"}, "to": "eve"}
    assert plain(Quiet()) == {"force": True}


def test_a_parameter_that_is_only_named_like_a_receiver_is_judged(gate):
    @gate.tool
    def open(cls):
        return cls

    class Pages:
        @staticmethod
        @gate.tool("show")
        def static(self):
            return self

        @classmethod
        @gate.tool("show")
        def method(cls):
            return cls

    assert (open("public"), Pages.method()) == ("public", Pages)
    with pytest.raises(CallRefused):
        Pages.static("secret")


def test_a_decimal_is_judged_exactly_or_refused(gate):
    assert gate.call("pay", {"amount": Decimal("999.99")}, fn=lambda amount: amount).result == Decimal(
        "999.99"
    )
    with pytest.raises(InvalidInput, match="more digits"):
        gate.call("pay", {"amount": Decimal("1000.00000000000005")})
    assert plain(Decimal(10**30 + 1)) == 10**30 + 1


def test_urls_and_secrets_are_judged_as_their_values():
    assert plain([AnyUrl("https://a.example/b"), SecretStr("key")]) == ["https://a.example/b", "key"]


def test_numpy_values_are_judged_as_numbers():
    import numpy

    values = [numpy.int64(3), numpy.float32(0.5), numpy.bool_(True), numpy.array([[1, 2]])]
    assert plain(values) == [3, 0.5, True, [[1, 2]]]


def test_a_huge_integer_is_refused_as_an_argument_and_returned_as_a_result(make_gate):
    gate = make_gate("version: 1\nid: {id}\ndefault: allow\ntools: {{a: {{risk: none}}}}\nrules: []")
    gate.user("hello")
    with pytest.raises(InvalidInput):
        gate.call("a", {"n": 10**5000})
    assert gate.call("a", fn=lambda: 10**5000).result == 10**5000
    assert TrustBoundary().untrusted([10**5000]).taint == "LOW"


def test_a_rewrite_is_put_into_words_for_the_model(make_gate):
    gate = make_gate()
    assert gate.call("search", {"query": "a", "limit": 99}).notice == (
        "The policy changed this call before Custos released it: limit is 10."
    )
    assert "the tool is trash" in gate.authorize("delete", {"path": "a"}).notice
    assert gate.call("read").notice == ""
