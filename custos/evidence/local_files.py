"""The files of a local gate's ledger, shared by processes. One thread at a time may use a `LedgerFile`.

A commit takes the lock and appends lines. When asked it flushes them: in the write-ahead file if that has
all that the ledger may lack, and else in the ledger. A checkpoint follows only the ledger's own flush, so it
never covers a line that a power cut could take back. The head file is only a shortcut: it is not flushed,
and is believed only if its MAC and the ledger's own bytes agree with it.

A file that has grown large rolls over just after a checkpoint, and each process follows at its next commit.
"""

import fcntl
import hmac
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path

from msgspec import Struct, msgpack

from custos.errors import InvalidInput, TooLarge, Unavailable
from custos.evidence import merkle, rolling, write_ahead
from custos.evidence.checkpoints import Checkpoint, origin_of, parse_checkpoint, read_note
from custos.evidence.keyring import detail_of
from custos.evidence.lines import (
    MAX_LINE_BYTES,
    BadRecord,
    TornLine,
    check_signature,
    follow,
    parse,
    read_batches,
)
from custos.evidence.records import Event
from custos.evidence.rolled_files import first_line, rolled_from
from custos.evidence.sealing import CREATE, Head, chain, genesis, link
from custos.evidence.signing import BadEvidence, Signer, unb64
from custos.home import read_secret, sync, write_durably
from custos.protocol.canonical import sorted_json

#: Flushes that follow a checkpoint this closely leave theirs to a later one: it costs as much as a record.
CHECKPOINT_SPACING_SECONDS = 0.05

#: Work to do while the disk is busy.
Meanwhile = Callable[[], None] | None

_APPENDING = os.O_RDWR | os.O_APPEND
_MAC_BYTES = 16
#: This leaves room for what sealing adds.
_MAX_EVENT_BYTES = MAX_LINE_BYTES - 512


class Position(Struct, frozen=True, array_like=True):
    """A head, the file's length at that head, and how the file ends there."""

    head: Head = Head()
    offset: int = 0
    ending: bytes = b""

    def after(self, head: Head, data: bytes) -> "Position":
        # The last 512 bytes of a line hold its signature or its random ids.
        return Position(head, self.offset + len(data), data[-512:])


_encode_position = msgpack.Encoder().encode


def refuse_unsealable(events: list[Event]) -> None:
    try:
        size = max(map(len, map(sorted_json, events)), default=0)
    except (TypeError, ValueError, RecursionError):
        raise InvalidInput("a record holds something that is not JSON text") from None
    if size > _MAX_EVENT_BYTES:
        raise TooLarge(f"a record is longer than {MAX_LINE_BYTES // 2**20} MiB")


class LedgerFile:
    def __init__(self, path: Path) -> None:
        self.path, self._name = path, str(path)
        self._checkpoint_path = path.with_suffix(".checkpoint")
        self._key_path = path.with_suffix(".key")
        self._fds: list[int] = []
        self._ledger_fd = -1
        self._limit = self._roll_at = rolling.limit_in_bytes()
        used = path.exists() and path.stat().st_size > 0
        if (used or self._checkpoint_path.exists()) and not self._key_path.exists():
            raise Unavailable(f"{path} can't be continued without its key, {self._key_path}")
        self._seed = read_secret(self._key_path, create=True)
        self._signer = Signer(self._seed)
        self._mac_key = self.derive("head")
        self._at = Position()
        self._checkpointed, self._checkpoint_due = 0, 0.0
        self._shared = False

    def derive(self, purpose: str) -> bytes:
        """Another secret from the ledger's key, so that there is one file to back up."""
        return blake2b(purpose.encode(), key=self._seed, digest_size=32, person=b"custos").digest()

    @property
    def settled(self) -> bool:
        """Whether a checkpoint covers every record that this process knows of."""
        return self._at.head.size <= self._checkpointed

    def commit(
        self, events: list[Event], *, flush: bool, settle: bool = False, meanwhile: Meanwhile = None
    ) -> None:
        """Append `events`, all or none. With `settle`, a flush is always followed by a checkpoint."""
        try:
            if not self._fds:
                self._open()
            fcntl.flock(self._lock_fd, fcntl.LOCK_EX)
            try:
                self._follow()
                self._append(events, flush, settle, meanwhile)
            finally:
                fcntl.flock(self._lock_fd, fcntl.LOCK_UN)
        except BaseException as error:
            self.close()
            if isinstance(error, BadEvidence):
                advice = "Restore it, or move it aside with its .checkpoint file to start a new ledger"
                raise Unavailable(f"{self.path} can't be continued: {error}. {advice}") from None
            if isinstance(error, OSError):
                raise Unavailable(f"{self.path} can't be written: {error}") from error
            raise

    def close(self) -> None:
        """Let go of the files. The next commit opens and checks them afresh."""
        while self._fds:
            os.close(self._fds.pop())

    __del__ = close

    def _append(
        self, events: list[Event], flush: bool, settle: bool = False, meanwhile: Meanwhile = None
    ) -> None:
        before = at = self._at
        try:
            lines, last_hash = link(events, before.head, self._signer)
        except Exception:
            refuse_unsealable(events)
            raise
        if len(data := b"\n".join([*lines, b""])) > _MAX_EVENT_BYTES:
            refuse_unsealable(events)
        self._ahead.keep(data)
        flush = flush and before.head.size + len(lines) > self._checkpointed
        try:
            is_ahead = (
                flush and not settle and before.offset + len(data) < self._roll_at and self._ahead.write()
            )
            if lines:
                at = before.after(before.head.after(lines, last_hash, self._signer), data)
            while data:
                data = data[os.write(self._ledger_fd, data) :]
            if is_ahead:
                if meanwhile:
                    meanwhile()
                self._ahead.flush()
            elif flush:
                write_ahead.flush_to_disk(self._ledger_fd)
                self._ahead.restart(write_ahead.Start(at.head.size, at.head.last_hash, at.offset, at.ending))
        except OSError:
            with suppress(OSError):
                self._ahead.take_back()
            with suppress(OSError):
                os.ftruncate(self._ledger_fd, before.offset)
            raise
        self._at = at
        if flush and not is_ahead and (settle or time.monotonic() >= self._checkpoint_due):
            self._checkpoint()
            if at.offset >= self._roll_at:
                self._roll_over()
        elif events and self._shared:
            self._note(at)  # spares the other processes a check of these records' signatures

    def _checkpoint(self) -> None:
        self._note(at := self._at)
        # In place, as a rename costs more than the flush. It is under one sector and never gets shorter.
        os.pwrite(self._checkpoint_fd, at.head.checkpoint(self._signer).encode(), 0)
        self._checkpointed = at.head.size
        self._checkpoint_due = time.monotonic() + CHECKPOINT_SPACING_SECONDS

    def _roll_over(self) -> None:
        try:
            write_ahead.flush_to_disk(self._checkpoint_fd)  # So that it never ends in an earlier file.
            rolling.roll_over(self.path, self._at.head, self._signer)
        except OSError:
            # The commit stands, and the file grows on: the disk is full, or it has no hard links.
            self._roll_at = self._at.offset + self._limit / 16
        else:
            self._follow()
            self._checkpoint()

    def _follow(self) -> None:
        """Open the file that has the ledger's name now, and take in what other processes did to it.

        It avoids `stat`, after which Linux gives the next writes finer times, and a flush must store those.
        """
        earlier, self._ledger_fd = self._ledger_fd, self._open_file(self._name, _APPENDING)
        ending = self._at.ending
        if os.pread(self._ledger_fd, len(ending) + 1, self._at.offset - len(ending)) != ending:
            if os.path.sameopenfile(earlier, self._ledger_fd):
                self._shared = True
                self._catch_up()
            elif self._start().head.size < self._at.head.size:
                raise Unavailable(f"{self.path} was replaced while in use")
            else:  # It has rolled over.
                self._roll_at = self._limit
                self._catch_up(opening=True)
        self._fds.remove(earlier)
        os.close(earlier)

    def _start(self) -> Position:
        """Where this file begins: at record 0, or at what its signed first line says of the earlier ones."""
        with open(self._ledger_fd, "rb", closefd=False) as file:
            line = first_line(file)
        if (said := rolled_from(line)) is None:
            return Position()
        check_signature(*follow(line, said.stop, said.last_hash), self._signer.public)
        sync(self.path.parent)  # Whoever rolled over may have died just before it could.
        return Position(Head(said.stop, said.last_hash, unb64(said.frontier), origin_of(self._signer.public)))

    def _note(self, at: Position) -> None:
        data = _encode_position(at)
        os.pwrite(self._head_fd, len(data).to_bytes(2) + self._mac(data) + data, 0)

    def _noted(self) -> Position:
        """The position in the head file if the ledger bears it out, and otherwise the start."""
        stored = os.pread(self._head_fd, 4096, 0)
        mac, data = stored[2 : 2 + _MAC_BYTES], stored[2 + _MAC_BYTES :][: int.from_bytes(stored[:2])]
        if hmac.compare_digest(mac, self._mac(data)):
            at = msgpack.decode(data, type=Position)
            if os.pread(self._ledger_fd, len(at.ending), at.offset - len(at.ending)) == at.ending:
                return at
        return self._start()

    def _mac(self, data: bytes) -> bytes:
        return blake2b(data, key=self._mac_key, digest_size=_MAC_BYTES).digest()

    def _open_file(self, path: Path | str, flags: int) -> int:
        self._fds.append(os.open(path, flags, 0o600))
        return self._fds[-1]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.flock(self._lock_fd, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._lock_fd, fcntl.LOCK_UN)

    def _open(self) -> None:
        # The key is the one file that is never replaced, so it carries the lock.
        self._lock_fd = self._open_file(self._key_path, os.O_RDONLY)
        with self._locked():
            checkpoint = self._read_checkpoint()
            self._checkpointed = checkpoint.size if checkpoint else 0
            if not self.path.exists() or not self.path.stat().st_size:
                self._create()
            write_ahead.restore(self.path)
            self._ledger_fd = self._open_file(self.path, _APPENDING)
            self._ahead = write_ahead.WriteAhead(self._open_file(write_ahead.created(self.path), os.O_RDWR))
            self._head_fd = self._open_file(self.path.with_suffix(".head"), os.O_RDWR | os.O_CREAT)
            if not self._checkpoint_path.exists():
                self._adopt()
            self._checkpoint_fd = self._open_file(self._checkpoint_path, os.O_RDWR)
            self._catch_up(opening=True)
            if not self.path.with_suffix(".pub").exists():
                write_durably(self.path.with_suffix(".pub"), self._signer.public_b64.encode())
            self._append([], flush=self._checkpointed == 0, settle=True)
            self._checkpoint_due = 0.0

    def _create(self) -> None:
        """The ledger appears last and whole, so a crash leaves none or one that verifies."""
        if self._checkpointed or self._at.head.size:
            raise BadEvidence(
                f"it is gone or empty, but it had {self._checkpointed or self._at.head.size} records"
            )
        write_durably(self.path.with_suffix(".pub"), self._signer.public_b64.encode())
        write_durably(self._checkpoint_path, Head().checkpoint(self._signer).encode())
        write_durably(self.path, chain([self._genesis()], Head(), self._signer).lines[0] + b"\n")

    def _adopt(self) -> None:
        """Carry on a ledger that custos-mcp began, which has no checkpoint, once all of it has verified."""
        with open(self.path, "rb") as file, suppress(TornLine):
            for lines in read_batches(file):
                if any(rolled_from(line) or detail_of(parse(line), CREATE) is not None for line in lines):
                    raise BadEvidence(f"its checkpoint, {self._checkpoint_path.name}, is missing")
        self._at = self._read_on(Position(), None)
        write_ahead.flush_to_disk(self._ledger_fd)
        write_durably(self._checkpoint_path, self._at.head.checkpoint(self._signer).encode())
        self._append([self._genesis()], flush=False)

    def _genesis(self) -> Event:
        return genesis(self._signer, writer="file")

    def _read_checkpoint(self) -> Checkpoint | None:
        note = read_note(self._checkpoint_path)
        checkpoint = None if note is None else parse_checkpoint(note, "its checkpoint")
        if checkpoint and not checkpoint.is_signed_by(self._signer.public):
            raise BadEvidence(f"its checkpoint is not signed by {self._key_path.name}")
        return checkpoint

    def _catch_up(self, *, opening: bool = False) -> None:
        """Take in what other processes appended, or what a crash left."""
        self._ahead.suspend()
        known, at, length = self._at.head.size, self._noted(), os.lseek(self._ledger_fd, 0, os.SEEK_END)
        if opening or at.offset != length or at.head.size < max(known, self._stated_size()):
            checkpoint = self._read_checkpoint()
            if checkpoint is None:
                raise BadEvidence(f"its checkpoint, {self._checkpoint_path.name}, is missing")
            at = self._read_on(at, checkpoint)
            if at.head.size < known:
                raise BadEvidence(f"it has {at.head.size} records, but it had {known}")
            self._note(at)
            self._checkpointed = checkpoint.size
        self._at = at

    def _stated_size(self) -> int:
        return parse_checkpoint(os.pread(self._checkpoint_fd, 4096, 0).decode(errors="replace")).size

    def _read_on(self, at: Position, checkpoint: Checkpoint | None) -> Position:
        """Read to the end, mending a torn last line. No line is taken in unless our key vouches for it."""
        covered = checkpoint.size if checkpoint else 0
        try:
            self._match(at, checkpoint)
            with open(self._ledger_fd, "rb", closefd=False) as file:
                file.seek(at.offset)
                for lines in read_batches(file):
                    split = max(0, covered - at.head.size)
                    if lines[:split]:
                        at = self._match(self._extend(at, lines[:split]), checkpoint)
                    for line in lines[split:]:
                        at = self._take(at, line)
        except TornLine as torn:
            return self._mend(at, torn.fragment, checkpoint)
        if at.head.size < covered:
            raise BadEvidence(f"it has {at.head.size} records, but its checkpoint covers {covered}")
        return at

    def _mend(self, at: Position, fragment: bytes, checkpoint: Checkpoint | None) -> Position:
        whole = fragment.rstrip(b"\0")
        try:
            self._take(at, whole)
        except BadRecord:
            whole = b""
        if checkpoint and at.head.size + bool(whole) < checkpoint.size:
            raise BadEvidence(
                f"it is cut off in record {at.head.size}, but its checkpoint covers {checkpoint.size}"
            )
        os.ftruncate(self._ledger_fd, at.offset + len(whole))
        if whole:
            os.write(self._ledger_fd, b"\n")
        return self._read_on(at, checkpoint)

    def _take(self, at: Position, line: bytes) -> Position:
        check_signature(*follow(line, at.head.size, at.head.last_hash), self._signer.public)
        return self._extend(at, [line])

    def _extend(self, at: Position, lines: list[bytes]) -> Position:
        size = at.head.size + len(lines)
        frontier = merkle.grow(at.head.frontier, at.head.size, merkle.leaf_hashes(lines))
        last_hash = str(parse(lines[-1], size - 1).get("record_hash"))
        return at.after(
            Head(size, last_hash, frontier, origin_of(self._signer.public)), b"\n".join(lines) + b"\n"
        )

    @staticmethod
    def _match(at: Position, checkpoint: Checkpoint | None) -> Position:
        if checkpoint and at.head.size == checkpoint.size and at.head.root != checkpoint.root:
            raise BadEvidence("its records are not the ones that its checkpoint covers (see `custos verify`)")
        return at
