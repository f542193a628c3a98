import subprocess
import sys
import time
from datetime import datetime

import pytest

from custos.errors import InvalidInput
from custos.evidence import coverage as module
from custos.evidence import sealing
from custos.evidence.attestations import attestation
from custos.evidence.coverage import coverage, describe
from custos.evidence.exports import open_export
from custos.evidence.local_ledger import FileLedger
from custos.evidence.records import timestamp
from custos.evidence.signing import BadEvidence
from tests.evidence.samples import KEY, Ledger, decision, edited_payment, outcome, reads

DAWN = 1_800_000_000


def at(seconds, event):
    return event | {"ts": timestamp(DAWN + seconds)}


def said(instance, alone=True, **times):
    """Attestations, such as `said("a", start=[0], heartbeat=[60, 120])`."""
    return [
        at(t, attestation(reason, instance=instance, uptime_ms=0, alone=alone))
        for reason in times
        for t in times[reason]
    ]


def covered(*events, **options):
    events = [at(0, sealing.genesis(KEY)), *sorted(events, key=lambda event: event["ts"])]
    return coverage(Ledger().export(sealing.chain(events, sealing.Head(), KEY).lines), **options)


def shape(found):
    return [(period.state, period.seconds, period.decisions) for period in found.periods]


def test_quiet_time_with_heartbeats_is_told_from_time_without():
    first, second = said("a", start=[0], heartbeat=[60, 120]), said("b", start=[1000], stop=[1050])
    found = covered(*first, *second, at(1010, decision("x", "delete")))
    assert (found.ok, shape(found)) == (
        False,
        [("watched", 120, 0), ("unwatched", 880, 0), ("watched", 50, 1)],
    )
    headline, quiet, silent, _ = describe(found)
    assert "NOT COVERED" in headline and "nothing happened" in quiet and "nobody was watching" in silent


def test_a_new_ledger_is_covered_from_its_gates_start_unless_something_was_decided_before():
    run = said("a", start=[0.25], stop=[50.25])
    assert shape(covered(*run)) == [("watched", 50, 0)]
    assert shape(covered(at(0.1, decision("x", "delete")), *run))[0] == ("unwatched", 0.25, 1)


def test_a_stop_in_good_order_is_listed_and_is_no_failure():
    found = covered(*said("a", start=[5], stop=[50]), *said("b", start=[500], stop=[510]))
    assert found.ok
    assert shape(found) == [("stopped", 5, 0), ("watched", 45, 0), ("stopped", 450, 0), ("watched", 10, 0)]


def test_a_crash_shows_however_soon_the_restart_comes():
    found = covered(*said("a", start=[0]), *said("b", start=[8], stop=[20]))
    assert (found.ok, shape(found)) == (False, [("unwatched", 8, 0), ("watched", 12, 0)])


def test_a_process_that_froze_was_not_watching():
    found = covered(*said("a", start=[0], heartbeat=[60, 400], stop=[410]))
    assert shape(found) == [("watched", 60, 0), ("unwatched", 340, 0), ("watched", 10, 0)]


def test_overlapping_processes_cover_for_each_other():
    found = covered(
        *said("a", start=[0], heartbeat=[60]), *said("b", start=[30], heartbeat=[90, 150], stop=[200])
    )
    assert (found.ok, shape(found)) == (True, [("watched", 200, 0)])


@pytest.mark.parametrize("until, ok", [(100, True), (200, False)])
def test_a_gate_that_another_joined_is_watching_until_its_heartbeat_is_overdue(until, ok):
    events = [*said("a", start=[0], heartbeat=[60]), *said("b", alone=False, start=[70], stop=[80])]
    assert covered(*events, at(until, decision("x"))).ok == ok


def test_local_gates_tell_one_that_still_runs_from_one_that_crashed(tmp_path):
    path = tmp_path / "ledger.jsonl"

    def visit():
        time.sleep(0.01)
        with FileLedger(path) as visitor:
            visitor.watch()
        return coverage(open_export(path)).ok

    with FileLedger(path) as resident:
        resident.watch()
        assert visit()
    assert visit()
    crash = f"import os, {FileLedger.__module__} as m; m.FileLedger({str(path)!r}).watch(); os._exit(0)"
    subprocess.run([sys.executable, "-c", crash], check=True)
    assert not visit()


@pytest.mark.parametrize("period", [{"since": timestamp(DAWN + 900)}, {"until": timestamp(DAWN - 900)}])
def test_a_period_that_the_ledger_does_not_reach_is_not_called_covered(period):
    with pytest.raises(InvalidInput, match="the ledger runs from"):
        covered(*said("a", start=[0], heartbeat=[60]), **period)


def test_decisions_while_every_gate_was_stopped_are_unwatched():
    found = covered(*said("a", start=[0], stop=[10]), at(99, decision("x")))
    assert (found.ok, shape(found)) == (False, [("watched", 10, 0), ("unwatched", 89, 1)])


def test_decisions_are_counted_across_many_batches():
    runs = [*said("a", start=[0], stop=[50]), *said("b", start=[70], stop=[100])]
    found = covered(*runs, *(at(second, decision(f"x{second}")) for second in range(1, 100)))
    assert shape(found) == [("watched", 50, 50), ("unwatched", 20, 19), ("watched", 30, 30)]


def test_a_ledger_with_no_attestation_proves_no_coverage():
    assert not covered().ok
    assert shape(covered(at(9, decision("x")))) == [("unwatched", 9, 1)]


@pytest.mark.parametrize(
    "until, expected", [(100, [("watched", 70, 0)]), (900, [("watched", 30, 0), ("unwatched", 840, 0)])]
)
def test_a_period_may_reach_past_the_last_record(until, expected):
    events = said("a", start=[0], heartbeat=[60])
    assert shape(covered(*events, since=timestamp(DAWN + 30), until=timestamp(DAWN + until))) == expected


def test_a_period_may_reach_to_the_end_of_time():
    assert covered(*said("a", start=[0], stop=[10]), until=datetime.max).periods[-1].end.startswith("9999")


def test_a_period_may_reach_to_the_start_of_time():
    assert covered(*said("a", start=[0], stop=[10]), since=datetime.min).periods[0].start.startswith("0001")


@pytest.mark.parametrize("ts", ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"])
def test_a_time_outside_the_calendar_is_named_as_bad(ts):
    with pytest.raises(BadEvidence, match="is not a time"):
        covered(decision("a") | {"ts": ts})


def test_a_gap_fails_coverage_and_leads_the_report():
    gap = at(5, sealing.gap(Ledger(*reads(9)).checkpoint, restored_size=2, by="admin"))
    found = covered(*said("a", start=[0], stop=[10]), gap)
    assert not found.ok
    assert "RECORDS WERE LOST" in describe(found)[1]


@pytest.mark.parametrize("in_memory", [1, 1000])
def test_released_calls_with_no_outcome_are_listed(monkeypatch, in_memory):
    monkeypatch.setattr(module, "_OPEN_IN_MEMORY", in_memory)
    advisory = decision("shadow", "delete") | {"enforcement": {"effect": "advisory"}}
    events = [decision("slow"), decision("lost"), decision("no", "delete"), decision("held", "pay"), advisory]
    events += [*edited_payment("done"), *edited_payment("claimed")[:-1], outcome("slow")]
    found = covered(*(at(n, event) for n, event in enumerate(events)))
    assert [(call.call_id, call.tool) for call in found.unfinished] == [
        ("lost", "read"),
        ("shadow", "delete"),
        ("claimed", "pay"),
    ]
    assert found.unfinished_count == 3
