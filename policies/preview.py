"""What a draft would have changed on a policy's recent calls."""

from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from custos.call import DECISIONS, Decision, Restrict
from custos.policy import Policy
from policies import traffic
from policies.rejudging import Rejudge

UNKNOWN = "unknown"
MOST_GROUPS = 100
CALLS_PER_GROUP = 20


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
    count: int = 0
    examples: list[Example] = []


class Preview(Struct):
    """`before` and `after` count calls by decision. `cut` says that the period held more calls."""

    calls: int = 0
    kept: int = 0
    flips: int = 0
    before: dict[str, int] = {}
    after: dict[str, int] = {}
    groups: list[Group] = []
    cut: bool = False
    shadow: bool = False

    @property
    def counts(self) -> list[tuple[str, int, int]]:
        return [(name, self.before.get(name, 0), self.after.get(name, 0)) for name in DECISIONS]

    @property
    def unknown(self) -> int:
        return self.after.get(UNKNOWN, 0)

    @property
    def unlisted(self) -> int:
        return self.flips + self.unknown - sum(group.count for group in self.groups)


def run(draft: Policy, seqs: Sequence[int], step: Callable[[int], None]) -> Preview:
    """Judge these decision records again, oldest first. `step` hears how many are done."""
    rejudge, shadow = Rejudge(draft), draft.mode == "shadow"
    found = Preview(shadow=shadow)
    moves: Counter[tuple[str, str]] = Counter()
    groups: dict[tuple[str, str, str, str], Group] = {}
    for page, kept in traffic.pages(draft.id, seqs):
        for _, call in page:
            answer = rejudge.answer(call, kept)
            # Advice is compared with advice. When the mode changes, what counts is whether the call runs.
            before = "allow" if call.advisory and not shadow else call.decision
            after: str = answer.decision if answer else UNKNOWN
            if shadow and not call.advisory and call.overruled != "paused":
                after = _in_shadow(call.restrict)
            moves[before, after] += 1
            has_input = kept.has(call.actor.id, call.call_id)
            found.calls += 1
            found.kept += has_input
            if before != after:
                key = (call.tool, before, after, answer.rule if answer else "")
                group = groups.get(key) or groups.setdefault(key, Group(*key))
                group.count += 1
                example = Example(call.seq, str(call.ts)[:19], call.actor.id, call.call_id, has_input)
                group.examples = [example, *group.examples[: CALLS_PER_GROUP - 1]]
            step(found.calls)
    for (was, becomes), count in moves.items():
        found.before[was] = found.before.get(was, 0) + count
        found.after[becomes] = found.after.get(becomes, 0) + count
        found.flips += count if becomes not in (was, UNKNOWN) else 0
    found.groups = sorted(groups.values(), key=_urgency)[:MOST_GROUPS]
    return found


def _in_shadow(restrict: Restrict | None) -> Decision:
    return restrict.decision if restrict else "allow"


def _urgency(group: Group) -> tuple[bool, bool, int]:
    """What the draft lets through comes first, and what is unknown last."""
    return group.after == UNKNOWN, group.after != "allow", -group.count
