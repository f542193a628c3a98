"""A held call as a Slack message. Others' text goes only into rich text, where Slack reads no markup."""

from typing import Any

from approvals import actions, history
from approvals.models import Approval, State
from approvals.notifications import messages
from approvals.notifications.models import Destination
from approvals.preview import Preview
from custos.text import one_line

Block = dict[str, Any]
LONGEST_REASON = 300


def message_for(call: Approval, destination: Destination | None) -> dict[str, Any]:
    """Return the fields of a message that says how the call stands. Values go only to `destination`."""
    waits = call.current_status == State.PENDING
    verb = " wants to run " if waits else " asked to run "
    title = [_text(call.agent.name, bold=True), _text(verb), _text(call.tool, code=True)]
    if call.server:
        title += [_text(" on "), _text(call.server, code=True)]
    blocks = [_paragraphs(title)]
    if not waits:
        edited = ", with edited arguments" * (call.edited and call.decision == "approve")
        blocks.append(_paragraphs([_text(_sentence(history.outcome_of(call) + edited), bold=True)]))
    elif destination and (preview := messages.preview_for(call, destination)):
        blocks += _details(call, preview)
    else:
        blocks.append(_paragraphs([_text("This call can no longer be decided here.")]))
    link = {"type": "mrkdwn", "text": f"<{messages.link_to(call)}|Open in Custos>", "verbatim": True}
    blocks.append({"type": "context", "elements": [link]})
    # Phones show `text` in their notifications.
    summary = messages.escaped(messages.inert(call.agent.name) + verb + messages.inert(call.tool))
    return {"text": summary, "blocks": blocks, "parse": "none"}


def why_not_approvable(preview: Preview) -> str:
    """Say what a reviewer could not see in the message, or return an empty string."""
    if not preview.shown.all_args:
        return "This message does not show all the arguments, so approve the call in Custos."
    if preview.definition_diff:
        return "This tool's definition has changed. Read the change in Custos, and approve the call there."
    return ""


def _details(call: Approval, preview: Preview) -> list[Block]:
    notes = [messages.facts_of(call, one_line)]
    if reason := call.stated_reason:
        notes.append(_sentence(reason[:LONGEST_REASON] + "…" * (len(reason) > LONGEST_REASON)))
    if passed := actions.passed_limits(call):  # By how much is for the card alone.
        notes.append(f"Approving it goes past a limit: {', '.join(sorted(passed))}.")
    if call.taint != "clean":
        notes.append(f"This session has read untrusted content (taint: {call.taint}).")
    if preview.asked_tool:
        notes.append("The policy rewrote the agent's call. This is what would run.")
    if preview.edited_by:
        notes.append(f"Arguments changed by {preview.edited_by}. Earlier votes no longer count.")
    if votes := call.standing_votes:
        names = ", ".join(vote.name for vote in votes)
        notes.append(f"Approved by {names} ({len(votes)} of {call.quorum}).")
    blocks = [_paragraphs(*([_text(note)] for note in notes))]
    if lines := preview.shown.lines:
        values = {"type": "text", "text": "\n".join(map(one_line, lines))}
        blocks.append(_rich_text({"type": "rich_text_preformatted", "elements": [values]}))
    buttons = [_button(call, "deny", "danger")]
    if obstacle := why_not_approvable(preview):
        blocks.append(_paragraphs([_text(obstacle, italic=True)]))
    else:
        buttons.insert(0, _button(call, "approve", "primary"))
    return [*blocks, {"type": "actions", "elements": buttons}]


def _button(call: Approval, vote: str, style: str) -> Block:
    label = {"type": "plain_text", "text": vote.title()}
    value = f"{call.pk} {call.args_hash}"
    return {"type": "button", "action_id": vote, "text": label, "style": style, "value": value}


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:].removesuffix(".") + "."


def _text(text: str, **style: bool) -> Block:
    return {"type": "text", "text": one_line(text)} | ({"style": style} if style else {})


def _paragraphs(*paragraphs: list[Block]) -> Block:
    return _rich_text(*({"type": "rich_text_section", "elements": each} for each in paragraphs))


def _rich_text(*elements: Block) -> Block:
    return {"type": "rich_text", "elements": list(elements)}
