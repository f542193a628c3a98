"""Replay: hold each decision against the policy that it names, and each release against its approvals."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec import json

from custos.call import DECISIONS, RISKS, Actor, Call, RiskName, Taint
from custos.errors import InvalidInput
from custos.evidence.call_history import CallHistory, read_records
from custos.evidence.exports import Export
from custos.evidence.grants import Grants, UserApprovals
from custos.evidence.lines import BadRecord, following_the_format, parse
from custos.evidence.report import Problem, Replayed
from custos.policy import ApprovalTerms, Policy, Verdict, decide, decide_without_args, load_snapshot
from custos.policy.history import UnknownHistory
from custos.policy.model import RATE_LIMIT
from custos.protocol.records import (
    AdminRecord,
    ApprovalRecord,
    CallRecord,
    DecisionRecord,
    Overruled,
    Record,
    read_record,
)

LISTED = 50
#: Histories, spelt in the letters of `_kind`, that break no rule, and whether each is a release.
_PLAIN = {"r": True, "ro": True, "d": False}


class _Unjudged(Exception):
    """The record is consistent as far as it goes, but does not hold enough to confirm it."""


class _Wrong(Exception):
    """The record contradicts its policy."""


class Replay:
    """`inputs` gives the whole call behind a decision record where one was kept, for an exact replay."""

    def __init__(self, inputs: Callable[[dict[str, Any]], Call | None] | None = None) -> None:
        self._inputs = inputs

    def run(self, export: Export, size: int, progress: Callable[[int], None] | None = None) -> Replayed:
        self._found, self._is_partial = Replayed(), export.archived is not None
        self._grants, self._user_approvals = Grants(), UserApprovals()
        self._policy = lru_cache(64)(lambda policy_hash: _load(export, policy_hash))
        self._verdict = lru_cache(4096)(_without_args)
        # Sorting steps by call on disk keeps memory flat, however many calls there are.
        with closing(sqlite3.connect("")) as spool:
            spool.execute("CREATE TABLE steps (agent, call, kind, step)")
            try:
                for lines, records in read_records(export, size):
                    self._read(lines, records)
                    steps = [
                        (record.actor.id, record.call_id, _kind(record), bytearray(line))  # Binds fastest.
                        for line, record in zip(lines, records, strict=True)
                        if isinstance(record, CallRecord) and record.call_id
                    ]
                    spool.executemany("INSERT INTO steps VALUES (?, ?, ?, ?)", steps)
                    if progress and records:
                        progress(records[-1].seq + 1)
            except BadRecord as error:
                self._add(error.problem)
            self._check_calls(spool)
        return self._found

    def _check_calls(self, spool: sqlite3.Connection) -> None:
        ordered = spool.execute("SELECT agent, call, kind, rowid FROM steps ORDER BY 1, 2, 4")
        for _, group in groupby(ordered, itemgetter(0, 1)):
            rows = list(group)
            if self._is_partial and rows[0][2] not in "rd":
                self._pass_over("the call was decided in the archived part")
                continue
            # Most calls have one of a few plain histories, whose lines need not be read again.
            if (releases := _PLAIN.get("".join([row[2] for row in rows]))) is None:
                history = CallHistory()
                for row in rows:
                    [(line,)] = spool.execute("SELECT step FROM steps WHERE rowid = ?", row[3:])
                    history.add(read_record(line))
                releases = history.released
                self._add(*history.problems)
            self._found.releases += releases

    def _pass_over(self, why: str) -> None:
        self._found.unjudged[why] = self._found.unjudged.get(why, 0) + 1

    def _add(self, *problems: Problem) -> None:
        if problems:
            self._found.problem_count += len(problems)
            self._found.problems = sorted([*self._found.problems, *problems], key=lambda p: p.seq or 0)[
                :LISTED
            ]

    def _read(self, lines: list[bytes], records: list[Record]) -> None:
        found = self._found
        for line, record in zip(lines, records, strict=True):
            if isinstance(record, AdminRecord):
                with following_the_format(record.seq):
                    self._grants.notice(record)
            elif isinstance(record, ApprovalRecord):
                self._user_approvals.notice(record)
            elif isinstance(record, DecisionRecord):
                self._user_approvals.notice(record)
                found.decisions += 1
                try:
                    self._judge(line, record)
                    found.confirmed += 1
                except _Unjudged as why:
                    self._pass_over(str(why))
                except _Wrong as why:
                    self._add(BadRecord("wrong_decision", str(why), record.seq).problem)

    def _judge(self, line: bytes, record: DecisionRecord) -> None:
        ours, decision = record.call_id is not None, self._before_overruling(record)
        if ours and not record.policy.hash:
            raise _Wrong("it names no policy")
        if not ours and (decision == "error" or not record.policy.hash):
            raise _Unjudged("custos-mcp recorded an error, or named no policy")
        if decision not in DECISIONS:
            raise _Wrong(f"{decision!r} is not a decision")
        policy = self._policy(record.policy.hash)
        if isinstance(policy, str):
            if ours and record.policy.engine == "native":
                raise _Wrong(f"its policy can't be loaded: {policy}")
            raise _Unjudged("its policy can't be loaded here")
        if ours and record.advisory and policy.mode != "shadow":
            raise _Wrong("it was only advisory, but its policy is not in shadow mode")
        if policy.engine != "native":
            raise _Unjudged(f"it was decided by {policy.engine}")
        _check_cited_rule(record, decision, policy)
        if not ours:
            raise _Unjudged("custos-mcp decided it; the rule that it names exists and agrees")
        if record.limit:
            _check_cited_limit(record, policy)
            raise _Unjudged("a limit stopped it, and the ledger holds no amounts; its rule and limit agree")
        if record.overruled == Overruled.DEFINITION:
            raise _Unjudged("the server held it for a changed definition; its rule agrees")
        self._decide_again(line, record, decision, policy)

    def _before_overruling(self, record: DecisionRecord) -> str:
        """The strictest that the policy can have said, given what the server made of it."""
        restricted = record.restrict is not None and record.restrict.decision != "allow"
        if record.advisory and (record.overruled or restricted):
            raise _Wrong("it was only advisory, but shadow mode lifts nothing other than the policy")
        if record.overruled is None:
            return record.decision
        reason = Overruled.named(record.overruled)  # One that this version does not know may only deny.
        if record.decision != (reason.decision if reason else "deny"):
            raise _Wrong(f"overruling it as {record.overruled!r} can't give {record.decision}")
        if record.decision == "deny":
            raise _Unjudged(f"the server was stricter than the policy ({record.overruled})")
        if reason is Overruled.APPROVED_BEFORE and not self._user_approvals.cover(record):
            if self._is_partial:
                raise _Unjudged("its user's earlier approval may be in the archived part")
            raise _Wrong("it was allowed as approved before, but its user had not approved this rule's calls")
        if reason is Overruled.GRANT:
            if self._is_partial and not self._grants.knows(record.grant):
                raise _Unjudged("its grant may be in the archived part")
            with following_the_format(record.seq):
                fault = self._grants.spend(record)
            if fault:
                raise _Wrong(f"it was allowed under grant {record.grant}, which {fault}")
        return "needs_approval"

    def _decide_again(self, line: bytes, record: DecisionRecord, decision: str, policy: Policy) -> None:
        taint = record.taint or "clean"
        if call := self._inputs and self._inputs(parse(line)):
            actor = Actor(record.actor.id, record.actor.kind, record.actor.meta)
            history = UnknownHistory()
            exact = decide(policy, call, actor=actor, taint=taint, history=history)
            if history.asked:
                raise _Unjudged("it depends on the session's earlier calls; its rule agrees")
            if decision == "deny" != exact.decision and policy.tool(exact.tool).max_calls_per_min:
                raise _Unjudged("it was denied for a tool with a rate limit, which depends on timing")
            _compare(record, decision, exact)
            self._found.exact += 1
            return
        server = record.server.id if record.server else ""
        known = (
            policy,
            record.tool,
            json.encode(record.actor),
            server,
            record.session,
            taint,
        )
        try:
            _compare(record, decision, self._verdict(*known, record.risk))
        except _Wrong:
            if not any(rule.decision == "redirect" for rule in policy.rules):
                raise
            # After a redirect, the recorded risk may be one tool's own and not what the caller said.
            for risk in None, *RISKS:
                verdict = self._verdict(*known, risk)
                with suppress(_Wrong):
                    if verdict is None or verdict.risk == record.risk:
                        _compare(record, decision, verdict)
                        return
            raise


def _kind(record: CallRecord) -> str:
    """Returns a letter for a decision that releases, another decision, an outcome, or a step of a review."""
    if isinstance(record, DecisionRecord):
        return "r" if record.releases else "d"
    return "s" if isinstance(record, ApprovalRecord) else "o"


def _without_args(
    policy: Policy,
    tool: str,
    who: bytes,
    server: str,
    session: str | None,
    taint: Taint,
    risk: RiskName | None,
) -> Verdict | None:
    actor = Actor(**json.decode(who))
    return decide_without_args(
        policy, tool=tool, actor=actor, server=server or None, risk=risk, taint=taint, session=session
    )


def _compare(record: DecisionRecord, decision: str, verdict: Verdict | None) -> None:
    if verdict is None:
        raise _Unjudged("it depends on arguments or timing, which the ledger does not hold; its rule agrees")
    expected = (verdict.advised or verdict.decision) if record.advisory else verdict.decision
    if record.restrict:
        expected = max(expected, record.restrict.decision, key=DECISIONS.index)
    if decision != expected and not (record.overruled and expected == "allow"):
        raise _Wrong(f"it says {decision}, but its policy says {expected}, by {_rule(verdict.rule)}")
    if verdict.rule != record.policy.rule:
        raise _Wrong(f"it names {_rule(record.policy.rule)}, but {_rule(verdict.rule)} decides it")
    if verdict.tool != record.final_tool:
        raise _Wrong(f"it is for {record.final_tool!r}, but its policy makes it {verdict.tool!r}")
    _check_terms(record, verdict.approval)


def _load(export: Export, policy_hash: str) -> Policy | str:
    """The policy, or why it can't be had."""
    try:
        return load_snapshot(policy_hash, export.policies.get)
    except InvalidInput as error:
        return str(error)


def _check_cited_rule(record: DecisionRecord, decision: Any, policy: Policy) -> None:
    """Whatever the arguments were, nothing after the rules can make a decision milder."""
    if decision == "deny" and record.call_id is not None and not record.policy.rule:
        return
    rule = next((rule for rule in policy.rules if rule.id == record.policy.rule), None)
    if record.policy.rule and rule is None:
        raise _Wrong(f"it names {_rule(record.policy.rule)}, which its policy does not have")
    floor = rule.decision if rule else policy.default
    if record.restrict and policy.mode == "shadow" and not record.advisory:
        return
    if DECISIONS.index(decision) < DECISIONS.index(floor if floor in DECISIONS else "deny"):
        raise _Wrong(f"it says {decision}, but {_rule(record.policy.rule)} of its policy says {floor}")
    if rule and floor == "needs_approval":
        _check_terms(record, rule.approval or policy.approval)


def _check_cited_limit(record: DecisionRecord, policy: Policy) -> None:
    over = {limit.id: limit.over for limit in policy.limits}.get(record.limit or "")
    if record.limit == RATE_LIMIT and policy.tool(record.final_tool).max_calls_per_min:
        over = over or "deny"
    if over is None:
        raise _Wrong(f"it names the limit {record.limit!r}, which its policy does not have")
    if record.advisory or policy.mode != "shadow":
        if record.decision not in ("deny", over):
            raise _Wrong(f"it says {record.decision}, but the limit {record.limit!r} says {over}")
        if record.approval and record.approval.by == "user":
            raise _Wrong("it was put to its user, but only a reviewer may let a call pass a limit")


def _check_terms(record: DecisionRecord, terms: ApprovalTerms | None) -> None:
    if terms and record.overruled == Overruled.GRANT and not terms.permits_grants:
        raise _Wrong("it was allowed under a grant, but its policy permits none for it")
    if terms and record.overruled == Overruled.APPROVED_BEFORE and terms.lasts != "until_new_content":
        raise _Wrong("it was allowed as approved before, but its policy's approvals do not last")
    if terms and record.approval and record.approval.by == "user" != terms.by:
        raise _Wrong("it was put to its user, but its policy asks for a reviewer")
    asked = record.approval.quorum if record.approval else 1
    if terms and record.decision == "needs_approval" and not record.advisory and asked < terms.quorum:
        raise _Wrong(f"it asks for a quorum of {asked}, but its policy asks for {terms.quorum}")


def _rule(rule: str) -> str:
    return f"rule {rule!r}" if rule else "the default"
