"""Every key of a policy file. The loader and the JSON Schema both come from these definitions."""

from math import isfinite
from typing import Any, get_args

from msgspec.structs import replace

from custos.call import DECISIONS, TAINTS, Actor, Call
from custos.errors import InvalidInput
from custos.policy.conditions import RISK, WHEN
from custos.policy.counting import exact
from custos.policy.facts import PATH, Path
from custos.policy.model import RATE_LIMIT, Amount, ApprovalTerms, Outcome, PolicyTest, Remember
from custos.policy.patterns import REGEX, checked_glob, is_glob
from custos.policy.problems import Fault, Refused, refuse
from custos.policy.shapes import (
    ANYTHING,
    BOOLEAN,
    DURATION,
    MAPPING,
    NAME,
    NUMBER,
    STRING,
    Shape,
    choice,
    either,
    list_of,
    mapping_of,
    one_or_more,
    record,
    text,
    whole,
)
from custos.protocol.answers import Redaction
from custos.protocol.requests import as_call

IMPORT = "@import"
DECISION = choice(*DECISIONS)
PROSE = text(0, 2000)


def or_import(rule: Shape) -> Shape:
    """An entry of `rules:`."""
    imported = record({IMPORT: text(1, 1024).about("A file, or on the server a stored policy's id.")}, IMPORT)
    return Shape(
        lambda value: (imported if isinstance(value, dict) and IMPORT in value else rule).read(value),
        {"anyOf": [rule.schema, imported.schema]},
    )


def _terms(found: dict[str, Any]) -> dict[str, Any]:
    """The fields of `ApprovalTerms` that a block sets."""
    escalate = found.pop("escalate", {})
    return found | {f"escalate_{key}": value for key, value in escalate.items()}


def _shown(path: Path) -> Path:
    if path[0] not in ("args", "context"):
        raise refuse("only arguments and context can be shown", "write args, args.NAME or context.NAME")
    return path


_REMEMBER = either(
    dict,
    record({"for": DURATION, "uses": whole(1)}).then(
        lambda found: Remember(found.get("for", Remember().max_seconds), found.get("uses"))
    ),
    BOOLEAN.then(lambda permitted: Remember() if permitted else None),
)
APPROVAL = record(
    {
        "by": choice("reviewer", "user").about("With `user`, the person whom the call is made for decides."),
        "lasts": choice("once", "until_new_content").about(
            "Whether the user's yes also covers the rule's later calls, until outside content is read."
        ),
        "group": NAME.about("Only this group's reviewers see the call."),
        "quorum": whole(1, 100).about("How many people must approve."),
        "timeout": DURATION.about("When the call expires. 15m by default."),
        "escalate": record({"after": DURATION, "group": NAME}, "after", "group"),
        "show": list_of(PATH.then(_shown)).about("The values that notifications may carry."),
        "not_owner": BOOLEAN.about("The agent's owner may not approve."),
        "remember": _REMEMBER.about("Lets a reviewer give a grant, up to these limits."),
    }
).then(_terms)


def inherit_terms(outer: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Lay an `approval` block over the terms that it inherits, and refuse contradictions."""
    merged: dict[str, Any] = outer | ({"lasts": "once"} if own.get("by") == "reviewer" else {}) | own
    terms = ApprovalTerms(**merged)
    if terms.by != "user":
        if terms.lasts != "once":
            raise refuse("`lasts` needs `by: user`", "for reviewers there is `remember`", "approval")
        return merged
    for_reviewers = {
        "group": terms.group,
        "quorum": terms.quorum > 1,
        "escalate": terms.escalate_group,
        "not_owner": terms.not_owner,
    }
    for key in filter(for_reviewers.get, for_reviewers):
        if "by" not in own:
            hint = "`by: user` is inherited, so add `by: reviewer` here"
        elif any(name.startswith(key) for name in own):
            hint = "remove one of them"
        else:
            hint = f"`{key}` is inherited from the policy's `approval`; move it to the rules that need it"
        raise refuse(f"`by: user` can't stand beside `{key}`, which is about reviewers", hint, "approval")
    return merged


def _argument(path: Path) -> Path:
    if path[0] != "args" or len(path) < 2:
        raise refuse("only arguments can be rewritten", "write the path as args.NAME")
    return path


def _tool_name(name: str) -> str:
    if is_glob(name):
        raise refuse("expected one tool's name, not a glob", "write the name out")
    return name


def _target(name: str) -> str:
    if "." in name or is_glob(name):
        raise refuse("a target is a top-level argument's name, not a path or a glob", "write it as `to`")
    return name


# The keys that only some decisions take.
ONLY_WITH = {
    "to": ("redirect",),
    "set": ("transform", "redirect"),
    "unset": ("transform", "redirect"),
    "approval": ("needs_approval", "allow"),
    "taints": ("needs_approval", "allow"),
    "record": DECISIONS,
}


def _consistent(rule: dict[str, Any]) -> dict[str, Any]:
    decision = rule["decision"]
    for key, decisions in ONLY_WITH.items():
        if key in rule and decision not in decisions:
            hint = f"it goes with `decision: {decisions[0]}`"
            raise Refused(Fault(f"`{key}` has no effect with `decision: {decision}`", hint, (key,), True))
    if decision == "redirect" and "to" not in rule:
        raise refuse("a redirect needs `to`", "name the tool to call instead", "decision")
    if decision == "transform" and not (rule.get("set") or rule.get("unset")):
        raise refuse("a transform needs `set` or `unset`", "such as `set: {args.limit: 100}`", "decision")
    return rule


_ARGUMENT = PATH.then(_argument)
RULE = record(
    {
        "id": NAME.about("Names the rule in answers and on the ledger."),
        "description": PROSE,
        "when": WHEN.about("Entries that must all hold. Without it the rule matches every call."),
        "decision": choice(*DECISIONS, "redirect", "transform"),
        "reason": PROSE.about("Shown to the agent and the reviewer, and kept on the ledger."),
        "approval": APPROVAL,
        "taints": BOOLEAN.about("The call's output is untrusted, whatever `tools:` says."),
        "to": NAME.then(_tool_name).about("The tool that a redirect calls instead."),
        "set": mapping_of(_ARGUMENT, ANYTHING),
        "unset": one_or_more(_ARGUMENT),
        "record": one_or_more(PATH).about("The values that go on the ledger, in clear and for good."),
    },
    "id",
    "decision",
).then(_consistent)


def _most(number: float) -> Amount:
    if number < 0 or (type(number) is float and not isfinite(number)):
        raise refuse("expected a number that is not negative", "change the number")
    return exact(number)


def _period(value: Any) -> float | None:
    try:
        return None if value == "session" else DURATION.read(value)
    except Refused:
        raise refuse("expected `session`, or a duration up to 365d", "such as 10m, 24h or 7d") from None


def _consistent_limit(limit: dict[str, Any]) -> dict[str, Any]:
    if limit["id"] == RATE_LIMIT:
        raise refuse("this id is taken by the limits under `tools:`", "rename it", "id")
    if "sum" not in limit and type(limit["max"]) is not int:
        raise refuse("calls are counted in whole numbers", "to add up amounts, add `sum: args.NAME`", "max")
    return limit


LIMIT = record(
    {
        "id": NAME.about("Names the limit in answers and on the ledger. Its counts last as long as its id."),
        "description": PROSE,
        "when": WHEN.about("The calls that count, as rewritten. Without it, all do."),
        "sum": PATH.about("The number to add up. Without it, calls are counted."),
        "max": NUMBER.then(_most),
        "per": Shape(_period, {"anyOf": [DURATION.schema, {"const": "session"}]}).about(
            "A sliding window, or `session`."
        ),
        "by": either(list, list_of(PATH), PATH.then(lambda path: (path,))).about(
            "Each value has its own count. The agent when absent; `[]` is one count for all agents."
        ),
        "over": choice("deny", "needs_approval").about(
            "For a call that would exceed `max`. `deny` when absent."
        ),
        "reason": PROSE.about("Shown to the agent and the reviewer, and kept on the ledger."),
    },
    "id",
    "max",
    "per",
).then(_consistent_limit)

TOOL = record(
    {
        "risk": RISK,
        "output": choice("trusted", "untrusted").about("Trusted output taints nothing and may vouch."),
        "targets": one_or_more(NAME.then(_target)).about(
            "The arguments that say where the call's effect goes."
        ),
        "max_calls_per_min": whole(1),
    }
)


def _call(found: dict[str, Any]) -> Call:
    try:
        return as_call(found)
    except InvalidInput as error:
        raise refuse(str(error), "write the call as an agent would send it") from None


_CALL = record(dict.fromkeys(Call.__struct_fields__, ANYTHING) | {"tool": NAME, "args": MAPPING}, "tool")
_ACTOR = record({"id": NAME, "kind": NAME, "meta": mapping_of(STRING, STRING).then(dict)}, "id")
_OF_A_TEST = {
    "name": PROSE,
    "actor": either(dict, _ACTOR.then(lambda found: Actor(**found)), NAME.then(Actor)),
    "taint": choice(*TAINTS),
}
_OF_A_CALL = {
    "call": _CALL.then(_call),
    "expect": DECISION,
    "rule": text(0, 256).about("The rule that must decide. Empty for the default."),
    "limit": text(0, 256).about("The limit that must deny or hold the call. Empty for none."),
}
_IN_A_SEQUENCE = {
    "wait": DURATION.about("The time that passes before the call."),
    "times": whole(1, 1000).about("How often the call is made."),
    "outcome": choice(*get_args(Outcome)).about("How the call ends if it is released. `ok` when absent."),
    "approved": BOOLEAN.about(
        "What a person says if the call is held. Without it, the call goes on waiting."
    ),
}
MAX_SEQUENCE = 2000


def _sequence(found: dict[str, Any]) -> PolicyTest:
    calls = found.pop("calls")
    *earlier, last = (PolicyTest(**found | each) for each in calls)
    if last.expect is None:
        raise refuse("the last call has no `expect`", "add `expect:`", "calls", len(earlier))
    if sum(each.times for each in (*earlier, last)) > MAX_SEQUENCE:
        raise refuse(f"a sequence may make {MAX_SEQUENCE:,} calls at most", "test with fewer", "calls")
    return replace(last, name=found.get("name", ""), earlier=tuple(earlier))


_ONE_CALL = record(_OF_A_TEST | _OF_A_CALL, "call", "expect").then(lambda found: PolicyTest(**found))
_STEP = record(_OF_A_TEST | _OF_A_CALL | _IN_A_SEQUENCE, "call")
_SEQUENCE = record(_OF_A_TEST | {"calls": list_of(_STEP, may_be_empty=False)}, "calls").then(_sequence)
TEST = Shape(
    lambda value: (_SEQUENCE if isinstance(value, dict) and "calls" in value else _ONE_CALL).read(value),
    {"anyOf": [_ONE_CALL.schema, _SEQUENCE.schema]},
)


def _http_url(url: str) -> str:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise refuse("expected an http or https URL", "such as http://127.0.0.1:8181/v1/data/custos/decision")
    if "@" in parts.netloc:
        raise refuse("the URL holds a password, and policies are exported", "set CUSTOS_OPA_TOKEN instead")
    return url


def _short(seconds: float) -> float:
    if seconds > 20:
        raise refuse("expected at most 20s", "the agent waits for this answer")
    return seconds


def _program_kind(kind: Any) -> Any:
    from custos.shell import PROGRAM_KINDS

    return choice(*PROGRAM_KINDS).read(kind)


def _program(words: str) -> str:
    if is_glob(words) or not words.split():
        raise refuse("expected a program's name and, if you like, its first words", "such as `mytool deploy`")
    return " ".join(words.split())


_REDACT = either(
    dict,
    record({"credentials": BOOLEAN, "patterns": list_of(REGEX)}).then(lambda found: Redaction(**found)),
    BOOLEAN.then(Redaction),
)

#: Keys that both formats have.
SHARED = {
    "$schema": STRING,
    "description": PROSE,
    "mode": choice("enforce", "shadow").about("In shadow mode decisions are recorded, and every call runs."),
    "tests": list_of(TEST),
}
POLICY = record(
    {
        "version": whole(1, 1),
        "id": NAME,
        **SHARED,
        "default": DECISION.about("The decision when no rule matches. `deny` when absent."),
        "tools": mapping_of(NAME.then(checked_glob), TOOL).about(
            "Turns on trust tracking. First match wins."
        ),
        "approval_from": RISK.about("Risk at or over this needs approval. `critical` when absent."),
        "on_taint": choice("needs_approval", "deny", "rules").about(
            "For a risky call after untrusted content. With `rules`, only conditions on `taint` weigh it."
        ),
        "taints_when": WHEN.about("Such a call's output is untrusted, whichever rule decides it."),
        "redact": _REDACT.about("Masks credentials, and matches of your own patterns, in tools' output."),
        "programs": mapping_of(NAME.then(_program), STRING.then(_program_kind)).about(
            "The kind of effect that each of your own programs has."
        ),
        "approval": APPROVAL.about(
            "Terms for every held call. A rule's own block overrides them key by key."
        ),
        "rules": list_of(or_import(RULE)).about("In order. The first match wins."),
        "limits": list_of(LIMIT).about("Caps on calls or amounts over time. They only tighten a decision."),
        "cedar": STRING.about("Cedar policies, in place of rules."),
        "opa": record({"url": text(1, 2000).then(_http_url), "timeout": DURATION.then(_short)}, "url").about(
            "An OPA decision to query, in place of rules."
        ),
    }
)
