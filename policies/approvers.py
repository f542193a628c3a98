"""Who would decide a held call, in words."""

from django.utils.text import get_text_list

from accounts.lookups import reviewers
from accounts.models import Agent
from custos.call import Call
from custos.policy import ApprovalTerms

MOST_NAMES = 10


def terms_in_words(terms: ApprovalTerms) -> str:
    """Return a phrase such as "2 reviewers of finance, not the owner, within 15 min"."""
    who = f"{terms.quorum} reviewer{'s' * (terms.quorum > 1)}" + (f" of {terms.group}" if terms.group else "")
    parts = ["the call’s user" if terms.by == "user" else who]
    parts += ["not the owner"] * terms.not_owner
    parts.append(f"within {_duration(terms.timeout)}")
    if terms.escalate_after is not None:
        parts.append(f"also {terms.escalate_group} after {_duration(terms.escalate_after)}")
    if terms.remember and terms.permits_grants:
        uses = f" or {terms.remember.max_uses} uses" if terms.remember.max_uses else ""
        parts.append(f"may be remembered for {_duration(terms.remember.max_seconds)}{uses}")
    if terms.lasts == "until_new_content":
        parts.append("a yes lasts until new content is read")
    if terms.show:
        parts.append(f"notifications show {' and '.join('.'.join(path) for path in terms.show)}")
    return ", ".join(parts)


def who_would_approve(terms: ApprovalTerms, call: Call, agent_name: str) -> str:
    """Name the people who could approve this call now."""
    agent = Agent.objects.filter(name=agent_name).select_related("owner").first()
    owner = agent.owner.username if agent and agent.owner else None
    if terms.by == "user":
        if name := call.user.id if call.user else owner:
            return f"{name} would be asked."
        return (
            "A client that can ask would ask its user. Otherwise the agent’s owner is asked, if it has one."
        )
    barred = owner if terms.not_owner else None
    names = _reviewers(terms.group, barred, call)
    said = f"{_listed(names)} could approve it." if names else "Nobody could approve it."
    if names and len(names) < terms.quorum:
        said = f"Only {_listed(names)} could approve it, which is too few."
    if terms.escalate_group:
        later = _reviewers(terms.escalate_group, barred, call)
        said += f" Once it escalates, so could {_listed(later)}." if later else " Escalating adds nobody."
    return said


def _reviewers(group: str | None, barred: str | None, call: Call) -> list[str]:
    users = reviewers([group or ""]).exclude(username=barred or "").order_by("username")
    return [user.username for user in users if not (call.user and user.is_named_by(call.user.id))]


def _listed(names: list[str]) -> str:
    more = [f"{len(names) - MOST_NAMES} more"] if len(names) > MOST_NAMES else []
    return str(get_text_list([*names[:MOST_NAMES], *more], "or"))


def _duration(seconds: float) -> str:
    if seconds >= 3600 and not seconds % 3600:
        return f"{seconds / 3600:g} h"
    return f"{seconds / 60:g} min" if seconds >= 60 else f"{seconds:g} s"
