"""Follows the approvals that last. A call allowed under one had no reviewer, so it must keep the terms."""

from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct, convert

from custos.protocol.records import AdminRecord, ApprovalRecord, DecisionRecord

#: A decision is stamped a moment after its grant was found to be good.
_STAMPED_WITHIN = timedelta(minutes=1)

_Moment = Annotated[datetime, Meta(tz=True)]


class _Terms(Struct):
    """The `detail` of a record about a grant."""

    grant: int
    agent: str
    tool: str
    policy_hash: str = ""
    expires: _Moment | None = None
    max_uses: int | None = None


class Grants:
    """Follows reviewers' grants. `grant.end` is passed over, as a batch may record it before the last uses.

    Both methods raise `ValueError` for a record that does not follow the format.
    """

    def __init__(self) -> None:
        self._given: dict[int | None, _Terms] = {}
        self._uses: dict[int, int] = {}
        self._revoked_at: dict[int, int] = {}

    def notice(self, record: AdminRecord) -> None:
        if record.action == "grant.create":
            terms = convert(record.detail, _Terms)
            self._given[terms.grant] = terms
        elif record.action == "grant.revoke":
            self._revoked_at[convert(record.detail, _Terms).grant] = record.seq

    def knows(self, grant: int | None) -> bool:
        return grant in self._given

    def spend(self, use: DecisionRecord) -> str | None:
        """Counts a decision's use of its grant, and says why the grant does not cover it, if it does not."""
        terms = self._given.get(use.grant)
        if terms is None or terms.agent != use.actor.id:
            return "this agent was never given"
        uses = self._uses[terms.grant] = self._uses.get(terms.grant, 0) + 1
        if (terms.tool, terms.policy_hash) != (use.final_tool, use.policy.hash):
            return "was given for another tool or under another policy"
        if self._revoked_at.get(terms.grant, use.seq) < use.seq:
            return "had been revoked"
        if terms.expires is None or convert(use.ts, _Moment) - terms.expires > _STAMPED_WITHIN:
            return "had run out"
        if terms.max_uses is not None and uses > terms.max_uses:
            return "had been used up"
        return None


class UserApprovals:
    """Follows which rules a user has approved in which session, for `lasts: until_new_content`."""

    def __init__(self) -> None:
        self._asked: dict[tuple[str, str | None], tuple[str | None, ...]] = {}
        self._approved: set[tuple[str | None, ...]] = set()

    def notice(self, record: DecisionRecord | ApprovalRecord) -> None:
        if isinstance(record, DecisionRecord):
            if record.approval and record.approval.by == "user":
                self._asked[record.actor.id, record.call_id] = _scope(record)
        elif record.releases and (scope := self._asked.pop((record.actor.id, record.call_id), None)):
            self._approved.add(scope)

    def cover(self, record: DecisionRecord) -> bool:
        return _scope(record) in self._approved


def _scope(record: DecisionRecord) -> tuple[str | None, ...]:
    return record.actor.id, record.session, record.policy.hash, record.policy.rule
