"""Warnings about rules that name an unknown tool or argument, or compare one with the wrong type."""

from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from custos.policy import Policy, Problem, Rule
from custos.policy.conditions import ORDERINGS, QUANTIFIERS, Check, Reference, checks
from custos.policy.document import Document
from custos.policy.facts import Path
from custos.policy.partial import may_match
from custos.policy.problems import MAX_PROBLEMS, Fault, quoted
from custos.tools.known import KnownTool, alternatives, types_of

#: A message and its hint.
Mistake = tuple[str, str]

_NAMING = ("is", "eq", "in", "ne", "not_in")
_NEEDED_TYPE = {
    **dict.fromkeys(ORDERINGS, "number"),
    **dict.fromkeys(("prefix", "suffix", "contains", "regex", "under", "host", "command"), "string"),
    **dict.fromkeys(QUANTIFIERS, "array"),
}
_TYPE_OF = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_MOST_NAMED = 12
#: The calls that the proxy makes of other requests. Any server takes them, and none lists them.
_REQUESTS = [
    {"name": "resources/read", "inputSchema": {"properties": {"uri": {"type": "string"}}}},
    {"name": "prompts/get", "inputSchema": {"properties": {"name": {"type": "string"}, "arguments": {}}}},
]


def mistakes(policy: Policy, tools: Sequence[KnownTool], others: Collection[str] = ()) -> list[Problem]:
    """Check a policy against its servers' tools. `others` names further tools, of unknown shape."""
    if not tools or policy.format != "custos":
        return []
    names = {*others, *(tool.name for tool in tools)}
    servers = dict.fromkeys(tool.server for tool in tools)
    tools = [*tools, *(KnownTool(server, request) for server in servers for request in _REQUESTS)]
    others = set(others) - {tool.name for tool in tools}
    found = [(0, fault) for fault in _declarations(policy, tools, names)]
    for rule in policy.rules:
        for message, hint in dict.fromkeys(_rule(rule, tools, names, others)):
            found.append((rule.source, Fault(f"rule {quoted(rule.id)} {message}", hint, rule.place)))
    documents = [Document(*source) for source in policy.sources]
    return [documents[source].problem(fault) for source, fault in found[:MAX_PROBLEMS]]


def _declarations(policy: Policy, tools: Sequence[KnownTool], names: set[str]) -> Iterator[Fault]:
    for declared in policy.tools:
        place = ("tools", declared.name)
        for message, hint in _unknown("tool", [declared.name], names):
            yield Fault(f"`tools:` {message}", hint, place, on_key=True)
        if own := [tool for tool in tools if fnmatchcase(tool.name, declared.name)]:
            for target in declared.targets:
                for message, hint in _argument(Check(("args", target), "exists", True), own):
                    yield Fault(f"`targets` {message}", hint, place, on_key=True)


def _rule(
    rule: Rule, tools: Sequence[KnownTool], names: set[str], others: Collection[str]
) -> Iterator[Mistake]:
    found = list(checks(rule.when))
    named, servers = _named(found, ("tool",)), _named(found, ("server",), ("server", "id"))
    unknown = [*_unknown("tool", named, names), *_unknown("server", servers, {tool.server for tool in tools})]
    yield from unknown
    if named and servers and not unknown:
        yield from _at_another_server(rule, named, tools, others)
    yield from _unknown("tool", [rule.to] if rule.to else [], names)
    on_args = [check for check in found if check.path[0] == "args" and len(check.path) > 1]
    if not rule.to:
        on_args += [Check(path, "exists", True) for path in (*dict(rule.set), *rule.unset)]
    # A tool of unknown shape may have any argument.
    if not on_args or any(may_match(rule.when, name, None) for name in others):
        return
    if reached := [tool for tool in tools if may_match(rule.when, tool.name, tool.server)]:
        for check in on_args:
            yield from _argument(check, reached)


def _named(found: list[Check], *paths: Path) -> list[Any]:
    return [name for each in found if each.op in _NAMING and each.path in paths for name in _operands(each)]


def _at_another_server(
    rule: Rule, named: list[Any], tools: Sequence[KnownTool], others: Collection[str]
) -> Iterator[Mistake]:
    """Yield a mistake if the rule's tools and servers all exist, but none of those has one of these."""
    patterns = [str(name) for name in named]
    if any("/" in pattern or any(fnmatchcase(name, pattern) for name in others) for pattern in patterns):
        return
    meant = [tool for tool in tools if any(fnmatchcase(tool.name, pattern) for pattern in patterns)]
    if meant and not any(may_match(rule.when, tool.name, tool.server) for tool in tools):
        hint = f"{quoted(meant[0].name)} is a tool of {quoted(meant[0].server)}"
        yield "matches no tool of the server that it names", hint


def _operands(check: Check) -> list[Any]:
    given = check.operand if isinstance(check.operand, tuple) else (check.operand,)
    return [operand for operand in given if not isinstance(operand, Reference)]


def _unknown(kind: str, patterns: list[Any], known: set[str]) -> Iterator[Mistake]:
    for pattern in patterns:
        # The proxy's own calls, such as `resources/read`, are in no server's list.
        if not isinstance(pattern, str) or "/" in pattern or pattern in known:
            continue
        if not any(fnmatchcase(name, pattern) for name in known):
            server, _, own = pattern.partition("__")
            prefixed = f"a policy sees the tool's own name: write `server: {server}` and `tool: {own}`"
            yield (
                f"names the unknown {kind} {quoted(pattern)}",
                prefixed if own in known else _hint(pattern, known),
            )


def _hint(word: str, known: Collection[str]) -> str:
    if close := get_close_matches(word[:60], known, n=1):
        return f"did you mean {quoted(close[0])}?"
    listed = ", ".join(map(quoted, sorted(known)[:_MOST_NAMED]))
    return f"use one of: {listed}{', …' * (len(known) > _MOST_NAMED)}" if known else "it takes none"


def _argument(check: Check, tools: Sequence[KnownTool]) -> Iterator[Mistake]:
    name, schemas, offered = ".".join(check.path), [], set[str]()
    for tool in tools:
        schemas += _at(tool.schema, check.path[1:], offered)
    whose = quoted(tools[0].name) if len({t.name for t in tools}) == 1 else "the tools that it matches"
    if not schemas:
        yield f"reads {quoted(name)}, which is no argument of {whose}", _hint(check.path[-1], offered)
    elif (types := types_of(schemas)) and (needed := _needed_types(check)) and needed.isdisjoint(types):
        has = _in_words(types)
        hint = "for a list, use `some` or `every`" if "array" in types else f"compare it with {has}"
        yield f"treats {quoted(name)} as {_in_words(needed)}, but in {whose} it is {has}", hint
    elif check.op in QUANTIFIERS:
        for inner in check.operand:
            yield from _argument(Check((*check.path, "0"), inner.op, inner.operand), tools)
    elif check.op in _NAMING and (choices := _choices(schemas)):
        for value in _operands(check):
            if isinstance(value, str) and not any(fnmatchcase(c, value) or c == value for c in choices):
                message = f"compares {quoted(name)} with {quoted(value)}, which is none of its values"
                yield message, _hint(value, choices)


def _in_words(types: set[str]) -> str:
    words = " or ".join(sorted(types))
    return f"{'an' if words.startswith(('array', 'object')) else 'a'} {words}"


def _choices(schemas: list[dict[str, Any]]) -> set[str]:
    """Return the strings that these schemas admit, or none if one of them does not list its values."""
    lists = [schema.get("enum") for schema in schemas if schema.get("type") != "null"]
    if not all(isinstance(values, list) for values in lists):
        return set()
    return {value for values in lists for value in values or () if isinstance(value, str)}


def _at(root: dict[str, Any], path: Path, offered: set[str]) -> list[dict[str, Any]]:
    """Return the schemas of the value at `path`. Where it has none, add the names there to `offered`."""
    schemas = alternatives(root, root)
    for key in path:
        inner: list[dict[str, Any]] = []
        for schema in schemas:
            named, types = schema.get("properties"), types_of([schema])
            if isinstance(named, dict) and key in named:
                inner += alternatives(named[key], root)
            elif isinstance(named, dict) and not schema.get("additionalProperties"):
                offered.update(named)
            elif types == {"array"}:
                inner += alternatives(schema.get("items"), root) if key.isdecimal() else []
            elif schema.get("type") != "null" and (types is None or "object" in types):
                inner.append({})
        schemas = inner
    return schemas


def _needed_types(check: Check) -> set[str]:
    if check.op in _NAMING:
        return {_TYPE_OF[type(operand)] for operand in _operands(check) if type(operand) in _TYPE_OF}
    return {_NEEDED_TYPE[check.op]} if check.op in _NEEDED_TYPE else set()
