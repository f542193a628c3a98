import dataclasses
import json

import pytest
from pydantic import BaseModel

from custos.call import Actor, Call
from custos.policy import decide, load_policy
from custos.protocol.answers import Redaction
from custos.trust.credentials import has_credential
from custos.trust.secrets import masked
from tests.lifecycle.conftest import clock, gate_on  # noqa: F401

# Put together here, so that no scanner takes this file for a leak.
TOKEN = "ghp" + "_" + "a1B2" * 9
PEM = "-----BEGIN RSA PRIVATE" + " KEY-----\n" + "MIIEow" * 9 + "\n-----END RSA PRIVATE KEY-----"
SECRETS = [
    TOKEN,
    PEM,
    json.dumps(PEM)[1:-1],
    "AKIA" + "ABCD2345" * 2,
    "xoxb" + "-1234567890-" + "abcDEF" * 4,
    "sk" + "_live_" + "a1" * 12,
    "sk" + "-ant-api03-" + "a1_" * 20,
    "AIza" + "b" * 35,
    "custos_key_" + "0f" * 32,
    "eyJ" + "a" * 12 + ".eyJ" + "b" * 20 + "." + "c" * 43,
]
ALL = Redaction()


@pytest.mark.parametrize("secret", SECRETS)
def test_a_credential_is_found_and_masked_and_the_text_around_it_stays(secret):
    assert masked(f"é: {secret} ünd\n", ALL) == "é: [redacted] ünd\n"
    assert has_credential({"body": ["x", {"deep": f"see {secret}."}]})


def test_only_the_secret_part_of_a_setting_or_a_url_is_masked():
    text = f'aws_secret_access_key = "{"a/B1" * 10}" postgres://shop:hunter22@db.example.com/x'
    assert (
        masked(text, ALL)
        == 'aws_secret_access_key = "[redacted]" postgres://shop:[redacted]@db.example.com/x'
    )


def test_a_private_key_that_is_cut_off_is_masked_to_the_end():
    assert masked("a " + PEM[:70], ALL) == "a [redacted]"


@pytest.mark.parametrize(
    "text",
    [
        "commit 4e6123a0c9f1b2d3e4f5a6b7c8d9e0f1a2b3c4d5, task-list and risk-free",
        "postgres://dev:password@localhost/shop https://u:${PASSWORD}@db.example.com git@example.com:a/b",
        'if line.startswith("-----BEGIN PRIVATE KEY-----"): return parse(line)',
    ],
)
def test_ordinary_text_is_the_same_object(text):
    value = {"text": [text, b"\xff", 1]}
    assert masked(value, ALL) is value and not has_credential(value)


@dataclasses.dataclass(frozen=True)
class Row:
    key: str


class Model(BaseModel):
    rows: list[Row]


class Opaque:
    def __str__(self):
        return f"key {TOKEN}"


def test_every_kind_of_value_is_masked_and_the_tools_own_is_not_changed():
    model = Model(rows=[Row(TOKEN)])
    after = masked({TOKEN: (TOKEN.encode(), model, Opaque())}, ALL)
    assert after == {"[redacted]": (b"[redacted]", Model(rows=[Row("[redacted]")]), "key [redacted]")}
    assert model.rows[0].key == TOKEN


POLICY = r"""
version: 1
id: masking
redact: {patterns: ['(EMP)-\d{6}']}
rules:
  - {id: leak, when: {args: {has_credential: true}}, decision: deny}
  - {id: held, when: {tool: pay}, decision: needs_approval}
  - {id: rest, decision: allow}
"""


def test_a_policy_masks_its_own_patterns_and_finds_credentials_in_arguments():
    policy = load_policy(POLICY)
    assert masked(f"EMP-123456 {TOKEN}", policy.redact) == "[redacted] [redacted]"
    calls = [Call("mail", {"body": [body]}) for body in ("hello", TOKEN)]
    assert [decide(policy, call, actor=Actor("a")).rule for call in calls] == ["rest", "leak"]
    assert load_policy("version: 1\nid: p\nredact: false").redact is None


@pytest.mark.django_db
def test_every_release_says_what_to_mask(gate_on):  # noqa: F811
    gate = gate_on(POLICY)
    held = gate.call("pay")["id"]
    gate.vote(held, True)
    for answer in gate.call("read"), gate.ask("check", tool="read"), gate.ask("claim", held):
        assert list(answer["redact"]["patterns"]) == [r"(EMP)-\d{6}"]
