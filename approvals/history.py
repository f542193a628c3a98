"""What happened to a held call, in order and in words."""

from approvals import payloads
from approvals.models import Approval, HistoryEntry, State, Vote, encrypt_text
from approvals.preview import clipped_definition
from approvals.transitions import TOPIC
from custos_base.wakeups import wake


def timeline(approval: Approval) -> list[Vote | HistoryEntry]:
    """Return the call's votes, edits and escalations, oldest first."""
    steps: list[Vote | HistoryEntry] = [*approval.history.all(), *approval.votes.all()]
    return sorted(steps, key=lambda step: step.cast_at if isinstance(step, Vote) else step.at)


def note(approval: Approval, kind: HistoryEntry.Kind, *, name: str, detail: str = "") -> None:
    approval.history.create(kind=kind, name=name, encrypted_detail=encrypt_text(approval.pk, detail))


def note_accepted_tool(agent_id: int, server: str, tool: str, *, diff: str, by: str) -> None:
    """Tell the waiting cards that show this change to a tool that an admin has accepted it."""
    for approval in Approval.objects.filter(agent_id=agent_id, server=server).waiting().locked():
        try:
            preview = payloads.preview(approval)
        except payloads.Damaged:
            continue
        if tool in (approval.tool, preview.asked_tool) and preview.definition_diff == clipped_definition(
            diff
        ):
            note(approval, HistoryEntry.Kind.ACCEPT, name=by)
            approval.revision += 1
            approval.save(update_fields=["revision"])
            wake(TOPIC, [approval.pk])


def outcome_of(approval: Approval) -> str:
    """Say what became of a call that has left a queue."""
    status = approval.current_status
    if approval.decision:
        votes = [vote for vote in approval.standing_votes if vote.choice == approval.decision]
        verb = State.APPROVED if approval.decision == "approve" else State.REJECTED
        sequel: dict[str, str] = {
            State.DENIED: f", then denied at the claim: {approval.ending}",
            State.EXPIRED: ", but not claimed in time",
            State.CANCELLED: ", then cancelled by the agent",
        }
        return f"{verb} by {', '.join(vote.name for vote in votes)}{sequel.get(status, '')}"
    if status == State.PENDING:
        return "still waiting, but not in this list"
    return "cancelled by the agent" if status == State.CANCELLED else "expired before anyone decided"
