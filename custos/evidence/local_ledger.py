"""The local gate's ledger. Threads that append together share one write and one flush."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from custos.errors import InvalidInput, Unavailable
from custos.evidence import write_ahead
from custos.evidence.heartbeat import Heartbeats
from custos.evidence.lines import parse
from custos.evidence.local_files import LedgerFile, Meanwhile, refuse_unsealable
from custos.evidence.records import Event
from custos.evidence.rolled_files import last_occurrence
from custos.evidence.signing import Signer
from custos.home import ensure_home, home_path, write_durably
from custos.protocol.canonical import sorted_json
from custos.soon import Soon

T = TypeVar("T")

_MAX_WAITING = 1000
#: In case the thread that should wake the next is interrupted first.
_LOOK_AGAIN_SECONDS = 1
_OTHER_FILES = (".key", ".pub", ".checkpoint", ".head", ".state", write_ahead.SUFFIX)

_ledgers: "weakref.WeakSet[FileLedger]" = weakref.WeakSet()


class _Batch(Struct):
    """Events that will be committed together."""

    events: list[Event] = []
    unflushed: list[Event] = []
    flush: bool = False
    settle: bool = False
    done: bool = False
    error: Unavailable | None = None
    #: Made by the first thread that waits for this batch, so that a commit wakes only its own.
    turn: threading.Condition | None = None

    def wake(self) -> None:
        """One thread, which wakes the next. All at once, they would only fight over the interpreter."""
        if self.turn:
            self.turn.notify()


class FileLedger:
    """A ledger at `path`, by default in CUSTOS_HOME. Its key and checkpoint are made beside it."""

    def __init__(self, path: Path | str | None = None) -> None:
        self.path = ledger_path(path)
        if self.path.is_dir() or self.path.suffix in _OTHER_FILES:
            raise InvalidInput(f"{self.path} can't be a ledger: name a file such as ledger.jsonl")
        try:
            _make_folder(self.path.parent)
            self._file = LedgerFile(self.path)
            self._file.commit([], flush=False)
            self.secret = self._file.derive("salts")
            self.token_signer = Signer(self._file.derive("tokens"))
            _keep(self.path.with_suffix(".token.pub"), self.token_signer.public_b64.encode())
        except OSError as error:
            raise Unavailable(f"{self.path} can't be opened: {error}") from error
        self._closed = False
        self._start_in_this_process()
        _ledgers.add(self)

    def _start_in_this_process(self) -> None:
        self._mutex = threading.RLock()
        self._current, self._next = _Batch(), _Batch()
        self._committer: int | None = None
        self._soon = Soon()
        self._watch: Heartbeats | None = None

    def append(self, events: Iterable[Event], *, flush: bool = True) -> None:
        """Seal and write `events`. With `flush` they are on disk on return, or `Unavailable` is raised.

        Without, they are written now or right after the commit under way, and flushed a moment later.
        """
        self._submit(list(events), flush, settle=False)

    def append_while(self, events: Iterable[Event], work: Callable[[], T]) -> T:
        """Append with a flush, and return what `work` gives.

        That runs while the disk is busy if it can, so it must be short and release nothing by itself.
        """
        done: list[T] = []

        def meanwhile() -> None:
            with suppress(Exception):  # It must not fail the others in its batch. It is tried again below.
                done.append(work())

        self._submit(list(events), True, False, meanwhile)
        return done[0] if done else work()

    def _submit(self, events: list[Event], flush: bool, settle: bool, meanwhile: Meanwhile = None) -> None:
        if self._committer == threading.get_ident():
            # A signal handler, run in the middle of this thread's commit: to wait for that would be for ever.
            if flush:
                raise Unavailable("the ledger can't be flushed from inside one of its own commits")
            refuse_unsealable(events)
            self._next.events += events
            self._next.unflushed += events
            return
        try:
            batch, leading = self._join(events, flush, settle)
            if leading:
                self._lead(batch, meanwhile)
        finally:
            if self._committer == threading.get_ident():
                self._step_down()
        if batch.error is not None:
            raise Unavailable(str(batch.error)) from batch.error

    def _join(self, events: list[Event], flush: bool, settle: bool) -> tuple[_Batch, bool]:
        """Add to the next batch. Gives that batch, and whether it falls to this thread to commit it."""
        with self._mutex:
            if self._closed:
                raise Unavailable(f"{self.path} is closed")
            batch = self._next
            if self._committer is not None or batch.events or batch.flush:
                refuse_unsealable(events)  # One caller's bad event must not fail the others in its batch.
            batch.events += events
            batch.settle |= settle
            if flush or len(batch.events) > _MAX_WAITING:
                batch.flush = True
                while self._committer is not None and not batch.done:
                    batch.turn = batch.turn or threading.Condition(self._mutex)
                    batch.turn.wait(_LOOK_AGAIN_SECONDS)
                if batch.done:
                    batch.wake()
            else:
                batch.unflushed += events
            leading = self._committer is None and not batch.done
            if leading:
                self._take_next()
            return batch, leading

    def _take_next(self) -> _Batch:
        self._current, self._next, self._committer = self._next, _Batch(), threading.get_ident()
        return self._current

    def _lead(self, batch: _Batch, meanwhile: Meanwhile) -> None:
        """Commit `batch`, and then whatever arrived meanwhile with no thread waiting to commit it."""
        while True:
            try:
                self._file.commit(batch.events, flush=batch.flush, settle=batch.settle, meanwhile=meanwhile)
            except Unavailable as error:
                batch.error = error
            with self._mutex:
                batch.done = True
                if batch.error:
                    # Nobody waits to hear that these failed, so they go with the next commit.
                    self._next.events[:0] = self._next.unflushed[:0] = batch.unflushed
                if batch.error or self._next.flush or not self._next.events:
                    return self._step_down()
                batch.wake()
                batch, meanwhile = self._take_next(), None

    def _step_down(self) -> None:
        with self._mutex:
            if not self._current.done:
                self._current.error, self._current.done = Unavailable("recording was interrupted"), True
            self._committer = None
            self._current.wake()
            self._next.wake()
            unsettled = not self._soon.is_due and (self._next.events or not self._file.settled)
            if unsettled and not (self._current.settle and self._current.error):
                self._soon.do(self._settle)

    def _settle(self) -> None:
        """Flush the ledger itself, and cover all its records with a checkpoint."""
        with suppress(Unavailable):
            self._submit([], flush=True, settle=True)

    def last_step(self, call_id: str) -> Event:
        """A call's newest record, from `call_id` on in key order. Empty if it has none."""
        self._submit([], flush=True, settle=False)  # What this process has queued is written first.
        rest = last_occurrence(self.path, b'"call_id":' + sorted_json(call_id))
        return parse(b"{" + rest) if rest else {}

    def keep_policy(self, snapshot: Mapping[str, bytes]) -> None:
        """Store a policy's files for verifiers. Call it before recording a decision that names the policy."""
        folder = self.path.parent / "policies"
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            for name, data in snapshot.items():
                _keep(folder / name, data)
        except OSError as error:
            raise Unavailable(f"the policy can't be stored in {folder}: {error}") from error

    def watch(self) -> None:
        """Record a start now, a heartbeat every minute, and a stop on closing: what `coverage` reads."""
        with self._mutex:
            if self._watch is not None:
                return
            self._watch = watch = Heartbeats(self.path, self.append)
        watch.start()

    def close(self) -> None:
        """Flush what is left. Runs by itself when the interpreter exits."""
        with self._mutex:
            if self._closed or self._committer == threading.get_ident():
                return  # from a signal handler in a commit, closing is left to the interpreter's exit
            watch, self._watch = self._watch, None
        try:
            self._submit(watch.stop() if watch else [], flush=True, settle=True)
        finally:
            with self._mutex:
                self._closed = True
                self._soon.stop()
                while self._committer is not None or self._next.flush:
                    threading.Condition(self._mutex).wait(0.01)
                self._file.close()

    def __enter__(self) -> "FileLedger":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _make_folder(folder: Path) -> None:
    """A folder that we make will hold a private key, so it is private and git ignores it."""
    if folder == home_path().resolve():
        ensure_home()
    elif not folder.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")


def ledger_path(path: str | os.PathLike[str] | None = None) -> Path:
    """Return the file of a local ledger: the one that is named, or else the default in CUSTOS_HOME."""
    return Path(path).expanduser().resolve() if path else home_path() / "ledger.jsonl"


def _keep(path: Path, data: bytes) -> None:
    if not path.exists() or path.read_bytes() != data:
        write_durably(path, data)


@atexit.register
def _close_all() -> None:
    for ledger in list(_ledgers):
        with suppress(Unavailable):
            ledger.close()


def _after_fork() -> None:
    """A child shares its parent's file lock, and has none of its threads: it starts afresh."""
    for ledger in _ledgers:
        ledger._file.close()
        if ledger._watch:
            ledger._watch.leave_to_parent()
        ledger._start_in_this_process()


os.register_at_fork(after_in_child=_after_fork)
