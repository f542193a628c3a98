"""The lifecycle's state in the database, as one agent's key sees it during one batch.

It is read anew by every batch, so that a revoked key or a new policy needs no invalidation.
"""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.utils import timezone

from accounts import sessions
from accounts.models import Agent, AgentKey
from approvals import bounds, grants, holding, payloads, rollback_check, transitions, voters
from approvals.models import Approval
from custos.call import Actor, Call, Taint, User
from custos.errors import Conflict, RequestFailed
from custos.evidence.signing import Signer
from custos.lifecycle.state import Hold, KeptCall, Session, Share, State, Step
from custos.policy import ApprovalTerms, Policy, Verdict
from custos.policy.model import Amount
from custos_base import encryption
from custos_base.db import database, marks, query
from decisions import definitions, pruned_ids
from decisions.batch_state import BatchState
from policies import store

_LOCK = """SELECT id FROM accounts_agent
    WHERE id IN (SELECT agent_id FROM accounts_agentkey WHERE digest IN ({})) ORDER BY id FOR NO KEY UPDATE"""
_READ = """SELECT k.digest, k.id, a.id, a.name, a.policy, a.owner_id, a.paused,
        EXISTS (SELECT 1 FROM accounts_switch WHERE all_paused),
        EXISTS (SELECT 1 FROM decisions_tooldefinition WHERE agent_id = a.id AND NOT (offered_hash = '')),
        p.current_hash, p.keep_inputs_days, a.pruned_until, a.is_personal
    FROM accounts_agentkey k JOIN accounts_agent a ON a.id = k.agent_id
    LEFT JOIN policies_storedpolicy p ON p.name = a.policy
    WHERE k.revoked_at IS NULL AND (k.expires_at IS NULL OR k.expires_at > %s) AND k.digest IN ({})"""
_PERSON = """SELECT u.username, g.name FROM accounts_user u
    LEFT JOIN accounts_user_review_groups m ON m.user_id = u.id
    LEFT JOIN accounts_reviewgroup g ON g.id = m.reviewgroup_id WHERE u.id = %s"""
#: Where in a row of `_READ` the hash of the agent's policy is.
POLICY_HASH = 9


class AgentState(State):
    point = "server"

    def __init__(self, batch: BatchState, row: tuple) -> None:
        self.batch = batch
        self.key_id, self.pk, self.name, self.policy_name, self._owner_id, self._own_pause = row[1:7]
        all_paused, self.has_changed_tools, policy_hash, self.keeps_inputs = row[7:11]
        self.pruned_until, self.is_personal = row[-2:]
        self.paused = bool(self._own_pause or all_paused)
        self.actor = Actor(self.name)
        self.policy = store.by_hash(policy_hash) if policy_hash else None
        self.max_pending = bounds.MAX_PENDING
        #: The row of the hold that the step under way has read.
        self._approval: Approval

    @cached_property
    def agent(self) -> Agent:
        fields = ["id", "name", "policy", "owner_id", "paused"]
        values = [self.pk, self.name, self.policy_name, self._owner_id, bool(self._own_pause)]
        return Agent.from_db(DEFAULT_DB_ALIAS, fields, values)

    @cached_property
    def person(self) -> User:
        """The user of a personal key's calls, whatever they say."""
        rows = query(_PERSON, [self._owner_id])
        return User(rows[0][0], tuple(sorted(group for _, group in rows if group)), verified=True)

    def commit(self, step: Step) -> Any:
        """Add a step's changes to the batch, and return its answer, or raise it if it is a refusal."""
        batch, call = self.batch, step.call
        batch.events += step.records
        if call:
            batch.calls[self.pk, call.id] = call
            if call.row is not None and step.claimed:
                batch.revised.append(call)
            elif call.row is not None:
                batch.outcomes[call.row] = call.outcome
        if step.session:
            sessions.save(self.pk, step.session)
            batch.sessions[self.pk, step.session.key] = step.session.after
        if step.shares:
            batch.counters.add(step.shares)
        if step.grant:
            batch.record_events()
            grants.spend(step.grant)
        if step.new_hold and call and self.policy:
            call.hold_row = holding.make_card(
                self.agent, step.new_hold, policy=self.policy, key_id=self.key_id
            ).pk
            batch.counters.hold(str(call.hold_row), step.new_hold.shares)
        if step.hold:
            transitions.become(self._approval, step.hold)
            batch.counters.give_back(str(self._approval.pk))
            if step.claimed:
                payloads.keep_for_repeats(self._approval, step.claimed)
        if isinstance(step.answer, RequestFailed):
            raise step.answer
        return step.answer

    @property
    def agent_key(self) -> int:
        return self.pk

    @property
    def token_signer(self) -> Signer:
        return self.batch.token_signer

    def policy_by_hash(self, policy_hash: str) -> Policy:
        return store.by_hash(policy_hash)

    def salt(self, subject: str) -> bytes:
        version = self.batch.salt_versions.get((self.pk, subject), self.batch.salt_version)
        return encryption.salt_for(self.name, subject, version)

    def blind(self, data: bytes) -> str:
        return encryption.blind(data)

    def encrypt(self, data: bytes, context: str) -> bytes:
        return encryption.encrypt(data, context=context)

    def decrypt(self, data: bytes, context: str) -> bytes:
        return encryption.decrypt(data, context=context)

    def call(self, call_id: str) -> KeptCall | None:
        return self.batch.calls.get((self.pk, call_id))

    def earlier(self, call: Call) -> KeptCall | None:
        call_id = call.id or ""
        if (kept := self.call(call_id)) is None and self.pruned_until:
            drawn = pruned_ids.is_drawn(call_id)
            if call_id <= self.pruned_until if drawn else self.batch.was_pruned(self.pk, call_id):
                raise Conflict(pruned_ids.REFUSAL, code="id_reused")
        return kept

    def session(self, key: str) -> Session:
        if (session := self.batch.sessions.get((self.pk, key))) is None:
            session = self.batch.sessions[self.pk, key] = sessions.read_one(self.pk, key)
        return session

    def counted(self, key: str, since: float, now: float) -> Amount:
        return self.batch.counters.total(key, since)

    def hold(self, call: KeptCall) -> Hold | None:
        if call.hold_row is None:
            return None
        self._approval = Approval.objects.locked().get(pk=call.hold_row)
        return transitions.as_hold(self._approval)

    def held_call(self, hold: Hold) -> tuple[Call, dict[str, Any]] | None:
        try:
            held = payloads.held(self._approval)
        except payloads.Damaged:
            return None
        if self.is_personal:  # A claim is judged with the groups of its own moment.
            held.call.user = self.person
        return held.call, held.args

    def held_shares(self, hold: Hold) -> tuple[Share, ...]:
        return self.batch.counters.held_by(str(self._approval.pk))

    def claimed_verdict(self, hold: Hold) -> Verdict:
        return payloads.verdict(self._approval)

    def pending(self, now: float) -> tuple[int, int]:
        return holding.pending(self.pk)

    def rejection(self, fingerprint: str) -> str | None:
        return holding.rejection(fingerprint)

    def approvals(self, hold: Hold, terms: ApprovalTerms) -> int:
        approval = self._approval
        escalated = approval.escalated and terms.escalate_after is not None
        groups = voters.audience(terms.group or "", terms.escalate_group or "", escalated)
        audience = voters.audience_of(approval) if terms.by == "user" else groups
        return len(voters.counted(approval, audience, not_owner=terms.not_owner))

    def assignee(self, call: Call) -> str | None:
        user = voters.account_named(call.user.id) if call.user else self.agent.owner
        return user.username if user and user.is_active else None

    def grant(self, fingerprints: list[str], taint: Taint) -> int | None:
        return grants.covering(fingerprints, policy=self.policy, taint=taint)

    def definition_diff(self, call: Call, final_tool: str) -> str:
        if not (call.definition or self.has_changed_tools):
            return ""
        return definitions.difference(self.batch, self.pk, call, final_tool)

    def definition_offers(self, call: Call, final_tool: str) -> tuple[str, ...]:
        return definitions.offers(self.pk, call, final_tool) if self.has_changed_tools else ()

    def key_revoked(self, hold: Hold) -> bool:
        return AgentKey.objects.filter(pk=self._approval.key_id or 0, revoked_at__isnull=False).exists()

    def may_be_rolled_back(self) -> bool:
        return rollback_check.suspected()


def lock_agents(digests: Collection[str]) -> list[tuple]:
    """Return a row for each live key among these. Their agents stay locked until the transaction ends."""
    places = marks(len(digests))
    db = database()
    if db.features.has_select_for_update:
        # Two web processes take turns on one agent, so its ids, limits and taint can't race.
        query(_LOCK.format(places), list(digests))
    return query(_READ.format(places), [db.ops.adapt_datetimefield_value(timezone.now()), *digests])
