"""The worker pushes every record to a destination, in order and at least once."""

import json
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import patch

import pytest
from django.utils import timezone

from custos_site.operations import checks, metrics
from ledger import archiving, forwarding, store
from ledger.models import ForwardCursor
from tests.ledger.events import decision, event, held_call, sealed, tamper
from tests.ledger.test_ocsf import valid


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status in (200, None):
            self.server.lines += body.splitlines()
            self.server.headers = self.headers
            self.server.sizes.append(len(body))
        if status:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(ledger, settings, monkeypatch):
    """`statuses` are its next answers. None takes the records and hangs up."""
    monkeypatch.setattr(forwarding, "MOST_RECORDS", 10)
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.lines, server.statuses, server.sizes = [], [], []
        settings.CUSTOS_FORWARD_URL = f"http://127.0.0.1:{server.server_port}/in?key=hunter2"
        settings.CUSTOS_FORWARD_TOKEN = "t0ken"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def sweep_later():
    ForwardCursor.objects.update(due_at=timezone.now())
    forwarding.forward_when_due()


def stored():
    return [line for _, line in store.between(0, store.size())]


def test_nothing_is_sent_or_stored_without_a_destination(ledger):
    forwarding.forward_when_due()
    assert forwarding.lag() is None and not ForwardCursor.objects.exists()


def test_it_resumes_after_each_kind_of_failure_and_shows_its_lag(receiver, auditor, caplog):
    sealed(*(decision() for _ in range(38)))
    receiver.statuses = [200, 503, 302, None]
    forwarding.forward_when_due()
    page = auditor.get("/ledger/").text
    assert "30 records" in page and "it answered HTTP 503" in page
    just_before = ForwardCursor.objects.get().due_at - timedelta(seconds=0.5)
    with patch("django.utils.timezone.now", lambda: just_before):
        forwarding.forward_when_due()
    assert receiver.statuses == [302, None]
    for _ in range(3):
        sweep_later()
    assert receiver.lines == stored()[:20] + stored()[10:]
    assert forwarding.lag() == forwarding.Lag("127.0.0.1", 0, 0, "")
    assert receiver.headers["Authorization"] == "Bearer t0ken"
    assert "hunter2" not in page + "".join(it.getMessage() for it in caplog.records if it.name != "httpx")


def test_splunk_gets_each_record_as_an_event_with_its_time(receiver, settings):
    settings.CUSTOS_FORWARD_FORMAT = "splunk"
    sealed(decision(at=1_700_000_000.25, tool="line\u2028break"))
    forwarding.forward_when_due()
    events = [json.loads(line) for line in receiver.lines]
    assert [event["event"] for event in events] == [json.loads(line) for line in stored()]
    assert (events[1]["time"], receiver.headers["Authorization"]) == (1_700_000_000.25, "Splunk t0ken")


def test_a_second_worker_waits_until_the_first_has_lost_its_lease(receiver):
    first = forwarding._claim()
    forwarding.forward_when_due()
    assert not receiver.lines
    with patch("django.utils.timezone.now", lambda: first.due_at + timedelta(seconds=1)):
        forwarding.forward_when_due()
    assert receiver.lines == stored() and not forwarding._update(first, timedelta(), sent=0)


def test_records_that_were_archived_during_an_outage_still_arrive(receiver, tmp_path, monkeypatch):
    monkeypatch.setattr(forwarding, "MOST_BYTES", 10)
    forwarding.forward_when_due()
    sealed(*(decision() for _ in range(20)))
    lines = stored()
    assert list(archiving.archive(tmp_path / "archive", timezone.now() + timedelta(days=1), by="ada"))
    forwarding.forward_when_due()
    assert receiver.lines[:-1] == lines


def test_a_deleted_record_is_never_passed_over(receiver):
    sealed(*(decision() for _ in range(5)))
    tamper("DELETE FROM ledger_record WHERE seq = 3")
    forwarding.forward_when_due()
    assert len(receiver.lines) == 3 and "record 3 is not in the database" in forwarding.lag().problem


@pytest.mark.parametrize("format", ["jsonl", "splunk"])
def test_ocsf_events_go_over_either_transport_in_requests_of_a_bounded_size(
    receiver, settings, monkeypatch, format
):
    settings.CUSTOS_FORWARD_EVENTS, settings.CUSTOS_FORWARD_FORMAT = "ocsf", format
    monkeypatch.setattr(forwarding, "MOST_BYTES", 6000)
    sealed(*held_call(at=1_700_000_000.25), event("later"), *(decision() for _ in range(9)))
    for _ in range(3):
        sweep_later()
    events = [json.loads(line) for line in receiver.lines]
    if format == "splunk":
        assert (events[1]["time"], events[1]["sourcetype"]) == (1_700_000_000.25, "custos:ocsf")
        events = [each["event"] for each in events]
    assert [valid(each)["raw_data"].encode() for each in events] == stored()
    assert [each["metadata"]["sequence"] for each in events] == list(range(15))
    assert max(receiver.sizes) <= 6000


def test_the_metrics_and_the_doctor_show_the_lag(receiver, settings):
    def gauges():
        lines = metrics.exposition(0).decode().splitlines()
        return [float(line.split()[1]) for line in lines if line.startswith("custos_forward_")]

    forwarding.forward_when_due()
    sealed(decision(at=time.time() - 500), decision())
    receiver.statuses = [503]
    sweep_later()
    records, seconds, failing = gauges()
    assert (records, failing) == (2, 1) and seconds >= 499
    assert ("warn", "127.0.0.1 is 2 records behind, as it answered HTTP 503") in list(checks.ledger())
    sweep_later()
    assert gauges() == [0, 0, 0] and [finding.level for finding in checks.ledger()] == ["ok"]
    settings.CUSTOS_FORWARD_URL = ""
    assert gauges() == []
