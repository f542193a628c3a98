"""When two calls count as the same: for a rejection that is remembered, and for a reviewer's grant."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from custos.call import Actor, Call
from custos.lifecycle.state import State
from custos.policy.deciding import as_sent
from custos.policy.facts import BLOCKED, getter
from custos.policy.tightening import has_value
from custos.protocol.canonical import canonical

if TYPE_CHECKING:
    from collections.abc import Callable

    from custos.policy.model import Verdict
    from custos.policy.policy import Policy

#: The shell tools of coding agents.
SHELL_TOOLS = frozenset(("Bash", "bash", "Shell", "shell", "PowerShell", "powershell", "run_shell_command"))
#: Where a call runs. A grant binds these, whether or not its policy reads them.
_PLACE = (("context", "cwd"), ("context", "workspace"))


def _effective(verdict: Verdict) -> dict[str, Any]:
    """Return the arguments that say what a call does. A shell tool's description of itself does not."""
    if "description" in verdict.args and verdict.tool in SHELL_TOOLS:
        return {name: value for name, value in verdict.args.items() if name != "description"}
    return verdict.args


def of_rejection(state: State, call: Call, verdict: Verdict, sent: bytes) -> str:
    """Return what the same call in the same session has too. `sent` is `canonical(call.args)`."""
    if not call.session:
        return ""
    args = _effective(verdict)
    about = canonical(["denial", state.agent_key, call.session, call.server, verdict.tool])
    return state.blind(about + (sent if args is call.args else canonical(args)))


def grant_scopes(verdict: Verdict) -> dict[str, dict[str, Any]]:
    """Return, for each scope that a grant could have, the arguments that a later call must repeat."""
    args = _effective(verdict)
    targets = {name: args[name] for name in verdict.targets if has_value(args.get(name))}
    return {"arguments": args, "targets": targets} if targets else {"arguments": args}


def bound_context(policy: Policy, call: Call) -> dict[str, Any]:
    """Return the context that a grant is bound to, by path: the call's place, and what its policy reads."""
    facts, _ = as_sent(policy, call, Actor(""))
    found = {".".join(path): getter(path)(facts) for path in (*_PLACE, *policy.context_paths)}
    return {name: value for name, value in found.items() if value is not None and value is not BLOCKED}


def of_grant(
    blind: Callable[[bytes], str],
    agent: int | str,
    policy: Policy,
    call: Call,
    verdict: Verdict,
    scope: str,
    values: dict[str, Any],
) -> str:
    """Return what every call under one grant has: the same place, user and context that the policy reads."""
    bound = [bound_context(policy, call), call.user and call.user.id]
    about = ["grant", agent, call.server, verdict.tool, verdict.rule, scope, values]
    return blind(canonical([*about, *bound] if any(bound) else about))
