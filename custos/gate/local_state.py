"""The lifecycle's state in a file beside a local gate's ledger, which all of that gate's processes share.

A call that is allowed or denied at once, and changes no session and no counter, never touches the file.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import msgspec

from custos.call import Actor, Call
from custos.errors import RequestFailed, Unavailable
from custos.evidence.local_ledger import FileLedger
from custos.evidence.records import admin_event
from custos.evidence.signing import Signer
from custos.lifecycle import holds
from custos.lifecycle.counters import Counters, CounterTables
from custos.lifecycle.state import (
    CLEAN,
    OPEN,
    FirstAnswer,
    Hold,
    KeptCall,
    Session,
    Share,
    State,
    Step,
)
from custos.policy import ApprovalTerms, Policy, Verdict
from custos.policy.model import Amount
from custos.protocol.answers import Checked
from custos.protocol.canonical import derive_salt
from custos.shared_db import SharedDb

SCHEMA = """
CREATE TABLE IF NOT EXISTS sessions (
    actor TEXT, session TEXT, level TEXT, suspicious INTEGER, PRIMARY KEY (actor, session)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS session_details (
    actor TEXT, session TEXT, details BLOB, PRIMARY KEY (actor, session)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS calls (
    actor TEXT, id TEXT, session TEXT, status TEXT, expires_at REAL, size INTEGER, fingerprint TEXT,
    kept BLOB, hold BLOB, arguments BLOB, verdict BLOB, shared INTEGER, PRIMARY KEY (actor, id));
CREATE INDEX IF NOT EXISTS deadlines ON calls (actor, status, expires_at);
CREATE INDEX IF NOT EXISTS rejections ON calls (fingerprint) WHERE status = 'rejected';
CREATE INDEX IF NOT EXISTS to_erase ON calls (expires_at) WHERE arguments IS NOT NULL;
CREATE TABLE IF NOT EXISTS counts (id INTEGER PRIMARY KEY, key TEXT, at REAL, expires_at REAL, totals BLOB);
CREATE INDEX IF NOT EXISTS counts_by_key ON counts (key, at);
CREATE INDEX IF NOT EXISTS counts_by_expiry ON counts (expires_at);
CREATE TABLE IF NOT EXISTS held (key TEXT, hold TEXT, amount BLOB, seconds REAL, PRIMARY KEY (key, hold));
CREATE INDEX IF NOT EXISTS held_by_hold ON held (hold);
"""
#: Agents may share a limit, and one that is never used again would keep its held calls' shares for good.
_GIVE_BACK_OVERDUE = """DELETE FROM held WHERE ? >= (SELECT expires_at FROM calls
    WHERE actor = json_extract(held.hold, '$[0]') AND id = json_extract(held.hold, '$[1]'))"""
#: At least this many calls stay in memory. Older ones are looked up in the ledger, like another process's.
RECENT_KEPT = 2048
#: How often a gate that is in use expires the holds of others, and deletes what is no longer needed.
TIDY_SECONDS = 1
#: A settled hold is kept this long, for a late answer or outcome. An id that several share is never dropped.
SETTLED_KEPT_SECONDS = 30 * 86400

_pack, _unpack = msgspec.json.Encoder().encode, msgspec.json.decode


def _pack_verdict(verdict: Verdict) -> bytes:
    return _pack(msgspec.structs.replace(verdict, args={}))


class FileState(State):
    """Threads may share it: whatever reads holds or counters runs with the file locked."""

    signs_while_recording = True

    def __init__(self, ledger: FileLedger, actor: Actor, policy: Policy | None) -> None:
        self.actor, self.policy, self.ledger = actor, policy, ledger
        self._db = SharedDb(ledger.path.with_suffix(".state"), SCHEMA)
        self._blinding_key = hashlib.blake2b(b"look-ups", key=ledger.secret, digest_size=32).digest()
        self._tables = CounterTables(self._query, self.encrypt, self.decrypt, "counts", "held")
        self._counters = Counters(self._tables, 0)
        self._recent: dict[str, KeptCall] = {}
        self._older: dict[str, KeptCall] = {}
        self._tidy_at = 0.0

    def run(self, step_at: Callable[[float], Step], *, lock: bool) -> Any:
        """Take a step, put it on disk, and return its answer, or raise that if it is a refusal."""
        now = time.time()
        if not self._tidy_at - TIDY_SECONDS <= now < self._tidy_at:
            self._tidy(now)
        step = None if lock or (self.policy and self.policy.has_counters) else step_at(now)
        if step is None or step.session or step.shares or step.new_hold or step.hold or self._is_stored(step):
            with self._db.alone():
                now = time.time()
                self._counters = Counters(self._tables, now)
                self._store(step := step_at(now))
                # No other process may take the next step before this one is written.
                if step.hold or self._is_stored(step):
                    self._record(step)
        self._record(step)
        if isinstance(step.answer, RequestFailed):
            raise step.answer
        return step.answer

    def _is_stored(self, step: Step) -> bool:
        """Whether the step's call is kept in the file, where another process will look for it."""
        call = step.call
        return call is not None and (call.row is not None or bool(call.first.claimant or call.first.if_ok))

    def _record(self, step: Step) -> None:
        if not (records := step.records):
            return
        call, step.records = step.call, ()
        if step.sign_token:
            step.answer.token = self.ledger.append_while(msgspec.to_builtins(records), step.sign_token)
        else:
            # The tool has run, so nothing waits for an outcome's flush. The next decision's takes it along.
            self.ledger.append(msgspec.to_builtins(records), flush=not (call and call.outcome))
        if call and call.row is None:
            if len(self._recent) >= RECENT_KEPT:
                self._older, self._recent = self._recent, {}
            self._recent[call.id] = call

    def _store(self, step: Step) -> None:
        db, actor = self._db, self.actor.id
        if step.session:
            key, after = step.session.key, step.session.after
            db.all("REPLACE INTO sessions VALUES (?, ?, ?, ?)", actor, key, after.level, after.suspicious)
            db.all("REPLACE INTO session_details VALUES (?, ?, ?)", actor, key, _pack(after))
        shared = bool(step.call and step.call.first.claimant)
        if (new := step.new_hold) and step.call:
            hold, step.call.row, step.call.hold_row = new.hold, 1, 1
            held = _pack((new.call, new.verdict.args))
            arguments = None if hold.by == "client" else self.encrypt(held, hold.call_id)
            about = (
                actor,
                hold.call_id,
                hold.session,
                hold.status,
                hold.expires_at,
                new.size,
                new.fingerprint,
            )
            stored = (_pack(step.call), _pack(hold), arguments, _pack_verdict(new.verdict))
            db.all("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *about, *stored, shared)
            self._counters.hold(self._name_of(hold), new.shares)
        elif step.call and step.call.row is None and self._is_stored(step):
            step.call.row = 1
            sql = "INSERT INTO calls (actor, id, status, expires_at, kept, shared) VALUES (?, ?, ?, ?, ?, ?)"
            db.all(sql, actor, step.call.id, "decided", step.call.first.at, _pack(step.call), shared)
        elif step.call and self._is_stored(step):
            self._set(step.call.id, kept=_pack(step.call))
        if hold := step.hold:  # type: ignore[assignment]
            self._set(hold.call_id, status=hold.status, expires_at=hold.expires_at, hold=_pack(hold))
            if hold.status in holds.ENDED:
                self._set(hold.call_id, arguments=None)
            if hold.status not in OPEN:
                self._counters.give_back(self._name_of(hold))
            if step.claimed:
                self._set(hold.call_id, verdict=_pack_verdict(step.claimed))
        self._counters.add(step.shares)
        self._counters.save()

    def _tidy(self, now: float) -> None:
        """Do what a server's worker does: expire holds whose process has gone, and delete what is old."""
        self._tidy_at, db, actor = now + TIDY_SECONDS, self._db, self.actor.id
        if not db.exists():
            return
        due = "FROM calls WHERE actor = ? AND status IN ('pending', 'approved') AND expires_at <= ?"
        for (call_id,) in db.all(f"SELECT id {due}", actor, now):
            self.run(lambda now, id=call_id: holds.status(self, id, now), lock=True)  # type: ignore[misc]
        db.all("UPDATE calls SET arguments = NULL WHERE arguments IS NOT NULL AND expires_at < ? - 1", now)
        settled = "'decided', 'claimed', 'denied', 'expired', 'cancelled'"
        old = f"actor = ? AND status IN ({settled}) AND expires_at < ?"
        db.all(f"DELETE FROM calls WHERE {old} AND NOT shared", actor, now - SETTLED_KEPT_SECONDS)
        db.all(_GIVE_BACK_OVERDUE, now)
        Counters(self._tables, now).remove_expired(10_000)

    def clear_session(self, key: str, *, by: str) -> Session:
        """Make a session clean, forget its rejections, and record that. Returns it as it was."""
        with self._db.alone():
            before = self.session(key)
            for table in ("sessions", "session_details"):
                self._db.all(f"DELETE FROM {table} WHERE actor = ? AND session = ?", self.actor.id, key)
            self._db.all(
                "UPDATE calls SET fingerprint = '' WHERE actor = ? AND session = ?", self.actor.id, key
            )
            event = msgspec.to_builtins(
                admin_event("session.reset", by=by, subject=self.actor.id, before=before.level)
            )
            self.ledger.append([{**event, "actor": {"id": self.actor.id}, "session": key}])
        return before

    def under_review(self, call_id: str) -> Verdict | None:
        """Return the verdict that holds a call, with a copy of the arguments that would run."""
        hold = _unpack(self._get(call_id, "hold"), type=Hold)
        held = self.held_call(hold)
        return held and msgspec.structs.replace(self.claimed_verdict(hold), args=held[1])

    def close(self) -> None:
        self._db.close()

    def _name_of(self, hold: Hold) -> str:
        return _pack((self.actor.id, hold.call_id)).decode()

    def _query(self, sql: str, params: Sequence[Any]) -> list[Any]:
        return self._db.all(sql.replace("%s", "?"), *params)

    def _get(self, call_id: str, column: str) -> Any:
        row = self._db.one(f"SELECT {column} FROM calls WHERE actor = ? AND id = ?", self.actor.id, call_id)
        return row and row[0]

    def _set(self, call_id: str, **values: Any) -> None:
        columns = ", ".join(f"{name} = ?" for name in values)
        self._db.all(
            f"UPDATE calls SET {columns} WHERE actor = ? AND id = ?", *values.values(), self.actor.id, call_id
        )

    # What the lifecycle reads.

    @property
    def token_signer(self) -> Signer:
        return self.ledger.token_signer

    def salt(self, subject: str) -> bytes:
        return derive_salt(self.ledger.secret, self.actor.id, subject)

    def blind(self, data: bytes) -> str:
        return hashlib.blake2b(data, key=self._blinding_key, digest_size=16).hexdigest()

    @cached_property
    def _cipher(self) -> Any:
        from nacl.secret import Aead

        return Aead(hashlib.blake2b(b"encryption", key=self.ledger.secret, digest_size=32).digest())

    def encrypt(self, data: bytes, context: str) -> bytes:
        return bytes(self._cipher.encrypt(data, context.encode(), os.urandom(24)))

    def decrypt(self, data: bytes, context: str) -> bytes:
        from nacl.exceptions import CryptoError

        try:
            return self._cipher.decrypt(data, context.encode())
        except CryptoError:
            raise Unavailable(
                f"the state beside {self.ledger.path} is damaged, or is another ledger's"
            ) from None

    def earlier(self, call: Call) -> KeptCall | None:
        if call.claimant or self._db.used:  # Any other id was drawn by this process.
            return self.kept(call.id or "")
        return self._recent.get(call.id or "") or self._older.get(call.id or "")

    def call(self, call_id: str) -> KeptCall | None:
        return self.kept(call_id) or self._recorded(call_id)

    def kept(self, call_id: str) -> KeptCall | None:
        """Return a call that is in memory or in the state file."""
        if recent := self._recent.get(call_id) or self._older.get(call_id):
            return recent
        kept = self._get(call_id, "kept") if self._db.exists() else None
        return _unpack(kept, type=KeptCall) if kept else None

    def _recorded(self, call_id: str) -> KeptCall | None:
        """Return what the ledger's last record of a call says of it: enough to judge an outcome."""
        if not (last := self.ledger.last_step(call_id)):
            return None
        outcome = f"{last.get('leg', 0)} {last['status']}" if last.get("type") == "outcome" else ""
        advisory = last.get("enforcement", {}).get("effect") == "advisory"
        released = outcome or advisory or last.get("decision") == "allow" or last.get("status") == "claimed"
        answer = Checked("allow" if released else "deny", "", "", "")
        return KeptCall(call_id, "", FirstAnswer(answer, last["trace_id"], "", 0, "clean", False), outcome)

    def session(self, key: str) -> Session:
        if not self._db.exists():
            return CLEAN
        sql = (
            "SELECT level, suspicious, details FROM sessions LEFT JOIN session_details USING (actor, session)"
        )
        if (row := self._db.one(f"{sql} WHERE actor = ? AND session = ?", self.actor.id, key)) is None:
            return CLEAN
        return _unpack(row[2], type=Session) if row[2] else Session(row[0], row[1])

    def counted(self, key: str, since: float, now: float) -> Amount:
        return self._counters.total(key, since)

    def hold(self, call: KeptCall) -> Hold | None:
        return _unpack(self._get(call.id, "hold"), type=Hold) if call.hold_row else None

    def held_call(self, hold: Hold) -> tuple[Call, dict[str, Any]] | None:
        if (arguments := self._get(hold.call_id, "arguments")) is None:
            return None
        return _unpack(self.decrypt(arguments, hold.call_id), type=tuple[Call, dict[str, Any]])

    def held_shares(self, hold: Hold) -> tuple[Share, ...]:
        return self._counters.held_by(self._name_of(hold))

    def claimed_verdict(self, hold: Hold) -> Verdict:
        return _unpack(self._get(hold.call_id, "verdict"), type=Verdict)

    def pending(self, now: float) -> tuple[int, int]:
        sql = "SELECT count(*), total(size) FROM calls WHERE actor = ? AND status = 'pending'"
        return self._db.one(f"{sql} AND expires_at > ?", self.actor.id, now)

    def rejection(self, fingerprint: str) -> str | None:
        sql = "SELECT 1 FROM calls WHERE status = 'rejected' AND fingerprint = ?"
        return "" if self._db.one(sql, fingerprint) else None

    def approvals(self, hold: Hold, terms: ApprovalTerms) -> int:
        """The callback is one reviewer, and belongs to no group."""
        return 0 if terms.group else 1
