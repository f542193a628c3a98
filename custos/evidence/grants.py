"""Grants as the ledger tells of them. A call allowed under one had no reviewer, so it must keep the terms."""

from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct, json

#: A decision is stamped a moment after its grant was found to be good.
_STAMPED_WITHIN = timedelta(minutes=1)

_Moment = Annotated[datetime, Meta(tz=True)]


class _Terms(Struct):
    grant: int
    agent: str
    tool: str
    policy_hash: str = ""
    expires: _Moment | None = None
    max_uses: int | None = None


class _Change(Struct):
    seq: int
    action: str
    detail: _Terms


class _Use(Struct):
    seq: int
    ts: _Moment
    grant: int | None = None


class Grants:
    """`grant.end` is passed over, as a batch may record it ahead of the last uses.

    Both methods raise `ValueError` for a record that does not follow the format.
    """

    ACTIONS = ("grant.create", "grant.revoke")

    def __init__(self) -> None:
        self._given: dict[int | None, _Terms] = {}
        self._uses: dict[int, int] = {}
        self._revoked_at: dict[int, int] = {}

    def notice(self, line: bytes) -> None:
        change = json.decode(line, type=_Change)
        if change.action == "grant.create":
            self._given[change.detail.grant] = change.detail
        else:
            self._revoked_at[change.detail.grant] = change.seq

    def spend(self, line: bytes, *, agent: str, tool: str, policy_hash: str) -> str | None:
        """Count a decision's use of its grant, and say why the grant does not cover it, if it does not."""
        use = json.decode(line, type=_Use)
        terms = self._given.get(use.grant)
        if terms is None or terms.agent != agent:
            return "this agent was never given"
        uses = self._uses[terms.grant] = self._uses.get(terms.grant, 0) + 1
        if (terms.tool, terms.policy_hash) != (tool, policy_hash):
            return "was given for another tool or under another policy"
        if self._revoked_at.get(terms.grant, use.seq) < use.seq:
            return "had been revoked"
        if terms.expires is None or use.ts - terms.expires > _STAMPED_WITHIN:
            return "had run out"
        if terms.max_uses is not None and uses > terms.max_uses:
            return "had been used up"
        return None
