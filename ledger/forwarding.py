"""Pushes the sealed records to CUSTOS_FORWARD_URL, in order and at least once."""

import logging
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import urlsplit

import httpx
from django.conf import settings
from django.utils import timezone
from msgspec import json

from custos.errors import CustosError
from custos.evidence.gate_runs import as_seconds
from custos.evidence.periods import stamps
from custos.evidence.signing import BadEvidence
from custos.protocol.canonical import sha256
from custos_base.db import write
from ledger import archives, feed, jobs, ocsf, sealing, store
from ledger.models import ForwardCursor, IndexRow

logger = logging.getLogger("custos.ledger")

#: Splunk Cloud takes a megabyte in a request. One record always goes, whatever its size.
MOST_RECORDS, MOST_BYTES = 1000, 800_000
TIMEOUT_SECONDS = 10
#: A worker that has sent nothing for this long has died, and another takes over.
LEASE = timedelta(seconds=60)
LONGEST_PAUSE_SECONDS = 60


class _Undelivered(CustosError):
    """The message names the cause, and never the address, which may hold a secret."""


@dataclass(frozen=True)
class Lag:
    """`records` are sealed and not yet delivered, and the first of them is `seconds` old."""

    host: str
    records: int
    seconds: float
    problem: str


def lag() -> Lag | None:
    """Returns how far behind the destination is, or None if there is no destination."""
    if not settings.CUSTOS_FORWARD_URL:
        return None
    cursor = ForwardCursor.objects.filter(pk=_destination()).first() or ForwardCursor(sent=archives.size())
    first = IndexRow.objects.filter(seq__gte=cursor.sent).order_by("seq").values_list("ts", flat=True).first()
    seconds = 0.0
    with suppress(BadEvidence):
        seconds = max(time.time() - as_seconds(first), 0) if first else 0
    host = urlsplit(settings.CUSTOS_FORWARD_URL).hostname or ""
    return Lag(host, max(store.size() - cursor.sent, 0), seconds, cursor.problem)


def forward_when_due() -> None:
    """The worker's sweep: sends until the destination has every record, or fails."""
    if not settings.CUSTOS_FORWARD_URL or not (cursor := _claim()):
        return
    with httpx.Client(timeout=TIMEOUT_SECONDS, verify=ssl.create_default_context()) as client:
        more = True
        while more:
            sealing.give_way()
            try:
                lines = _next_lines(cursor.sent)
                _send(client, b"".join(lines))
            except CustosError as error:
                _note_failure(cursor, str(error))
                return
            # A crash here leaves the cursor behind, so these records are sent again.
            sent = cursor.sent + len(lines)
            more = store.size() - sent >= len(lines) and not jobs.stopping.is_set()
            if not _update(cursor, LEASE if more else timedelta(), sent=sent, failures=0, problem=""):
                return


def _destination() -> str:
    return sha256(settings.CUSTOS_FORWARD_URL.encode())


def _claim() -> ForwardCursor | None:
    """Returns the cursor if there is something to send and no other worker is sending it."""
    if (cursor := ForwardCursor.objects.filter(pk=_destination()).first()) is None:
        with write():
            cursor, _ = ForwardCursor.objects.get_or_create(
                pk=_destination(), defaults={"sent": archives.size(), "due_at": timezone.now()}
            )
    # A time further off than any that is ever set means that the clock was set back.
    waits = timezone.now() < cursor.due_at <= timezone.now() + 2 * LEASE
    return cursor if not waits and cursor.sent < store.size() and _update(cursor, LEASE) else None


def _update(cursor: ForwardCursor, wait: timedelta, **fields: object) -> bool:
    """Saves the fields and keeps other workers off for `wait`, unless one of them has taken the cursor."""
    fields["due_at"] = timezone.now() + wait
    with write():  # The race: two workers read the same cursor. One row count is 1.
        ours = ForwardCursor.objects.filter(pk=cursor.pk, sent=cursor.sent, due_at=cursor.due_at)
        updated = ours.update(**fields)
    for name, value in fields.items():
        setattr(cursor, name, value)
    return bool(updated)


def _note_failure(cursor: ForwardCursor, problem: str) -> None:
    if problem != cursor.problem:
        logger.error("the ledger is not being forwarded: %s", problem)
    pause = timedelta(seconds=min(2 ** min(cursor.failures, 10), LONGEST_PAUSE_SECONDS))
    _update(cursor, pause, failures=cursor.failures + 1, problem=problem)


def _next_lines(start: int) -> list[bytes]:
    """Returns the next request's body, as a line for each record."""
    sealed = b"".join(feed.lines_after(start - 1, limit=MOST_RECORDS, wait=0)).split(b"\n")[:-1]
    if not sealed:
        raise _Undelivered(f"record {start} can't be read")
    lines, size = [], 0
    for seq, line in enumerate(sealed, start):
        lines.append(_as_sent(line, seq))
        if (size := size + len(lines[-1])) > MOST_BYTES:
            return lines[:-1] or lines
    return lines


def _as_sent(line: bytes, seq: int) -> bytes:
    event = ocsf.event(line, seq) if settings.CUSTOS_FORWARD_EVENTS == "ocsf" else None
    body = json.encode(event) if event else line
    if settings.CUSTOS_FORWARD_FORMAT != "splunk":
        return body + b"\n"
    seconds = event["time"] / 1000 if event else as_seconds(*stamps([line], seq))
    kind = b"ocsf" if event else b"ledger"
    return b'{"time":%.3f,"source":"custos","sourcetype":"custos:%b","event":%b}\n' % (seconds, kind, body)


def _send(client: httpx.Client, body: bytes) -> None:
    splunk = settings.CUSTOS_FORWARD_FORMAT == "splunk"
    headers = {"Content-Type": "application/json" if splunk else "application/x-ndjson"}
    if settings.CUSTOS_FORWARD_TOKEN:
        headers["Authorization"] = f"{'Splunk' if splunk else 'Bearer'} {settings.CUSTOS_FORWARD_TOKEN}"
    try:
        with client.stream("POST", settings.CUSTOS_FORWARD_URL, content=body, headers=headers) as answer:
            if not answer.is_success:
                raise _Undelivered(f"it answered HTTP {answer.status_code}")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        cause = "its certificate is not trusted" if untrusted else f"no answer came ({type(error).__name__})"
        raise _Undelivered(cause) from None
