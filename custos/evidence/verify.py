"""The streaming verifier.

A checkpoint's one signature covers every byte under it, so the first pass only hashes those lines. If
anything is amiss, the second hashes as far as the last `prev_root` that the first found to be right and
signed, and checks each record from there.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct, json

from custos.errors import InvalidInput
from custos.evidence import merkle, rolled_files, write_ahead
from custos.evidence.archive_record import Archived
from custos.evidence.archives import file_hash
from custos.evidence.checkpoints import Checkpoint, origin_of, parse_checkpoint
from custos.evidence.exports import Export
from custos.evidence.keyring import Keyring, detail_of
from custos.evidence.lines import BadRecord, TornLine, check_signature, count_signed, follow, parse
from custos.evidence.report import ArchivedPart, Gap, Problem, Replayed, Report, Rotation, count, describe
from custos.evidence.sealing import ARCHIVE, CREATE, GAP, NO_RECORD, ROTATE
from custos.evidence.signing import BadEvidence, b64, fingerprint, unb64
from custos.evidence.snapshots import check_snapshots
from custos.evidence.stated_roots import split_at_roots, vouches_for_earlier

__all__ = ["Report", "describe", "verify"]

Progress = Callable[[int], None]
_NOTICED = (CREATE, ROTATE, GAP, ARCHIVE)


class Replayer(Protocol):
    def run(self, export: Export, size: int, progress: Progress | None) -> Replayed: ...


class _PolicyHash(Struct, gc=False):
    hash: str = ""


class _Skimmed(Struct, gc=False):
    """The little of a record that the hashing pass reads."""

    action: str = ""
    policy: _PolicyHash | None = None


_skimmed = json.Decoder(_Skimmed).decode


def verify(
    export: Export,
    *,
    trusted_key: bytes | None = None,
    since: Checkpoint | None = None,
    every_signature: bool = False,
    replay: Replayer | None = None,
    progress: Progress | None = None,
    threads: int = 1,
) -> Report:
    """Check a ledger. Bad evidence gives a report with a `problem`, not an exception.

    `trusted_key` is the auditor's copy of any key that the ledger has had. `progress` is told how many
    records a pass has read. `threads` share the checking of signatures.
    """
    key = trusted_key or export.public
    if key is None:
        raise InvalidInput(
            f"{export.name} has no public key: pass --pub. Missing beside it: {export.missing_files()}"
        )

    def read(check_from: int | None) -> _Pass:
        return _Pass(export, key, since, check_from, threads).run(progress)

    done = read(0 if every_signature else None)
    if done.in_doubt:
        # The second pass only looks for the fault. No ledger passes on the word of a `prev_root`.
        intact = done.intact if key in done.keys.keys else 0
        if not (intact and (done := read(intact)).report.problem):
            done = read(0)
    report = done.report
    report.key, report.key_source = fingerprint(key), "auditor" if trusted_key else "export"
    if replay is not None and report.problem is None:
        report.replay = replay.run(export, report.records, progress)
        report.problem = next(iter(report.replay.problems), None)
    if export.file:
        report.notes += write_ahead.crash_notes(export.file)
    report.ok = report.problem is None
    return report


class _Pass:
    """One pass over the lines. Those before `check_from`, or else under the checkpoint, are only hashed."""

    def __init__(
        self, export: Export, key: bytes, since: Checkpoint | None, check_from: int | None, threads: int
    ) -> None:
        self.export, self.key, self.since = export, key, since
        self.check_from, self.threads = check_from, threads
        #: The number of lines that a `prev_root` has vouched for.
        self.intact = 0
        self.report = Report()
        self.keys = Keyring(key)
        self.checkpoint: Checkpoint | None = None
        self.created: dict[str, Any] | None = None
        self.created_at = 0
        self.size, self.frontier, self.last_hash = 0, b"", NO_RECORD
        self.roots = {0: merkle.EMPTY_ROOT}
        self.policies: dict[str, int] = {}
        self.hashed_only = False
        self.start, self.archiving_recorded = 0, export.archived is None
        self.changed_archive: Path | None = None

    @property
    def in_doubt(self) -> bool:
        """Whether lines that were only hashed have turned out to lack a checkpoint to vouch for them."""
        covered = self.report.checkpoint_size
        if not self.hashed_only or covered is None:
            return self.hashed_only
        return self.key in self.keys.keys and not self.keys.vouches(self.key, covered)

    def run(self, progress: Progress | None) -> "_Pass":
        try:
            if self.export.checkpoint is not None:
                self.checkpoint = parse_checkpoint(self.export.checkpoint)
            if self.export.archived is not None:
                self._start_after(Archived.read(self.export.archived))
            torn = self._read(progress)
            self._conclude(torn)
        except BadRecord as error:
            in_parts = self.start or (self.export.file and rolled_files.has_rolled(self.export.file))
            self.report.problem = error.problem_in_a_part if in_parts else error.problem
        except BadEvidence as error:
            self.report.problem = Problem("bad_checkpoint", str(error))
        self.report.records = max(self.size - self.start, 0)
        return self

    def _start_after(self, part: Archived) -> None:
        """Takes up the state that the archived part ends in. Its record must turn up under the checkpoint."""
        if self.since and self.since.size < part.stop:
            raise InvalidInput("the checkpoint that you kept ends in the archived part: pass --archive DIR")
        self.start = self.size = part.stop
        self.frontier, self.last_hash = unb64(part.frontier), part.last_hash
        self.roots[self.size] = merkle.root_of(self.frontier)
        self.created = {"writer": "file" if part.is_local else "server"}
        self.keys = Keyring(self.export.public or self.key)
        for line in map(str.encode, [*part.rotations, *part.gaps]):
            self._notice(parse(line), line)
        self.report.archived = ArchivedPart(part.stop, part.latest)

    def _read(self, progress: Progress | None) -> TornLine | None:
        covered = self.checkpoint.size if self.checkpoint and self.check_from is None else 0
        stops = {checkpoint.size for checkpoint in (self.checkpoint, self.since) if checkpoint}
        try:
            for lines in self.export.batches():
                if lines and not self.size:
                    self._choose_first_key(lines[0])
                for part in split_at_roots(lines, self.size, stops):
                    start, key = self.size, self.keys.current
                    if start < covered and vouches_for_earlier(part[0], start, self.frontier, key):
                        self.intact = start
                    (self._skim if start < (self.check_from or covered) else self._inspect)(part)
                    self.frontier = merkle.grow(self.frontier, start, merkle.leaf_hashes(part))
                    if self.size in stops:
                        self.roots[self.size] = merkle.root_of(self.frontier)
                        if self.size == covered:
                            self._check_checkpoint()
                if progress:
                    progress(self.size)
        except TornLine as torn:
            return torn
        return None

    def _choose_first_key(self, line: bytes) -> None:
        """Record 0 names the first key. Whether it leads to the key we were given is seen at the end."""
        record, digest = follow(line, 0, NO_RECORD)
        self.keys = Keyring(unb64((detail_of(record, CREATE) or {}).get("pubkey")) or self.key)
        check_signature(record, digest, self.keys.current)

    def _skim(self, lines: list[bytes]) -> None:
        self.hashed_only = True
        policies = self.policies
        try:
            for seq, skimmed in enumerate(map(_skimmed, lines), self.size):
                if skimmed.policy is not None:
                    if skimmed.policy.hash not in policies:
                        policies[skimmed.policy.hash] = seq
                elif skimmed.action and skimmed.action in _NOTICED:
                    self._notice(parse(lines[seq - self.size]), lines[seq - self.size])
        except (ValueError, RecursionError):
            raise BadRecord("malformed", "a record can't be read") from None
        self.size += len(lines)
        self.last_hash = str(parse(lines[-1]).get("record_hash"))

    def _inspect(self, lines: list[bytes]) -> None:
        """Signatures are checked many at a time, but before a later fault counts or a record is believed."""
        linked: list[tuple[dict[str, Any], bytes]] = []
        for seq, line in enumerate(lines, self.size):
            try:
                record, digest = follow(line, seq, self.last_hash)
            except BadRecord:
                self._accept(linked)
                raise
            linked.append((record, digest))
            self.last_hash = record["record_hash"]
            if isinstance(policy := record.get("policy"), dict):
                self.policies.setdefault(str(policy.get("hash", "")), seq)
            elif record.get("action") in _NOTICED:
                self._accept(linked)
                linked, self.size = [], seq
                self._notice(record, line)
                self.size += 1
        self._accept(linked)

    def _accept(self, linked: list[tuple[dict[str, Any], bytes]]) -> None:
        """Count these records, up to the first whose signature fails."""
        signed = count_signed(linked, self.keys.current, self.threads)
        self.size += signed
        self.report.signatures_checked += signed
        if signed < len(linked):
            check_signature(*linked[signed], self.keys.current)

    def _notice(self, record: dict[str, Any], line: bytes) -> None:
        if (created := detail_of(record, CREATE)) is not None:
            if self.created is None:
                self.created, self.created_at = created, record["seq"]
        elif detail_of(record, ROTATE) is not None:
            self.keys.rotate(line)
            self.report.rotations.append(Rotation(record["seq"], fingerprint(self.keys.current)))
        elif detail_of(record, GAP) is not None:
            self.report.gaps.append(Gap.of(record))
        elif detail_of(record, ARCHIVE) is not None:
            self.archiving_recorded |= line == self.export.archived
            said = Archived.read(line)
            path = None if said.is_local else self.export.archive_files.get(said.file)
            if path and file_hash(path) != said.file_hash:
                self.changed_archive = self.changed_archive or path

    def _check_checkpoint(self) -> None:
        checkpoint = self.checkpoint
        assert checkpoint is not None
        if self.size < checkpoint.size:
            fault = f"it is missing: the ledger ends here, but its checkpoint covers {checkpoint.size:,}"
            raise BadRecord("cut_tail", fault, self.size)
        self.keys.check(checkpoint)
        if (
            checkpoint.origin != origin_of(self.keys.keys[0])
            or self.roots.get(checkpoint.size) != checkpoint.root
        ):
            fault = (
                "each record is signed, but the checkpoint covers other records: the ledger has been forked"
            )
            raise BadRecord("fork", fault)
        self.report.origin, self.report.root = checkpoint.origin, b64(checkpoint.root)
        self.report.checkpoint_size = checkpoint.size

    def _conclude(self, torn: TornLine | None) -> None:
        notes = self.report.notes
        if torn:
            self._judge_torn_line(torn)
        if not self.size:
            raise BadRecord("empty", "the ledger is empty, and a ledger never is: its records are gone")
        first = self.report.first_key = fingerprint(self.keys.keys[0])
        if self.key not in self.keys.keys:
            self.size = 0
            raise BadRecord("wrong_key", f"the ledger is signed by another key, {first}", 0)
        if self.export.public not in (None, *self.keys.keys):
            raise BadRecord(
                "wrong_key", f"the public key beside the ledger is not the one that signed it, {first}"
            )
        if self.checkpoint:
            self._check_whole_checkpoint(self.checkpoint)
        elif self.created is not None:
            fault = "the checkpoint is missing, so the ledger's tail may be too"
            raise BadRecord(
                "missing_checkpoint", f"{fault}. Missing beside it: {self.export.missing_files()}"
            )
        else:
            notes.append(
                "This ledger has no checkpoints (custos-mcp writes none), so a cut tail would not show."
            )
        if not self.archiving_recorded:
            raise BadRecord(
                "bad_archive",
                f"records 0 to {self.start - 1} are missing, and no record says that they were archived",
            )
        if self.changed_archive:
            raise BadRecord(
                "bad_archive", f"{self.changed_archive} was changed: it does not match its recorded hash"
            )
        if self.since:
            self._check_since(self.since)
        self.policies.pop("", None)
        # custos-mcp may be told to keep no snapshots; we always do.
        demanded = {h: seq for h, seq in self.policies.items() if self.created and seq > self.created_at}
        check_snapshots(self.export.policies, demanded)
        self.report.policies = len(demanded)

    def _check_whole_checkpoint(self, checkpoint: Checkpoint) -> None:
        if self.report.checkpoint_size is None:
            self._check_checkpoint()
        if past := self.size - checkpoint.size:
            self.report.notes.append(
                f"{count(past, 'record')} past the checkpoint passed, but cutting those off would not show."
            )

    def _judge_torn_line(self, torn: TornLine) -> None:
        """Only a local gate's own file can have been caught in the middle of a write."""
        live = self.created is not None and self.created.get("writer") == "file"
        if not (live and torn.is_crash_debris and self.checkpoint and self.size >= self.checkpoint.size):
            raise BadRecord(
                "torn", "it is cut off or damaged: the file does not end with a newline", self.size
            )
        self.report.notes.append("An unfinished last line, past the checkpoint, was passed over.")

    def _check_since(self, since: Checkpoint) -> None:
        if not any(since.is_signed_by(key) for key in self.keys.keys):
            raise BadRecord(
                "bad_since", "the checkpoint that you kept is not signed by any key of this ledger"
            )
        kept = f"the checkpoint that you kept covers {count(since.size, 'record')}"
        if since.size > self.size:
            raise BadRecord("rollback", f"the ledger was rolled back: it has {self.size:,}, and {kept}")
        if self.roots[since.size] != since.root:
            raise BadRecord("rollback", f"the ledger was rewritten: {kept}, which are not the ones here")
        self.report.since_size = since.size
