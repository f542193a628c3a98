"""The view with one row for each call, and what a call's page and receipt may claim."""

import csv
import io
import json
import shutil
import subprocess
import threading

import pytest
from django.db import connection

from accounts.models import User
from custos.errors import Conflict, Forbidden, ServerBusy
from custos.evidence.receipts import verify_receipt
from custos.evidence.records import admin_event
from ledger import actions, keys, receipts, sealing
from ledger.models import Job, ReceiptRequest
from tests.ledger.events import POLICY, decision, held_call, outcome, sealed, step, tamper
from tests.support.instance import CUSTOS, eventually, unique


def review(call, action, status, **fields):
    card = {"tool": call["tool"], "args_hash": call["args_hash"]}
    return step("approval", call, action=action, status=status, **card, **fields)


def every_kind_of_call():
    read = decision(call_id="ran", user="uma")
    rejected, asked, waits, lapsed = (
        held_call(call_id=name)[0] for name in ("rejected", "asked", "waits", "lapsed")
    )
    rejected["approval"]["quorum"], asked["approval"]["by"] = 2, "user"
    return [
        *(read, outcome(read), decision(call_id="denied", verdict="deny", rule="")),
        decision(call_id="no policy", verdict="deny", overruled="no_policy"),
        decision(call_id="shadow", verdict="deny", enforcement={"effect": "advisory"}),
        *held_call(call_id="approved"),
        admin_event("grant.create", by="rui", subject="grant 7", grant=7),
        decision(call_id="granted", overruled="grant", grant=7),
        *(rejected, asked, waits, lapsed),
        review(rejected, "vote", "pending", reviewer="rui", vote="approve"),
        review(rejected, "vote", "rejected", reviewer="sam", vote="deny"),
        review(asked, "vote", "approved", reviewer="uma", vote="approve", reported_by="client"),
        review(asked, "claim", "claimed"),
        review(lapsed, "expire", "expired"),
    ]


def rows_of(response):
    return list(csv.DictReader(io.StringIO(response.getvalue().decode("utf-8-sig"))))


def test_a_row_says_who_decided_a_call_and_what_came_of_it(auditor):
    sealed(*every_kind_of_call())
    rows = rows_of(auditor.get("/ledger/report.csv"))
    assert [(row["call_id"], row["decided_by"], row["effect"], row["outcome"]) for row in rows] == [
        ("ran", "the policy", "allowed", "ok"),
        ("denied", "the policy", "blocked", ""),
        ("no policy", "the gate, as the agent had no published policy", "blocked", ""),
        ("shadow", "shadow mode", "allowed", ""),
        ("approved", "approved by rui", "allowed", "ok"),
        ("granted", "a grant from rui", "allowed", ""),
        ("rejected", "rejected by sam; votes in favour: rui", "blocked", ""),
        ("asked", "approved by uma, as the client reported", "allowed", ""),
        ("waits", "", "held", ""),
        ("lapsed", "", "blocked", ""),
    ]
    records = auditor.get("/ledger/?view=records")
    assert [entry.who for entry in records.context["items"] if entry.raw.get("vote")] == [
        "uma",
        "sam",
        "rui",
        "rui",
    ]
    assert "By uma, as the client reported" in records.text and "under a grant from rui" in records.text


FOUND = {
    "decision=allow": ["ran", "shadow", "approved", "granted", "asked"],
    "decision=deny": ["denied", "no policy", "shadow", "rejected"],
    "decision=needs_approval": ["approved", "rejected", "asked", "waits", "lapsed"],
    "policy=office&reviewer=rui": ["approved", "granted", "rejected"],
    "reviewer=rui&decision=deny": ["rejected"],
    "reviewer=rui&agent=other": [],
    "user=uma": ["ran"],
}


def test_the_list_its_count_and_its_downloads_hold_the_same_calls(auditor):
    sealed(*every_kind_of_call())
    pages = {query: auditor.get(f"/ledger/?{query}").context for query in FOUND}
    sealed(
        *held_call(),
        review(held_call(call_id="waits")[0], "vote", "approved", reviewer="rui", vote="approve"),
    )
    for query, page in pages.items():
        assert [call.decision.call_id for call in page["items"]][::-1] == FOUND[query], query
        assert page["count"] == len(FOUND[query])
        as_json = json.loads(auditor.get(f"/ledger/report.json?{page['download']}").getvalue())
        for rows in as_json, rows_of(auditor.get(f"/ledger/report.csv?{page['download']}")):
            assert [(row["call_id"], row["status"]) for row in rows] == [
                (call.decision.call_id, call.status) for call in page["items"][::-1]
            ]


def test_a_call_whose_last_record_was_deleted_is_not_vouched_for(auditor):
    sealed(*held_call(call_id="c1")[:1], *(decision() for _ in range(40)))
    sealed(review(held_call(call_id="c1")[0], "vote", "rejected", reviewer="sam", vote="deny"))
    sealed(*(decision() for _ in range(40)))
    assert verify_receipt(receipts.as_file("mailer", "c1")).complete_until
    tamper("DELETE FROM ledger_record WHERE seq = 43")
    assert "record 43 was deleted" in auditor.get("/ledger/call/?agent=mailer&call=c1").text
    with pytest.raises(Conflict, match="damaged"):
        receipts.as_file("mailer", "c1")
    tamper("DELETE FROM ledger_indexrow WHERE seq = 43")
    page = auditor.get("/ledger/call/?agent=mailer&call=c1").text
    assert "Perhaps incomplete" in page and "covers every byte" not in page
    assert verify_receipt(receipts.as_file("mailer", "c1")).complete_until is None


def test_a_record_that_a_rewritten_index_row_hides_is_not_signed_away(auditor):
    sealed(call := held_call(call_id="c1")[0], review(call, "vote", "rejected", reviewer="sam", vote="deny"))
    tamper("UPDATE ledger_indexrow SET call_id = 'other' WHERE reviewer = 'sam'")
    assert verify_receipt(receipts.as_file("mailer", "c1")).complete_until is None
    assert "hides some" in auditor.get("/ledger/call/?agent=mailer&call=c1").text


def test_a_receipt_is_complete_only_as_far_as_the_ledger_was_read(ledger, monkeypatch):
    monkeypatch.setattr("ledger.completeness.READ_ON", 10)
    sealed(call := decision(call_id="c1", at=1000), *(decision(at=2000) for _ in range(20)), outcome(call))
    tamper("UPDATE ledger_indexrow SET call_id = 'other' WHERE type = 'outcome'")
    assert verify_receipt(receipts.as_file("mailer", "c1")).complete_until == call["ts"]
    assert verify_receipt(receipts.as_file("mailer", "c1", to_the_end=True)).complete_until is None


def test_a_denial_is_final_however_little_was_read(ledger, monkeypatch):
    monkeypatch.setattr("ledger.completeness.READ_ON", 2)
    sealed(decision(call_id="c1", verdict="deny", at=1000), *(decision(at=2000) for _ in range(20)))
    assert verify_receipt(receipts.as_file("mailer", "c1")).complete_until > "2020"


def test_a_web_host_without_the_key_gets_its_receipt_from_a_worker(
    transactional_db, ledger, settings, monkeypatch
):
    sealed(*held_call(call_id="c1"))
    settings.CUSTOS_CLUSTER, answers, hidden = True, [], keys.path(keys.LEDGER).with_name("elsewhere")
    keys.path(keys.LEDGER).rename(hidden)

    def ask():
        answers.append(receipts.as_file("mailer", "c1"))
        connection.close()

    (web := threading.Thread(target=ask)).start()
    eventually(ReceiptRequest.objects.exists)
    hidden.rename(keys.path(keys.LEDGER))
    receipts.sign_requested()
    web.join()
    report = verify_receipt(answers[0])
    assert (report.ok, report.signed, report.outcome) == (True, True, "ok")
    keys.path(keys.LEDGER).unlink()
    monkeypatch.setattr(sealing, "PATIENCE_SECONDS", 0)
    with pytest.raises(ServerBusy, match="no worker"):
        receipts.as_file("mailer", "c1")
    assert not ReceiptRequest.objects.exists()


def test_the_actions_refuse_a_reviewer(ledger):
    for action in actions.ask_for_verification, actions.ask_for_bundle:
        with pytest.raises(Forbidden):
            action(by=User(username="rui", is_reviewer=True))
    assert not Job.objects.exists()


@pytest.mark.skipif(connection.vendor == "sqlite", reason="only a cluster has hosts without the key")
def test_a_running_worker_signs_for_a_host_without_the_key(instance, tmp_path):
    agent = unique("agent")
    key = instance.agent(POLICY.decode().replace("office", unique("office")), agent)
    instance.api(key, "POST", "calls", {"id": "c1", "tool": "read_file", "args": {}}).raise_for_status()
    shutil.copytree(instance.home / "keys", tmp_path / "keys", ignore=shutil.ignore_patterns("ledger.key"))
    command = [*CUSTOS, "receipt", "c1", "--agent", agent]
    receipt = subprocess.check_output(command, env=instance.env | {"CUSTOS_HOME": str(tmp_path)})
    assert verify_receipt(receipt, args={}).complete_until
