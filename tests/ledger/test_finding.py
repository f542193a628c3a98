import random
from datetime import UTC, datetime

import pytest

from custos.evidence.attestations import attestation
from custos.evidence.records import timestamp
from ledger import bootstrap, index, queries, store
from tests.ledger.events import (
    all_records,
    decision,
    event,
    held_call,
    outcome,
    rewrite,
    sealed,
    step,
    tamper,
)

pytestmark = pytest.mark.usefixtures("ledger")

START = datetime(2027, 3, 1, tzinfo=UTC).timestamp()


def varied_events(draw, count):
    for number in range(count):
        call = decision(
            agent=draw.choice(["mailer", "Mailer", "経理", "null"]),
            tool=draw.choice(["read_file", 'quo"te\\', "send_money", f"rare-{number % 900}"]),
            verdict=draw.choice(["allow", "deny", "needs_approval"]),
            rule=draw.choice(["", "everyday", "payments"]),
            session=f"s{number // 70}",
            trace_id=f"{draw.getrandbits(128):032x}",
            at=START + number - draw.choice([0, 0, 0, 1500]),  # Clocks get set back.
        )
        yield call
        if number % 40 == 0:
            yield attestation("heartbeat", instance="web", uptime_ms=number)
        if call["decision"] == "needs_approval":
            yield step(
                "approval", call, action="vote", reviewer=draw.choice(["rui", "sam"]), tool=call["tool"]
            )
        yield outcome(call) if number % 9 else event("taint", actor=call["actor"], session=call["session"])


PATHS = {"agent": "actor.id", "policy": "policy.id", "rule": "policy.rule"}


def value_of(record, field):
    if field == "type":
        return record.get("type", "decision")
    for key in PATHS.get(field, field).split("."):
        record = (record or {}).get(key)
    return record


def test_every_mix_of_filters_agrees_with_reading_all_the_records():
    draw = random.Random(7)
    sealed(*varied_events(draw, 2800))
    records = [queries.parse(*stored) for stored in store.between(0, store.size())]
    matched = 0
    for _ in range(120):
        samples = draw.sample(records, 2)
        fields = draw.sample(list(queries.FIELDS), draw.randint(0, 3))
        wanted = {field: value_of(samples[draw.random() < 0.1], field) for field in fields}
        if wanted.get("reviewer") or wanted.get("type") in ("approval", "outcome"):
            wanted = {
                field: value for field, value in wanted.items() if field not in queries._OF_THE_DECISION
            }
        since, until = (draw.choice([None, timestamp(START + draw.randrange(2800))]) for _ in range(2))
        before, after = (draw.choice([None, None, draw.randrange(len(records))]) for _ in range(2))
        expected = [
            record
            for record in records[0 if after is None else after + 1 : before]
            if all(value is None or value_of(record, field) == value for field, value in wanted.items())
            and (since or "") <= record["ts"] < (until or "9")
        ]
        asked = {**wanted, "since": since, "until": until, "before": before, "after": after, "limit": 300}
        assert queries.find(**asked) == expected[::-1][:300], asked
        assert queries.find(**asked, newest_first=False) == expected[:300], asked
        matched += bool(expected)
    assert matched > 60


def test_values_that_postgresql_could_not_index_are_sealed_and_found():
    odd = ["a\0b", "a\0c", "é" * 5000, index.key("a\0b")]
    sealed(*(decision(session=text) for text in odd))
    assert [[record["seq"] for record in queries.find(session=text)] for text in odd] == [[1], [2], [3], [4]]


def test_records_that_an_earlier_version_sealed_are_indexed_at_the_next_start():
    sealed(*held_call())
    tamper("DELETE FROM ledger_indexrow")
    bootstrap.prepare_ledger()
    assert [row.seq for row in queries.calls(store.size(), policy="office", reviewer="rui")] == [1]


def test_times_may_be_in_any_zone():
    sealed(decision(at=START))
    since = datetime.fromisoformat("2027-03-01T01:00+01:00")
    assert len(queries.find(type="decision", since=since)) == 1
    assert queries.find(type="decision", until=since) == []


def test_a_damaged_line_is_listed_as_unreadable():
    sealed(decision())
    rewrite(1, b"{", b"\xff")
    assert all_records()[1] == {"seq": 1, "type": "unreadable"}


def test_a_misspelt_filter_is_an_error_and_not_everything():
    with pytest.raises(TypeError, match="agnet"):
        queries.find(agnet="mailer")
