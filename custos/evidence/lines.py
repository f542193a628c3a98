"""A ledger's lines: reading them in batches, and checking one by itself."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import IO, Any

import msgspec

from custos.evidence.report import Problem
from custos.evidence.signing import BadEvidence, fingerprint, is_signed_as_text
from custos.protocol.canonical import sorted_json

MAX_LINE_BYTES = 4 * 2**20
_READ_BYTES = 2**19
_SIGNATURES_PER_THREAD = 64


class _Link(msgspec.Struct, gc=False):
    """The fields that sealing adds to a record."""

    seq: int
    prev_hash: str
    record_hash: str
    sig: str


_decode = msgspec.json.Decoder(dict[str, Any]).decode
_read_link = msgspec.json.Decoder(_Link).decode


class BadRecord(BadEvidence):
    """What is wrong with a ledger. `seq` is the record at fault, where one is."""

    def __init__(self, code: str, fault: str, seq: int | None = None) -> None:
        super().__init__(fault if seq is None else f"record {seq} (line {seq + 1}): {fault}")
        self.code, self.fault, self.seq = code, fault, seq

    @property
    def problem(self) -> Problem:
        return Problem(self.code, str(self), self.seq)

    @property
    def problem_in_a_part(self) -> Problem:
        """The problem in a file that does not begin with record 0, where a line's number would mislead."""
        return Problem(
            self.code, self.fault if self.seq is None else f"record {self.seq}: {self.fault}", self.seq
        )


@contextmanager
def following_the_format(seq: int) -> Iterator[None]:
    """Round the decoding of a record's fields: blames the record for one that is absent or ill-typed."""
    try:
        yield
    except ValueError as error:
        raise BadRecord("malformed", f"it does not follow the format: {error}", seq) from None


class TornLine(Exception):
    """The file ends with `fragment` and no newline."""

    def __init__(self, fragment: bytes) -> None:
        self.fragment = fragment

    @property
    def is_crash_debris(self) -> bool:
        """Whether an interrupted write could leave this: a record's start, then perhaps unwritten blocks."""
        text = self.fragment.rstrip(b"\0")
        if not text:
            return True
        try:
            json.JSONDecoder().raw_decode(text.decode(errors="replace"))
        except (ValueError, RecursionError):
            return text.startswith(b"{")
        return self.fragment.endswith(b"}")


def read_batches(file: IO[bytes]) -> Iterator[list[bytes]]:
    """The lines from the file's position on, less their newlines. A torn last one raises `TornLine`."""
    rest = b""
    while chunk := file.read(_READ_BYTES):
        lines = chunk.split(b"\n")
        lines[0] = rest + lines[0]
        if len(lines[0]) > MAX_LINE_BYTES:
            raise BadRecord("malformed", f"a line is longer than {MAX_LINE_BYTES // 2**20} MiB")
        rest = lines.pop()
        if lines:
            yield lines
    if rest:
        raise TornLine(rest)


def parse(line: bytes, seq: int | None = None) -> dict[str, Any]:
    """The record on a line. Only the canonical spelling passes, so that no two readers can differ on it."""
    try:
        record = _decode(line)
        # custos-mcp may write a float, which it spells as Python does.
        canonical = sorted_json(record) == line or _as_python_writes(record) == line
    except (ValueError, RecursionError):
        raise BadRecord("malformed", _why_unreadable(line, "it is not a JSON object"), seq) from None
    if not canonical:
        raise BadRecord("malformed", _why_unreadable(line, "it is not canonical JSON"), seq)
    if type(record.get("seq")) is not int:
        raise BadRecord("malformed", "it has no sequence number", seq)
    if record.get("v") != 1:
        raise BadRecord("malformed", "it is not in format 1", seq)
    return record


def digest_of(record: dict[str, Any]) -> bytes:
    """The 32 bytes that a record's signature is over, if its `record_hash` agrees."""
    body = record.copy()
    stated, _ = body.pop("record_hash", None), body.pop("sig", None)
    for encode in sorted_json, _as_python_writes:
        digest = sha256(encode(body)).digest()
        if stated == "sha256:" + digest.hex():
            return digest
    raise BadRecord("edited", "it was changed: its content does not match its record_hash", record["seq"])


def check_signature(record: dict[str, Any], digest: bytes, public: bytes) -> None:
    if not is_signed_as_text(public, record.get("sig"), digest):
        fault = f"its signature was not made over it by the key {fingerprint(public)}"
        raise BadRecord("bad_signature", fault, record["seq"])


def count_signed(records: list[tuple[dict[str, Any], bytes]], public: bytes, threads: int) -> int:
    """How many of these records, each with its digest, come before the first that `public` did not sign."""

    def first_unsigned(start: int) -> int:
        places = range(start, len(records), threads)
        bad = (
            at for at in places if not is_signed_as_text(public, records[at][0].get("sig"), records[at][1])
        )
        return next(bad, len(records))

    threads = max(1, min(threads, len(records) // _SIGNATURES_PER_THREAD))
    if threads == 1:
        return first_unsigned(0)
    from concurrent.futures import ThreadPoolExecutor  # Short commands start without it.

    with ThreadPoolExecutor(threads) as pool:  # libsodium runs without the GIL.
        return min(pool.map(first_unsigned, range(threads)))


def follow(line: bytes, seq: int, last_hash: str) -> tuple[dict[str, Any], bytes]:
    """The record that belongs at `seq` after `last_hash`, and its digest. The signature is not checked."""
    record = parse(line, seq)
    try:
        digest = digest_of(record)
    except BadRecord as error:
        raise BadRecord(error.code, error.fault, seq) from None
    if record["seq"] != seq:
        cause = "missing or moved" if record["seq"] > seq else "displaced by a repeated or moved record"
        raise BadRecord("out_of_order", f"it is {cause}: this line holds record {record['seq']}", seq)
    if record.get("prev_hash") != last_hash:
        raise BadRecord("broken_chain", "its prev_hash is not the hash of the record before it", seq)
    return record, digest


def last_linked(lines: list[bytes], seq: int, last_hash: str) -> str | None:
    """Returns the last line's hash if each matches its own and follows the one before, or else None.

    It hashes the lines as they are written, which is several times faster than `follow`, and names no fault.
    """
    try:
        for number, (line, link) in enumerate(zip(lines, map(_read_link, lines), strict=True), seq):
            body = line.replace(b'"record_hash":"%b",' % link.record_hash.encode(), b"", 1)
            body = body.replace(b'"sig":"%b",' % link.sig.encode(), b"", 1)
            if link.seq != number or link.prev_hash != last_hash:
                return None
            if link.record_hash != (last_hash := "sha256:" + sha256(body).hexdigest()):
                return None
    except (ValueError, RecursionError):
        return None
    return last_hash


def _as_python_writes(record: dict[str, Any]) -> bytes:
    return json.dumps(record, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


def _why_unreadable(line: bytes, otherwise: str) -> str:
    if line.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        return "it starts with a byte order mark: an editor saved this file; use an exact copy"
    if line.endswith(b"\r"):
        return "its line end was changed to CRLF, by an editor or a transfer; use an exact copy"
    return otherwise if line.strip() else "the line is blank"
