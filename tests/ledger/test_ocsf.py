"""Every record becomes an event that OCSF's own schema accepts."""

import json
from functools import cache

import pytest
from jsonschema import Draft202012Validator, ValidationError
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from custos.evidence.records import admin_event
from custos.evidence.sealing import Head, chain
from ledger import ocsf
from tests.evidence.samples import OTHER_KEY
from tests.ledger.events import decision, event, held_call, outcome, step


@cache
def schema():
    return get_ocsf_schema(version=ocsf.VERSION)


@cache
def validator(uid, *profiles):
    classes = OcsfJsonSchemaEmbedded(schema())
    name = classes.lookup_class_name_from_uid(uid)
    return Draft202012Validator(classes.get_class_schema(name, list(profiles))), schema()["classes"][name]


def valid(made):
    """Also checks each caption against its number, which a JSON schema can't."""
    checker, kind = validator(made["class_uid"], *made["metadata"]["profiles"])
    checker.validate(made)
    for name, said in kind["attributes"].items():
        if name in made and said.get("sibling") in made and made[name] != 99:
            assert made[said["sibling"]] == said["enum"][str(made[name])]["caption"]
    return made


def mapped(record):
    return valid(json.loads(json.dumps(ocsf.event(chain([record], Head(), OTHER_KEY).lines[0], 0))))


def test_the_check_refuses_a_missing_an_unknown_or_a_mistyped_field():
    good = mapped(decision())
    for bad in {**good, "actor": {}}, {**good, "tool": "x"}, {**good, "time": "1"}, {**good, "action_id": 7}:
        with pytest.raises(ValidationError):
            valid(bad)


def test_a_decision_says_who_asked_for_what_and_under_which_rule():
    call = decision(verdict="deny", at=1_700_000_000.25, user="ana", session="s", risk="high", taint="low")
    made = mapped(call)
    assert made["actor"] == {"app_name": "mailer", "user": {"name": "ana"}, "session": {"uid": "s"}}
    assert (made["api"]["operation"], made["api"]["request"]["uid"]) == ("read_file", call["call_id"])
    assert (made["type_uid"], made["time"], made["risk_level"]) == (600399, 1_700_000_000_250, "High")
    assert (made["policy"]["name"], made["unmapped"]["rule"]) == ("office", "everyday")
    assert made["metadata"]["uid"] == json.loads(made["raw_data"])["record_hash"]


def test_each_step_says_what_became_of_the_call():
    def said(record):
        return mapped(record).get("action"), mapped(record).get("disposition")

    held = held_call()
    assert list(map(said, held)) == [
        ("Held", "Delayed"),
        ("Allowed", "Approved"),
        ("Allowed", "Allowed"),
        (None, None),
    ]
    assert mapped(held[1])["actor"]["user"] == {"name": "rui"}
    assert said(decision(verdict="deny")) == ("Denied", "Blocked")
    assert said(decision(verdict="deny", enforcement={"effect": "advisory"})) == ("Observed", "Logged")
    for status in "rejected", "expired", "cancelled", "denied":
        assert said({**held[1], "status": status})[0] == "Denied"
    failed = mapped({**outcome(held[0]), "status": "error", "latency_ms": 0})
    assert (failed["status"], failed["duration"]) == ("Failure", 0)


@pytest.mark.parametrize(
    "record, type_uid",
    [
        (decision(call_id=None, server=None, policy={}, risk="none", tool='a\u2028\0"b'), 600399),
        (decision(verdict="later"), 600399),
        (step("outcome", decision(), status="later"), 600399),
        (event("taint", actor={"id": "a"}, session="s", level="high", source_hash=""), 300403),
        (admin_event("policy.publish", by="ada", subject="office", version=2), 300499),
        (admin_event("ledger.gap", by="ada", subject=""), 300499),
        (event("attestation", attestation={"reason": "start", "instance": "a"}), 600203),
        (event("attestation", attestation={"reason": "heartbeat"}), 600299),
        (event("from a later version", anything=[1]), 99),
        (event("outcome"), 99),
        (event("note", ts="no time"), 99),
    ],
)
def test_every_record_gives_a_valid_event(record, type_uid):
    assert mapped(record)["type_uid"] == type_uid


@pytest.mark.parametrize("line", [b"", b"\xff{", b"[]", b'{"type":7}', b"[" * 5000])
def test_a_damaged_line_gives_a_valid_event_that_says_so(line):
    made = valid(ocsf.event(line, 3))
    assert (made["activity_name"], made["severity"], made["metadata"]["sequence"]) == (
        "unreadable",
        "High",
        3,
    )
