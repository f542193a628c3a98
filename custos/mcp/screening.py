"""Scanning what a server sends besides a call's output, and reporting its taint first."""

import logging
from typing import Any

from custos.errors import CustosError
from custos.gate import Gate
from custos.mcp.calls import UNJUDGED
from custos.mcp.recent import Recent
from custos.trust.content import texts

MESSAGE_WITHHELD = "Custos could not check a message, so it is withheld."
SAMPLING = "sampling/createMessage"
#: A server's requests and notifications that bring no content for the model. Any other one taints.
HOUSEKEEPING = frozenset(
    [
        *("ping", "roots/list", "elicitation/create", "notifications/elicitation/complete"),
        *("notifications/progress", "notifications/message", "notifications/cancelled"),
        *("notifications/tools/list_changed", "notifications/prompts/list_changed"),
        *("notifications/resources/list_changed", "notifications/resources/updated"),
        *(
            "notifications/subscriptions/acknowledged",
            "tasks/get",
            "tasks/list",
            "tasks/result",
            "tasks/cancel",
        ),
    ]
)
#: The name under which a policy can trust every message of a kind that MCP does not define.
OTHER = "mcp/other"
_KNOWN = HOUSEKEEPING | UNJUDGED | {SAMPLING}
log = logging.getLogger("custos")


class Screening:
    """Screens one session's messages."""

    def __init__(self, gate: Gate, options: dict[str, Any] | None = None) -> None:
        self._gate, self._options = gate, options or {}
        self._counted: Recent[bool] = Recent(256, seconds=86400)

    async def check(self, value: Any, source: str, *, always_taints: bool) -> bool:
        """Scan `value` and report its taint. Return False if that failed, so the client must not get it.

        Without `always_taints`, text in which the scanner finds nothing leaves the session as it was.
        So does any text, if the policy would not scan the output of a tool named after `source`.
        """
        from custos.trust.scanner import scan  # Not at the start, which every client waits for.

        try:
            findings = scan(value)
            if not (always_taints or findings.names):
                return True
            # A server must not pass for a trusted tool by giving a message that tool's name.
            if not (await self._gate.acheck(source if source in _KNOWN else OTHER, **self._options)).scan:
                return True
            # Clients list again and again, and one odd description must not add up to three.
            content = hash(tuple(texts(value))) if findings.suspicious else None
            suspicious = 0 if self._counted.get(content) else findings.suspicious
            found = f" ({', '.join(findings.names)})" if findings.names else ""
            await self._gate.ataint(findings.level, source + found, suspicious)
            self._counted.put(content, True)
        except Exception as problem:
            log.warning("a server's message is withheld: %s", cause_of(problem))
            return False
        return True

    async def check_message(self, method: str, params: Any) -> bool:
        """Check a server's own request or notification."""
        return await self.check(params, method, always_taints=method not in HOUSEKEEPING)


def cause_of(problem: Exception) -> object:
    """Return what may be logged of an exception. Only our own are sure to quote no arguments or output."""
    return problem if isinstance(problem, CustosError) else type(problem).__name__
