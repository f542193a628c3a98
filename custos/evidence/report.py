"""What a verification found, as data and as text."""

from typing import Any, Literal

from msgspec import Struct

from custos.text import one_line

KeySource = Literal["auditor", "export"]


class Problem(Struct):
    """`seq` is the first bad record, where the fault lies in one."""

    code: str
    message: str
    seq: int | None = None


class Gap(Struct):
    """A `ledger.gap` record: a restore lost the records from `restored_size` up to `lost_size`."""

    seq: int
    ts: str
    by: str
    restored_size: int
    lost_size: int
    checkpoint: str

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Gap":
        detail = found if isinstance(found := record.get("detail"), dict) else {}
        sizes = [
            size if type(size := detail.get(name)) is int else 0 for name in ("restored_size", "lost_size")
        ]
        when, who = str(record.get("ts")), str(record.get("by"))
        return cls(record["seq"], when, who, sizes[0], sizes[1], str(detail.get("checkpoint")))

    def __str__(self) -> str:
        return (
            f"RECORDS WERE LOST. Record {self.seq} ({self.ts}, by {self.by}) admits a restore to "
            f"{self.restored_size:,} records, when {self.lost_size:,} had been sealed."
        )


class Rotation(Struct):
    seq: int
    key: str


class CoveredPeriod(Struct):
    """A bundle holds the records from `start` up to `stop`: among them, all from `since` up to `until`.

    An archive instead holds none that is stamped before `since` or after `until`.
    """

    since: str
    until: str
    start: int
    stop: int
    archive: bool = False

    def __str__(self) -> str:
        if self.archive:
            return (
                f"an archive of records {self.start} to {self.stop - 1}, stamped {self.since} to {self.until}"
            )
        return (
            f"every record from {self.since} up to {self.until}, as records {self.start} to {self.stop - 1}"
        )


class ArchivedPart(Struct):
    """The records below `stop` were left out. None of them is stamped after `latest`."""

    stop: int
    latest: str

    def __str__(self) -> str:
        return (
            f"records 0 to {self.stop - 1}, the last stamped {self.latest}, are archived and were not "
            "checked; to check them too, run custos verify --archive DIR"
        )


class Replayed(Struct):
    """`problems` holds the first few of `problem_count`."""

    decisions: int = 0
    confirmed: int = 0
    exact: int = 0
    unjudged: dict[str, int] = {}
    releases: int = 0
    problem_count: int = 0
    problems: list[Problem] = []


class Report(Struct):
    """`records` counts those that passed. `key` is a fingerprint, and `key_source` says who supplied it."""

    ok: bool = False
    records: int = 0
    problem: Problem | None = None
    key: str = ""
    key_source: KeySource = "export"
    first_key: str = ""
    origin: str | None = None
    checkpoint_size: int | None = None
    root: str | None = None
    signatures_checked: int = 0
    since_size: int | None = None
    policies: int = 0
    rotations: list[Rotation] = []
    gaps: list[Gap] = []
    notes: list[str] = []
    replay: Replayed | None = None
    period: CoveredPeriod | None = None
    archived: ArchivedPart | None = None


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def describe_key(key: str, source: KeySource, holder: str = "ledger") -> str:
    if source == "auditor":
        return f"{key}, supplied by you"
    return f"{key}, from the {holder} itself: compare it with your own copy, or pass --pub"


def rows(headline: str, labelled: list[tuple[str, object]]) -> list[str]:
    """Lines for a terminal. Text from a ledger can't move the cursor or forge a line."""
    return [one_line(headline), *(f"  {label:<11} {one_line(text)}" for label, text in labelled)]


def describe(report: Report) -> list[str]:
    if report.problem:
        headline = f"FAILED  {report.problem.message}"
    else:
        headline = (
            f"OK{', BUT WITH A GAP' if report.gaps else ''}  {count(report.records, 'record')} verified"
        )
    labelled: list[tuple[str, object]] = [("GAP", gap) for gap in report.gaps]
    if report.archived:
        labelled.append(("archived", report.archived))
    if report.period:
        labelled.append(("period", report.period))
    if report.key:
        labelled.append(("key", describe_key(report.key, report.key_source)))
    labelled += [("rotated", f"to {rotation.key} by record {rotation.seq}") for rotation in report.rotations]
    if report.checkpoint_size is not None:
        labelled.append(("checkpoint", f"{count(report.checkpoint_size, 'record')}, root {report.root}"))
    if report.since_size is not None:
        labelled.append(("since", f"extends your checkpoint of {count(report.since_size, 'record')}"))
    if report.ok and report.signatures_checked:
        labelled.append(("signatures", f"{report.signatures_checked:,} checked one by one"))
    if report.policies:
        labelled.append(
            ("policies", f"{report.policies:,} named, each with a snapshot that matches its hash")
        )
    if replay := report.replay:
        exact = f" ({replay.exact:,} from kept inputs)" if replay.exact else ""
        labelled.append(
            ("replay", f"{replay.confirmed:,} of {count(replay.decisions, 'decision')} confirmed{exact}")
        )
        labelled += [("not judged", f"{number:,}: {why}") for why, number in replay.unjudged.items()]
        labelled.append(("releases", f"{replay.releases:,} checked for their quorum and for a second run"))
        labelled += [("problem", problem.message) for problem in replay.problems]
        if more := replay.problem_count - len(replay.problems):
            labelled.append(("problem", f"and {more:,} more"))
    return rows(headline, labelled + [("note", note) for note in report.notes])
