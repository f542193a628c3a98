"""How a draft's verdicts on recent calls differ from those of the version in force."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from msgspec import Struct

from custos.call import DECISIONS
from custos.policy import Policy
from policies import importers, recorded_calls, store, tool_rules
from policies.approvers import terms_in_words
from policies.preview_answers import Answer
from policies.recorded_calls import RecordedCall
from policies.rejudging import Rejudge

UNKNOWN = "unknown"
MOST_GROUPS = 100
CALLS_PER_GROUP = 20
MOST_EARLIER_CALLS = 200_000


class Comparison(NamedTuple):
    """A policy's version in force, and what publishing would put in its place. A new policy has none."""

    in_force: Policy | None
    draft: Policy


class Example(Struct):
    seq: int
    ts: str
    agent: str
    call_id: str
    kept: bool


class Group(Struct):
    """Calls of one tool that change alike. `examples` are the newest."""

    tool: str
    before: str
    after: str
    rule: str
    policy: str = ""
    #: What changes besides the decision, in words.
    details: tuple[str, ...] = ()
    #: The limit that would deny or hold them.
    limit: str = ""
    #: It is not known whether they change.
    is_unknown: bool = False
    count: int = 0
    examples: list[Example] = []


class Preview(Struct):
    """`before` and `after` count calls by decision. `cut` says that the period held more calls."""

    calls: int = 0
    kept: int = 0
    flips: int = 0
    unknown: int = 0
    before: dict[str, int] = {}
    after: dict[str, int] = {}
    groups: list[Group] = []
    #: The importers whose calls are among these.
    importers: list[str] = []
    cut: bool = False
    shadow: bool = False

    @property
    def counts(self) -> list[tuple[str, int, int]]:
        return [(name, self.before.get(name, 0), self.after.get(name, 0)) for name in (*DECISIONS, UNKNOWN)]

    @property
    def unlisted(self) -> int:
        return self.flips + self.unknown - sum(group.count for group in self.groups)


def comparisons(draft: Policy) -> Iterator[Comparison]:
    """Yield the draft's own comparison, then that of each importer that could take it up."""
    yield Comparison(store.current(draft.id), draft)
    for version, rebuilt in importers.rebuild(draft.id, draft.sources):
        if isinstance(rebuilt, Policy):
            yield Comparison(store.by_hash(version.hash), rebuilt)


def run(work: Sequence[tuple[Comparison, Sequence[int]]], step: Callable[[int], None]) -> Preview:
    """Judge each comparison's decision records both ways, oldest first. `step` hears how many are done."""
    drafts = [comparison.draft for comparison, _ in work]
    found = Preview(shadow=drafts[0].mode == "shadow", importers=[draft.id for draft in drafts[1:]])
    before, after = Counter[str](), Counter[str]()
    groups: dict[object, Group] = {}
    for comparison, seqs in work:
        for call, has_input, old, new, details in _compared(comparison, seqs, lambda: step(found.calls)):
            was, becomes = (answer.decision if answer else UNKNOWN for answer in (old, new))
            before[was] += 1
            after[becomes] += 1
            found.calls += 1
            found.kept += has_input
            if details is None or details or (was != becomes and old and new):
                rule, limit = (new.rule, new.limit) if new else ("", "")
                key = (call.tool, was, becomes, rule, comparison.draft.id, details or (), limit)
                group = groups.setdefault((key, details is None), Group(*key, is_unknown=details is None))
                group.count += 1
                example = Example(
                    call.seq, call.ts[:19].replace("T", " "), call.actor.id, call.call_id, has_input
                )
                group.examples = [example, *group.examples[: CALLS_PER_GROUP - 1]]
            step(found.calls)
    found.before, found.after = dict(before), dict(after)
    found.unknown = sum(group.count for group in groups.values() if group.is_unknown)
    found.flips = sum(group.count for group in groups.values()) - found.unknown
    found.groups = sorted(groups.values(), key=_urgency)[:MOST_GROUPS]
    return found


def _compared(
    comparison: Comparison, seqs: Sequence[int], alive: Callable[[], None]
) -> Iterator[tuple[RecordedCall, bool, Answer | None, Answer | None, tuple[str, ...] | None]]:
    """Yield each call, whether its input is kept, both answers, and what `_details` says of them."""
    in_force, draft = comparison
    now, then = Rejudge(in_force, is_in_force=True) if in_force else None, Rejudge(draft)
    # Advice is compared with advice. When the mode changes, what counts is whether the call runs.
    mode_changes = (in_force.mode if in_force else "enforce") != draft.mode
    counting = [one for one in (now, then) if one and one.policy.has_counters]
    if counting and seqs:
        _count_earlier_calls(counting, seqs[0], alive)
    for page, kept in recorded_calls.pages(draft.id, seqs):
        endings = recorded_calls.endings([call for _, call in page]) if counting else {}
        for _, call in page:
            is_alike = now is not None and now.is_bound_to_agree(then, call)
            old = now.answer(call, kept, endings.get(call.seq)) if now else Answer.refusal(call)
            new = then.answer(call, kept, endings.get(call.seq))
            if now and not is_alike and (old is None or old != new):
                now.note_difference(then, call)
            if mode_changes and draft.mode == "shadow":
                new = then.as_it_would_run(call)
            elif mode_changes and now:
                old = now.as_it_would_run(call)
            details = _details(old, new) if old and new else None
            yield (
                call,
                kept.has(call.actor.id, call.call_id),
                old,
                new,
                () if is_alike and not details else details,
            )


def _count_earlier_calls(judges: list[Rejudge], first: int, alive: Callable[[], None]) -> None:
    """Fill the counters with the calls before the period that its calls' limits and `after` would see."""
    name = judges[0].policy.id
    counters = {counter for judge in judges for counter in tool_rules.every_counter(judge.policy)}
    # A call that was held counts from its claim.
    seconds = max((each.seconds or 0 for each in counters if not each.per_session), default=0)
    seconds += max(judge.counts.delay for judge in judges) if seconds else 0
    of_sessions = any(each.per_session for each in counters)
    seqs = recorded_calls.earlier(name, first, seconds, of_sessions=of_sessions, most=MOST_EARLIER_CALLS)
    for judge in judges:
        judge.counts.lacks_earlier_calls = seqs is None
    for page, kept in recorded_calls.pages(name, seqs or ()):
        alive()
        endings = recorded_calls.endings([call for _, call in page])
        for (_, call), judge in product(page, judges):
            judge.count_as_it_ran(call, kept, endings[call.seq])


def _details(old: Answer, new: Answer) -> tuple[str, ...] | None:
    """Return what differs besides the decision. None says that it is not known whether anything differs."""
    if new.decision == "deny" or (old == new and new.taints is not None):
        return ()
    found = []
    if new.approval and new.approval != old.approval:
        was = f" (now: {terms_in_words(old.approval)})" if old.approval else ""
        found.append(f"needs {terms_in_words(new.approval)}{was}")
    if new.tool != old.tool and old.decision != "deny":
        found.append(f"runs {new.tool} (now: {old.tool})")
    if old.decision != new.decision:
        return tuple(found)
    if new.args != old.args and old.knows_args and new.knows_args:
        found.append("runs with other arguments")
    if new.taints != old.taints and None not in (new.taints, old.taints):
        found.append("taints its session" if new.taints else "no longer taints its session")
    is_sure = (new.args, new.taints) == (old.args, old.taints) and new.taints is not None
    return tuple(found) if found or is_sure else None


def _urgency(group: Group) -> tuple[bool, bool, bool, int]:
    """What the draft lets through comes first, and what is unknown last."""
    return group.is_unknown, group.before == group.after, group.after != "allow", -group.count
