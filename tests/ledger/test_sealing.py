import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime

import pytest
from django.db import DatabaseError, OperationalError, connection, transaction

from custos.errors import InvalidInput
from custos.evidence.records import admin_event
from custos_base.db import query, write
from ledger import (
    bootstrap,
    chain,
    checkpoint_file,
    decision_counts,
    health,
    index,
    queries,
    recording,
    sealing,
    store,
    tasks,
    waiting,
)
from ledger.models import DecisionCount, Waiting
from tests.ledger.events import all_records, decision, outcome, sealed, verified

pytestmark = pytest.mark.usefixtures("transactional_db", "ledger")


def call_ids():
    return [record["call_id"] for record in all_records()[1:]]


def test_record_0_names_the_key_and_promises_checkpoints():
    [first] = all_records()
    assert (first["action"], first["detail"]["checkpoints"]) == ("ledger.create", True)
    assert first["detail"]["pubkey"] == bootstrap.head().public


def test_events_are_sealed_once_and_in_order_across_batches():
    events = [decision() for _ in range(waiting.BATCH * 3)]
    recording.record(*events[:7])
    recording.record(*events[7:])
    assert health.health().waiting == len(events)
    assert (sealing.seal_waiting(), sealing.seal_waiting()) == (len(events), 0)
    assert call_ids() == [event["call_id"] for event in events]
    assert verified().ok
    assert checkpoint_file.read().size == health.health().sealed == len(events) + 1


def test_an_event_is_rolled_back_with_its_change():
    with suppress(ZeroDivisionError), write():
        recording.record(decision())
        raise ZeroDivisionError
    assert sealing.seal_waiting() == 0


def test_one_sweep_drains_a_backlog():
    recording.record(*(decision() for _ in range(waiting.BATCH * 3 + 1)))
    sealing.drain()
    assert health.health().waiting == 0


@pytest.mark.parametrize(("backlog", "left"), [(9, 1), (10, 0)])
def test_only_a_busy_sweep_also_seals_what_comes_just_after_it(backlog, left, monkeypatch):
    drain, late = sealing.drain, [decision()]

    def drain_and_record():
        count = drain()
        if late:
            recording.record(late.pop())
        return count

    monkeypatch.setattr(tasks, "BUSY_EVENTS", 10)
    monkeypatch.setattr(tasks.jobs, "stopping", threading.Event())
    monkeypatch.setattr(sealing, "drain", drain_and_record)
    recording.record(*(decision() for _ in range(backlog)))
    tasks.seal()
    assert health.health().waiting == left


def test_signing_happens_outside_the_write_transaction(monkeypatch):
    seal, inside = sealing.sealing.seal, []
    monkeypatch.setattr(
        sealing.sealing, "seal", lambda *given: inside.append(connection.in_atomic_block) or seal(*given)
    )
    sealed(decision())
    assert inside == [False]


WRITES = {
    "head and records": (chain, "extend"),
    "records": (store, "append_rows"),
    "queue": (waiting, "remove"),
    "counts": (decision_counts, "add"),
    "checkpoint file": (checkpoint_file, "write_durably"),
    "index rows": (index, "add"),
}


def check_nothing_was_lost_or_doubled(events):
    sealing.drain()
    assert call_ids() == [event["call_id"] for event in events]
    assert verified().ok
    assert sum(DecisionCount.objects.values_list("count", flat=True)) == len(events)
    assert checkpoint_file.read().note == bootstrap.head().checkpoint
    assert index.is_whole(0, store.size())
    assert len(queries.find(call_id=events[3]["call_id"])) == 1


@pytest.mark.parametrize("saved", [False, True], ids=["lost", "saved but reported failed"])
@pytest.mark.parametrize("name", WRITES)
def test_a_failed_write_loses_and_doubles_nothing(name, saved, monkeypatch):
    events = [decision() for _ in range(store.PAGE + 10)]
    recording.record(*events)
    real = getattr(*WRITES[name])

    def fail(*args, **options):
        if saved:
            real(*args, **options)
        raise OperationalError("injected")

    with monkeypatch.context() as patch:
        patch.setattr(*WRITES[name], fail)
        with pytest.raises(OperationalError):
            sealing.drain()
    check_nothing_was_lost_or_doubled(events)


@pytest.mark.parametrize("saved", [False, True], ids=["lost", "saved but reported failed"])
def test_a_failed_commit_loses_and_doubles_nothing(saved, monkeypatch):
    events = [decision() for _ in range(store.PAGE + 10)]
    recording.record(*events)

    @contextmanager
    def failing_commit():
        with write():
            yield
            transaction.set_rollback(not saved)
        raise OperationalError("injected")

    with monkeypatch.context() as patch:
        patch.setattr(sealing, "write", failing_commit)
        with pytest.raises(OperationalError):
            sealing.drain()
    check_nothing_was_lost_or_doubled(events)


def test_a_worker_that_is_overtaken_while_signing_writes_nothing(monkeypatch):
    first, second = decision(), decision()
    recording.record(first)
    seal = sealing.sealing.seal

    def overtaken(*given):
        monkeypatch.undo()
        sealed(second)
        return seal(*given)

    monkeypatch.setattr(sealing.sealing, "seal", overtaken)
    with pytest.raises(chain.HeadMoved):
        sealing.seal_batch()
    assert call_ids() == [first["call_id"], second["call_id"]]
    assert verified().ok


def test_racing_workers_and_writers_make_one_chain(monkeypatch):
    monkeypatch.setattr(sealing, "turn", nullcontext())  # As if each thread were a process.
    recorded, errors = [], []

    def work():
        try:
            for _ in range(15):
                events = [decision() for _ in range(20)]
                with write():
                    recording.record(*events)
                recorded.extend(event["call_id"] for event in events)
                sealing.seal_waiting()
        except Exception as error:
            errors.append(error)
        finally:
            connection.close()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert errors == []
    assert sorted(call_ids()) == sorted(recorded)
    assert verified().ok
    assert checkpoint_file.read().size == len(recorded) + 1


@pytest.mark.parametrize(
    "stored", [b"", b"[]", b"[{", b"\xff\xfe", b"[1]", b'[{"v":1}]', b'["\\ud800"]', b"[" * 5000, b"null"]
)
def test_a_damaged_event_is_sealed_as_unreadable_and_blocks_nothing(stored):
    Waiting.objects.create(recorded_at=time.time(), count=1, events=stored)
    [after] = sealed(decision())
    damaged, last = all_records()[1:]
    assert (damaged["action"], last["call_id"]) == ("ledger.unreadable", after["call_id"])
    assert verified().ok


@pytest.mark.parametrize(
    "odd",
    [
        {"tool": "a\0b", "rule": "a\0b", "agent": "a\0b"},
        {"tool": "読む\u2028\U0001f600\n", "rule": "".join(map(chr, range(0x10000, 0x11000))), "agent": "ø"},
        {"latency_ms": 2**70},
        {"latency_ms": 1.5},
        {"ts": "never"},
        {"actor": None},
        {"session": ["a", "list"]},
        {"seq": 0},
    ],
    ids=lambda odd: ",".join(odd),
)
def test_no_odd_event_blocks_sealing_or_indexing(odd):
    events = sealed(decision(**odd), *(decision() for _ in range(store.PAGE)))
    assert health.health().sealed == len(events) + 1
    assert index.is_whole(0, store.size())
    assert verified().ok


def test_a_lone_surrogate_is_refused_when_it_is_recorded():
    with pytest.raises(InvalidInput, match="surrogate"):
        recording.record(admin_event("user.add", by="x", subject="\ud800"))


def test_decisions_are_tallied_by_hour():
    nine = datetime(2027, 3, 1, 9, tzinfo=UTC)
    call = decision(at=nine.timestamp() + 5)
    sealed(call, outcome(call), decision(at=nine.timestamp() + 3600, verdict="deny", rule=""))
    sealed(decision(at=nine.timestamp() + 3599))
    assert list(
        DecisionCount.objects.filter(hour=nine).values_list("agent", "policy", "rule", "decision", "count")
    ) == [("mailer", "office", "everyday", "allow", 2)]
    assert DecisionCount.objects.get(hour__gt=nine, rule="", decision="deny").count == 1


def test_health_names_a_stalled_queue():
    recording.record(decision())
    assert health.health().problem is None
    Waiting.objects.update(recorded_at=time.time() - 100)
    assert "worker is running" in health.health().problem


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE ledger_record SET line = line",
        "DELETE FROM ledger_record WHERE seq = 1",
        "DELETE FROM ledger_record",
        "DELETE FROM ledger_node",
        "DELETE FROM ledger_head",
        "UPDATE ledger_policyfile SET content = content",
        "DELETE FROM ledger_ledgerkey",
        "DELETE FROM ledger_indexrow",
        "UPDATE ledger_indexrow SET ts = ''",
        {
            "sqlite": "REPLACE INTO ledger_record (seq, line) VALUES (1, 'x')",
            "postgresql": "TRUNCATE ledger_record",
        }[connection.vendor],
    ],
)
def test_the_database_refuses_to_change_what_is_sealed(sql):
    sealed(*(decision() for _ in range(store.PAGE)))
    with pytest.raises(DatabaseError, match="append-only"):
        query(sql)
