"""The editor's page, and the requests that it makes while an admin types."""

from typing import Any

import msgspec
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST

from accounts.access import role_required, signed_in
from accounts.lookups import agent_named
from custos.call import Actor, Taint
from custos.errors import Conflict, InvalidInput, RequestFailed
from custos.policy import PolicyError, explain
from policies import adding, diffs, drafts, findings, forms, store
from policies.drafts import Edit
from policies.models import StoredPolicy
from policies.source_text import from_browser

MOST_ROWS_WHILE_TYPING = 200
MOST_STEPS = 200
MOST_REWRITTEN_CHARACTERS = 4000


def posted(request: HttpRequest, name: str) -> Edit:
    if "source" not in request.POST or not (base := request.POST.get("base", "")).isprintable():
        raise InvalidInput("the request holds no policy text")
    return Edit(name, from_browser(request.POST["source"]), base)


def refusal(request: HttpRequest, error: InvalidInput) -> HttpResponse:
    """A fragment, with status 200 so that htmx shows it."""
    message = "Fix the errors in the text first." if isinstance(error, PolicyError) else str(error)
    return render(request, "policies/_refusal.html", {"message": message})


def _state(edit: Edit) -> dict[str, Any]:
    """All that the page shows about the text."""
    found = findings.examine(edit)
    stored = StoredPolicy.objects.filter(name=edit.name).first()
    state: dict[str, Any] = {"name": edit.name, "edit": edit, "findings": found, "stored": stored}
    in_force = store.version(stored.current_hash).sources if stored else []
    if policy := found.policy:
        names = [name for name, _ in policy.sources]
        state["policy"] = policy
        # Finding the rules' lines parses the text again, which a long policy can't afford at each pause.
        short = len(policy.rules) <= MOST_ROWS_WHILE_TYPING
        state["table"] = findings.table(policy, names, most=MOST_ROWS_WHILE_TYPING, lines=short)
        if adding.takes_rules(policy):
            state["places"] = list(adding.places(policy))[:MOST_ROWS_WHILE_TYPING]
    if stored:
        state["diff"] = diffs.between(
            in_force, policy.sources if policy else [("", edit.source), *in_force[1:]]
        )
        if stored.current_hash != edit.base:
            state["overtaken_by"] = stored.history.order_by("pk").last()
            state["their_diff"] = diffs.between(edit.version.sources if edit.version else [], in_force)
    return state


def _page(request: HttpRequest, edit: Edit, refused: RequestFailed | None = None) -> HttpResponse:
    context = _state(edit) | {
        "refused": refused,
        "note": request.POST.get("note", ""),
        "rule_form": forms.RuleForm(),
        "try_form": forms.TryForm(),
        "preview_form": forms.PreviewForm(),
        "preview_at_once": "preview" in request.GET,
    }
    return render(request, "policies/edit.html", context, status=refused.status if refused else 200)


@role_required("admin")
@require_http_methods(["GET", "HEAD", "POST"])
def edit(request: HttpRequest, name: str) -> HttpResponse:
    by = signed_in(request)
    if request.method != "POST":
        return _page(request, drafts.resume(name, by=by))
    edit = posted(request, name)
    if "discard" in request.POST:
        drafts.discard(name, by=by)
        return (
            redirect("policies:edit", name=name) if store.current_hash(name) else redirect("policies:index")
        )
    try:
        if (seen := request.POST.get("rebase", "")) and seen.isprintable():
            drafts.save(Edit(name, edit.text, seen), by=by)
        elif drafts.publish(edit, by=by, note=request.POST.get("note", "").strip()):
            messages.success(request, "Published. The next call is judged by this version.")
        else:
            messages.info(request, "Nothing has changed, so no version was added.")
    except (InvalidInput, Conflict) as error:
        return _page(request, edit, error)
    return redirect("policies:edit", name=name)


@role_required("admin")
@require_POST
def check(request: HttpRequest, name: str) -> HttpResponse:
    edit = posted(request, name)
    drafts.save(edit, by=signed_in(request))
    return render(request, "policies/_checked.html", _state(edit))


@role_required("admin")
@require_POST
def add_rule(request: HttpRequest, name: str) -> HttpResponse:
    edit, form = posted(request, name), forms.RuleForm(request.POST)
    try:
        data = forms.valid(form)
        verb = "hold" if data["decision"] == "needs_approval" else data["decision"]
        rule_id = data["rule_id"] or adding.unused_id(edit, f"{verb} {data['tools']}")
        added = adding.add(edit, {"id": rule_id, **form.rule()}, before=data["before"])
    except InvalidInput as error:
        return refusal(request, error)
    return render(request, "policies/_added.html", {"rule_id": rule_id, "text": added.text})


@role_required("admin")
@require_POST
def try_call(request: HttpRequest, name: str) -> HttpResponse:
    edit, form = posted(request, name), forms.TryForm(request.POST)
    try:
        data = forms.valid(form)
        actor = Actor(data["agent"] or "agent")
        taint: Taint = data["taint"] or "clean"
        found = explain(edit.policy, form.call(), actor=actor, taint=taint)
    except InvalidInput as error:
        return refusal(request, error)
    context = {
        "verdict": found.verdict,
        "steps": found.steps[-MOST_STEPS:],
        "earlier": max(0, len(found.steps) - MOST_STEPS),
        "args": msgspec.json.format(msgspec.json.encode(found.verdict.args)).decode(),
        "most": MOST_REWRITTEN_CHARACTERS,
    }
    return render(request, "policies/_tried.html", context)


@role_required("admin")
@require_POST
def suggest(request: HttpRequest, name: str = "") -> HttpResponse:
    """Add an allow rule to the admin's draft, and open it with its preview."""
    tool, agent, before = (
        request.POST.get(key, "") for key in ("suggest_tool", "suggest_agent", "before_rule")
    )
    if not tool or "\0" in tool + agent:
        raise InvalidInput("a suggestion names a tool and an agent")
    by = signed_in(request)
    edit = drafts.resume(name or agent_named(agent).policy, by=by)
    address = reverse("policies:edit", args=[edit.name])
    try:
        rule = adding.allowing(edit, tool, agent)
        drafts.save(adding.add(edit, rule, before=before), by=by)
    except InvalidInput as error:
        messages.error(request, f"No rule was added. {error}")
        return redirect(address)
    messages.info(request, f"The rule {rule['id']} is in your draft. Nothing changes until you publish it.")
    return redirect(f"{address}?preview")
