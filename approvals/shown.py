"""The values of a held call that its rule's `approval.show` lets into notifications."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from approvals.preview import Shown, as_json, field_name
from custos.call import Actor, Call
from custos.policy.facts import BLOCKED, Facts, Path, getter
from custos.text import one_line

#: A call shows so many values, and so many characters of their names and JSON together.
MAX_VALUES, MAX_CHARACTERS = 20, 2500
MAX_NAME = 100
_ALL_ARGS = ("args",)


def values_of(paths: Sequence[Path], call: Call, args: dict[str, Any]) -> Shown:
    """Read `paths` from a call that would run with `args`. A value is shown whole or not at all."""
    facts = Facts(call.tool, args, "high", call, Actor(""))
    shown, room, whole = Shown(tuple(paths)), MAX_CHARACTERS, set[Path]()
    for path, value in _found(paths, facts):
        if len(shown.values) + len(shown.too_long) == MAX_VALUES:
            break
        name = ".".join(map(field_name, path))
        text = as_json(value, indent=0)
        # Messages spell invisible characters out, which takes more room.
        size = len(one_line(name[: MAX_NAME + 1] + text[: room + 1]))
        if name in shown.values or name in shown.too_long:
            continue
        if size > room or len(name) > MAX_NAME:
            shown.too_long.append(name[:MAX_NAME])
        else:
            shown.values[name], room = text, room - size
            whole.add(path)
    shown.all_args = bool(paths) and (not args or _covered(_ALL_ARGS, args, whole))
    return shown


def _found(paths: Sequence[Path], facts: Facts) -> Iterator[tuple[Path, Any]]:
    for path in paths:
        if path == _ALL_ARGS:
            yield from (((*path, name), value) for name, value in facts.args.items())
        elif (value := getter(path)(facts)) is not None and value is not BLOCKED:
            yield path, value
        elif len(path) == 2 and path[0] == "args" and path[1] in facts.args:
            yield path, None


def _covered(path: Path, value: Any, whole: Collection[Path]) -> bool:
    """Say whether a value is shown itself, or is an object whose members are all shown."""
    if path in whole:
        return True
    if not (isinstance(value, dict) and value):
        return False
    return all(_covered((*path, key), item, whole) for key, item in value.items())
