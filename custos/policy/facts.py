"""What a rule can look at, and the dotted paths that name it."""

import re
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from custos.call import Actor, Call, RiskName, Taint
from custos.policy.problems import quoted, refuse, suggestion
from custos.policy.shapes import STRING, Shape
from custos.policy.spellings import Machine, Readings

if TYPE_CHECKING:
    from custos.shell import Effect

Path = tuple[str, ...]

#: What a path gives when it runs through something that has no fields, such as a string.
BLOCKED = object()
#: Whether the session has had a call of this kind, with these values, in the last so many seconds.
History = Callable[[str, list[str], float | None], bool]


class Facts(Struct, gc=False):
    """A call as the rules see it. `tool`, `args` and `risk` follow rewrites."""

    tool: str
    args: dict[str, Any]
    risk: RiskName
    call: Call
    actor: Actor
    taint: Taint = "clean"
    #: The policy's `programs`.
    programs: Mapping[str, str] | None = None
    history: History | None = None
    #: None until a rule asks for them.
    effects: "Sequence[Effect] | None" = None
    #: The effect that a condition under `effects` is looking at.
    effect: "Effect | None" = None
    #: What conditions on text have worked out, for the next one.
    machine: Machine | None = None
    readings: dict[str, Readings] | None = None
    #: What each reference has compiled to with this call's values.
    referred: dict[object, Any] | None = None


def effects(facts: Facts) -> "Sequence[Effect]":
    """Return what the call does. It is worked out once."""
    if facts.effects is None:
        from custos.shell import effects_of

        facts.effects = effects_of(facts.tool, facts.args, facts.call.context or {}, facts.programs or {})
    return facts.effects


_VALUES = {
    "tool": "tool",
    "actor": "actor.id",
    "actor.id": "actor.id",
    "actor.kind": "actor.kind",
    "server": "call.server",
    "server.id": "call.server",
    "session": "call.session",
    "session.id": "call.session",
    "risk": "risk",
    "confidence": "call.confidence",
    "trace_id": "call.trace_id",
    "taint": "taint",
    "user": "call.user.id",
    "user.id": "call.user.id",
    "user.groups": "call.user.groups",
    "user.verified": "",
}
_MAPPINGS = {"args": "args", "context": "call.context", "actor.meta": "actor.meta"}
ROOTS = list(dict.fromkeys(name.partition(".")[0] for name in (*_VALUES, *_MAPPINGS)))
_PATTERN = f"^(?:{'|'.join(map(re.escape, _VALUES))}|(?:{'|'.join(map(re.escape, _MAPPINGS))})(?:\\.[^.]+)*)$"
_VALID = re.compile(_PATTERN)


def _path(text: str) -> Path:
    path = tuple(text.split("."))
    if path[0] not in ROOTS:
        hint = suggestion(path[0], [*ROOTS, "all_of", "any_of", "not", "effects", "after"])
        raise refuse(f"unknown path root {quoted(path[0])}", hint)
    if "" in path:
        raise refuse(f"the path {quoted(text)} has an empty part", "remove the extra dot")
    if not _VALID.fullmatch(text):
        raise refuse(f"unknown path {quoted(text)}", suggestion(text, [*_VALUES, *_MAPPINGS]))
    if "*" in text or re.search(r"\[[0-9]*\]", text):
        hint = "write args.items.0 for one item, and `every` or `some` for all"
        raise refuse(f"the path {quoted(text)} holds a wildcard or brackets", hint)
    return path


PATH = Shape(STRING.then(_path).read, {"type": "string", "pattern": _PATTERN})


def getter(path: Path) -> Callable[[Facts], Any]:
    """Reads `path`, giving None where it is missing."""
    if path == ("user", "verified"):
        return lambda facts: bool(facts.call.user and facts.call.user.verified)
    if (text := ".".join(path)) in _VALUES:
        read = attrgetter(_VALUES[text])
        return (lambda facts: facts.call.user and read(facts)) if path[0] == "user" else read
    if path[0] == "effects":
        return lambda facts: getattr(facts.effect, path[1]) or None
    if len(path) == 2 and path[0] == "args":
        name = path[1]
        return lambda facts: facts.args.get(name)
    depth = 2 if path[0] == "actor" else 1
    root = attrgetter(_MAPPINGS[".".join(path[:depth])])
    steps = [(key, int(key) if key.isdecimal() and len(key) < 10 else None) for key in path[depth:]]

    def get(facts: Facts) -> Any:
        value = root(facts)
        for key, position in steps:
            if isinstance(value, dict):
                value = value.get(key)
            elif position is not None and isinstance(value, list | tuple):
                value = value[position] if position < len(value) else None
            else:
                return None if value is None else BLOCKED
        return value

    return get


def as_input(facts: Facts) -> dict[str, Any]:
    """The same facts as a document, for Cedar and OPA."""
    call, actor = facts.call, facts.actor
    return {
        "tool": facts.tool,
        "args": facts.args,
        "actor": {"id": actor.id, "kind": actor.kind, "meta": actor.meta},
        "server": {"id": call.server},
        "context": call.context or {},
        "session": call.session,
        "risk": facts.risk,
        "confidence": call.confidence,
        "trace_id": call.trace_id,
        "user": call.user
        and {"id": call.user.id, "groups": list(call.user.groups), "verified": call.user.verified},
    }
