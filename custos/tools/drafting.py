"""A commented first policy for some servers' tools: reads allowed, changes held, likely targets filled in."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from custos.call import RISKS
from custos.tools.known import KnownTool
from custos.tools.screening import holds_injection

_HEADER = """\
# A first policy, drafted from the tools that the servers list. Read it before you publish it.
#
# Which tools only read is each server's OWN CLAIM, from its annotations, and Custos can't check it.
# Move any tool that you don't believe into a rule that holds. A tool that claims nothing is held.
# What no rule matches, such as a tool that a server adds later, is denied.
version: 1
id: {id}
default: deny

# Credentials in a tool's output are masked before the model reads it.
redact: true

# All output is untrusted, and taints its session. A risky call is then held, unless the user's own words
# name its `targets`. Those were guessed from the arguments' names.
tools:
"""
_RULES = """
rules:
  # This rule is for every tool. If it held calls, a reviewer could release a tool that no rule names.
  - id: credentials-in-arguments
    when: {args: {has_credential: true}}
    decision: deny
    reason: the arguments hold a credential

  - id: resources-and-prompts
    when: {tool: [resources/read, prompts/get]}
    decision: allow
"""
#: Arguments that say whom or what a change reaches.
_TARGET = re.compile(
    r"(?:^|_)(?:to|cc|bcc|recipients?|emails?|address|channel|phone|account|iban|url|uri|host|endpoint"
    r"|path|paths|file|destination|owner|repo|repository|branch|table|bucket)(?:_id|_name)?$"
)
#: Arguments by which even a read carries data to somebody else.
_ADDRESS = re.compile(r"(?:^|_)(?:url|uri|host|endpoint)$")
#: A name that means only itself, both in YAML and in a policy, where others may be globs or references.
_PLAIN = re.compile(r"[A-Za-z0-9_][\w .:@+-]{0,200}", re.ASCII)


def draft(tools: Sequence[KnownTool], policy_id: str) -> str:
    """Return the text of a policy for these tools."""
    plain = [tool for tool in tools if _PLAIN.fullmatch(tool.name) and _PLAIN.fullmatch(tool.server or "_")]
    usable, flagged = [], []
    for tool in plain:
        if holds_injection(tool.definition):
            flagged.append(f"  # Left out, and so denied, for an injection: {tool.name} ({tool.server})")
        else:
            usable.append(tool)
    lines = [
        *_declarations(usable),
        '  "resources/read": {risk: low}',
        '  "prompts/get": {risk: none}',
        _RULES,
    ]
    for server, own in groupby(sorted(usable, key=lambda tool: tool.server), lambda tool: tool.server):
        lines += _rules(server, list(own))
    lines += flagged
    if left_out := len(tools) - len(plain):
        lines.append(f"  # Tools left out for their odd names, and so denied: {left_out}")
    return _HEADER.format(id=json.dumps(policy_id)) + "\n".join(lines).rstrip() + "\n"


def _risk(tool: KnownTool) -> str:
    return "low" if tool.hint("readOnly") else "high" if tool.hint("destructive") else "medium"


def _targets(tool: KnownTool) -> Iterator[str]:
    pattern = _ADDRESS if tool.hint("readOnly") else _TARGET
    for name in tool.arguments:
        if re.fullmatch(r"[\w-]+", name, re.ASCII) and pattern.search(
            re.sub(r"\B([A-Z])", r"_\1", name).lower()
        ):
            yield name


def _declarations(tools: list[KnownTool]) -> Iterator[str]:
    """Yield an entry for each name. Where servers share one, it is the strictest."""
    for name, same in groupby(sorted(tools, key=lambda tool: tool.name), lambda tool: tool.name):
        group = list(same)
        risk = max(map(_risk, group), key=RISKS.index)  # type: ignore[arg-type]
        targets = list(dict.fromkeys(target for tool in group for target in _targets(tool)))
        listed = f", targets: {json.dumps(targets)}" if targets else ""
        yield f"  {json.dumps(name)}: {{risk: {risk}{listed}}}"


def _rules(server: str, tools: list[KnownTool]) -> Iterator[str]:
    for kind, decision, reads in (("reads", "allow", True), ("changes", "needs_approval", False)):
        if not (chosen := [tool for tool in tools if tool.hint("readOnly") is reads]):
            continue
        yield f"  - id: {json.dumps(f'{server}-{kind}'.lstrip('-'))}"
        yield "    when:"
        yield f"      server: {json.dumps(server) if server else '{exists: false}'}"
        yield "      tool:"
        for tool in chosen:
            arguments = ", ".join(name for name in tool.arguments if _PLAIN.fullmatch(name))[:200]
            yield f"        - {json.dumps(tool.name)}  # {arguments or 'no arguments'}"
        yield f"    decision: {decision}"
        if not reads:
            yield "    reason: its server does not claim that this tool only reads"
        yield ""
