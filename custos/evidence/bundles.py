"""Bundles: an export and a signed manifest in one tar.gz, written and read as a stream."""

import gzip
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from hashlib import sha256 as _sha256
from pathlib import Path
from typing import IO, Any, NamedTuple

from msgspec import convert, json, to_builtins

from custos.errors import InvalidInput, TooLarge
from custos.evidence.exports import MAX_POLICY_BYTES, Export, PolicyFiles, as_chunks, companions, open_export
from custos.evidence.periods import PeriodProof, verify_period
from custos.evidence.report import Problem, Report
from custos.evidence.signing import Signer, fingerprint, is_signed_as_text, unb64
from custos.evidence.verify import verify
from custos.protocol.canonical import sha256, sorted_json

#: Signatures and hashes don't compress, so a real ledger comes nowhere near this.
MAX_EXPANSION = 100
MAX_MEMBERS = 50_000
_ALWAYS_ALLOWED_BYTES = 256 * 2**20
_CHUNK = 2**18
_SMALL_FILES = ("manifest.json", "manifest.sig", "ledger.pub", "ledger.checkpoint", "ledger.archived")


class Manifest(NamedTuple):
    text: bytes
    sig: str


def sign_manifest(
    signer: Signer,
    *,
    records: int,
    policies: Mapping[str, bytes],
    period: PeriodProof | None = None,
) -> Manifest:
    """`signer` holds the key that signed the export's checkpoint."""
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    manifest = {"v": 1, "created": created, "records": records, "pubkey": signer.public_b64}
    if period:
        manifest |= {"v": 2, "period": to_builtins(period)}
    text = sorted_json({**manifest, "policies_hash": policies_hash(policies)})
    return Manifest(text, signer.sign_as_text(_sha256(text).digest()))


def policies_hash(policies: Mapping[str, bytes]) -> str:
    return sha256(
        sorted_json([{"name": n, "sha256": _sha256(policies[n]).hexdigest()} for n in sorted(policies)])
    )


def bundle_chunks(export: Export, manifest: Manifest, level: int = 1) -> Iterator[bytes]:
    """The bytes of the archive. The lines are read twice, as a tar header comes first and holds the size."""
    compressor = zlib.compressobj(level, wbits=31)
    for chunk in _tar(export, manifest):
        if compressed := compressor.compress(chunk):
            yield compressed
    yield compressor.flush()


def _tar(export: Export, manifest: Manifest) -> Iterator[bytes]:
    for files in (
        [("manifest.json", manifest.text), ("manifest.sig", manifest.sig.encode())],
        companions(export),
    ):
        for name, data in files:
            yield from _member(name, len(data), [data])
    size = sum(sum(map(len, lines)) + len(lines) for lines in export.batches())
    yield from _member("ledger.jsonl", size, as_chunks(export))
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    info = tarfile.TarInfo(f"bundle/{name}")
    info.size, info.mtime = size, int(time.time())
    yield info.tobuf(tarfile.PAX_FORMAT)
    for chunk in chunks:
        size -= len(chunk)
        yield chunk
    if size:
        raise RuntimeError("the export changed while it was being bundled")
    yield bytes(-info.size % tarfile.BLOCKSIZE)


def verify_bundle(bundle: Path | str | IO[bytes], **options: Any) -> Report:
    """Check a bundle, given as a path or a seekable file. `options` are those of `verify`."""
    with ExitStack() as stack:
        file = stack.enter_context(open(bundle, "rb")) if isinstance(bundle, (str, Path)) else bundle
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="custos-bundle-")))
        try:
            policies = _unpack(file, scratch)
        except _Damaged as error:
            return Report(problem=Problem("bad_bundle", str(error)))
        export = replace(open_export(scratch), policies=policies, name="the bundle")
        period = _stated_period(scratch)
        report = _verify_part(export, period, **options) if period else verify(export, **options)
        if report.ok and (fault := _manifest_fault(scratch, export, report)):
            report.ok, report.problem = False, Problem("bad_manifest", fault)
        return report


def _stated_period(scratch: Path) -> PeriodProof | None:
    """Returns the manifest's period, if it has one that can be read. Its signature is checked later."""
    try:
        return convert(json.decode((scratch / "manifest.json").read_bytes())["period"], PeriodProof)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _verify_part(
    export: Export,
    period: PeriodProof,
    *,
    since: Any = None,
    replay: Any = None,
    threads: int = 1,
    **options: Any,
) -> Report:
    if since or replay:
        raise InvalidInput("this bundle holds one period, and --since and --replay need the whole ledger")
    return verify_period(export, period, **options)


def _manifest_fault(scratch: Path, export: Export, report: Report) -> str | None:
    text, sig = (scratch / "manifest.json").read_bytes(), (scratch / "manifest.sig").read_bytes()
    try:
        manifest = json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return "the manifest is not a JSON object"
    signer = unb64(manifest.get("pubkey"))
    if fingerprint(signer) != (report.rotations[-1].key if report.rotations else report.first_key):
        return "the manifest names a key that is not the ledger's"
    if not is_signed_as_text(signer, sig.decode(errors="replace"), _sha256(text).digest()):
        return "the manifest was changed: its signature does not match"
    if ("period" in manifest) != (report.period is not None):
        return "the manifest's period can't be read"
    if manifest.get("records") != report.records:
        return f"the manifest counts {manifest.get('records')} records, and the ledger has {report.records}"
    # custos-mcp leaves the hash out when there are no policies.
    if manifest.get("policies_hash", policies_hash({})) != policies_hash(export.policies):
        return "the policies are not the ones that the manifest names"
    return None


class _Damaged(Exception):
    """A gzip file that is not a sound bundle."""


class _Bounded(gzip.GzipFile):
    """tarfile reads a header whole, whatever size it claims, and skips what it is not asked for."""

    limit = 0

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _CHUNK or self.tell() + size > self.limit:
            raise TooLarge("the archive unpacks to far more than a bundle of its size can")
        return super().read(size)


def _unpack(file: IO[bytes], scratch: Path) -> PolicyFiles:
    """No name from the archive is used as a path unless it is one of our own six."""
    packed = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(2) != b"\x1f\x8b":
        raise InvalidInput("this is not a bundle: expected a tar.gz, as `custos bundle` writes")
    file.seek(0)
    found: dict[str, Path] = {}
    try:
        with _Bounded(fileobj=file) as stream:
            stream.limit = _ALWAYS_ALLOWED_BYTES + MAX_EXPANSION * packed
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                for number, member in enumerate(archive):
                    if number >= MAX_MEMBERS:
                        raise TooLarge(f"a bundle holds at most {MAX_MEMBERS:,} files")
                    if not member.isdir():
                        name = _accepted_name(member, found, stream.limit)
                        found[name] = scratch / (f"policy-{number}" if "/" in name else name)
                        with archive.extractfile(member) as source, open(found[name], "wb") as target:  # type: ignore[union-attr]
                            shutil.copyfileobj(source, target, _CHUNK)
            while rest := stream.read(_CHUNK):
                if rest.strip(b"\0"):
                    raise _Damaged("the archive holds data after its end")
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, RecursionError) as error:
        raise _Damaged(f"the archive is damaged or cut off: {error}") from None
    for name in "manifest.json", "manifest.sig", "ledger.pub", "ledger.jsonl":
        if name not in found:
            raise _Damaged(f"the archive has no bundle/{name}")
    return PolicyFiles({name.removeprefix("policies/"): path for name, path in found.items() if "/" in name})


def _accepted_name(member: tarfile.TarInfo, found: Mapping[str, Path], limit: int) -> str:
    folder, _, name = member.name.removeprefix("./").partition("/")
    is_policy = name.startswith("policies/") and ".." not in name.split("/") and name.isprintable()
    if folder != "bundle" or not (is_policy or name in (*_SMALL_FILES, "ledger.jsonl")):
        raise _Damaged(f"the archive holds {member.name[:200]!r}, which is no part of a bundle")
    if not member.isfile() or member.issparse() or name in found:
        raise _Damaged(f"{member.name[:200]!r} is repeated, or is not a plain file")
    if member.size > (limit if name == "ledger.jsonl" else MAX_POLICY_BYTES):
        raise TooLarge(f"{member.name[:200]!r} unpacks to far more than it can in a bundle")
    return name
