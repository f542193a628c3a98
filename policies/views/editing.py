"""The editor's page, and the requests that it makes while an admin types."""

from collections import Counter
from functools import partial
from typing import Any

import msgspec
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.text import get_text_list
from django.views.decorators.http import require_http_methods, require_POST

from accounts.access import role_required, signed_in
from custos.errors import Conflict, InvalidInput, RequestFailed
from custos.lifecycle.sequences import Sequence
from custos.policy import PolicyError, PolicyTest
from policies import adding, checks, diffs, drafts, findings, forms, store
from policies.approvers import terms_in_words, who_would_approve
from policies.call_forms import TryForm
from policies.drafts import Edit
from policies.importers import ImportGraph
from policies.models import StoredPolicy
from policies.rule_form import RuleForm, place_choices
from policies.source_text import from_browser

MOST_ROWS_WHILE_TYPING = 200
MOST_STEPS = 200
MOST_NAMES = 1000
MOST_REWRITTEN_CHARACTERS = 4000


def posted(request: HttpRequest, name: str) -> Edit:
    if "source" not in request.POST or not (base := request.POST.get("base", "")).isprintable():
        raise InvalidInput("the request holds no policy text")
    return Edit(name, from_browser(request.POST["source"]), base)


def refusal(request: HttpRequest, error: InvalidInput) -> HttpResponse:
    """A fragment, with status 200 so that htmx shows it."""
    message = "Fix the errors in the text first." if isinstance(error, PolicyError) else str(error)
    return render(request, "policies/_refusal.html", {"message": message})


def announce(request: HttpRequest, done: str, name: str) -> None:
    """Say whose calls the version that has just come into force will judge."""
    graph = ImportGraph()
    if behind := graph.left_behind(name):
        who = get_text_list(list(behind), "and")
        messages.warning(
            request, f"{done} The agents of {who} are still judged by the version imported before."
        )
    elif importers := graph.importers(name):
        who = get_text_list(list(importers), "and")
        messages.success(request, f"{done} The next call is judged by this version, also under {who}.")
    else:
        messages.success(request, f"{done} The next call is judged by this version.")


def _state(request: HttpRequest, edit: Edit, refused: RequestFailed | None = None) -> dict[str, Any]:
    """Return all that the page shows about the text."""
    found = findings.examine(edit)
    stored = StoredPolicy.objects.filter(name=edit.name).first()
    state: dict[str, Any] = {"name": edit.name, "edit": edit, "findings": found, "stored": stored}
    state |= {"refused": refused, "seen": edit.digest, "places": place_choices(found.policy)}
    if refused and refused.code in ("draft_changed", "too_large"):
        state["seen"] = request.POST.get("seen", "")
    if refused and refused.code == "draft_changed":
        state["other_tab"] = other = drafts.resume(edit.name, by=signed_in(request))
        state["other_tab_diff"] = diffs.between([("", other.source)], [("", edit.source)])
    in_force = store.version(stored.current_hash).sources if stored else []
    if policy := found.policy:
        names = [name for name, _ in policy.sources]
        state["policy"] = policy
        # Finding the rules' lines parses the text again, which a long policy can't afford at each pause.
        short = len(policy.rules) <= MOST_ROWS_WHILE_TYPING
        state["table"] = findings.table(policy, names, most=MOST_ROWS_WHILE_TYPING, lines=short)
        state["takes_rules"] = adding.takes_rules(policy)
        state["tests"] = findings.test_rows(policy, found.tests, most=MOST_ROWS_WHILE_TYPING)
    if stored:
        state["diff"] = diffs.between(
            in_force, policy.sources if policy else [("", edit.source), *in_force[1:]]
        )
        if stored.current_hash != edit.base:
            state["overtaken_by"] = stored.history.order_by("pk").last()
            state["their_diff"] = diffs.between(edit.version.sources if edit.version else [], in_force)
    return state


def _page(request: HttpRequest, edit: Edit, refused: RequestFailed | None = None) -> HttpResponse:
    tools = checks.known_tools(edit.name)
    context = _state(request, edit, refused) | {
        "names": {
            forms.TOOL_NAMES: sorted({tool.name for tool in tools})[:MOST_NAMES],
            forms.ARGUMENT_NAMES: sorted({name for tool in tools for name in tool.arguments})[:MOST_NAMES],
        },
        "importers": ImportGraph().importers(edit.name),
        "with_importers": request.method != "POST" or "with_importers" in request.POST,
        "note": request.POST.get("note", ""),
        "rule_form": RuleForm(),
        "try_form": TryForm(),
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
    edit, seen = posted(request, name), request.POST.get("seen")
    try:
        if "discard" in request.POST:
            drafts.discard(name, by=by, seen=seen)
            if not store.current_hash(name):
                return redirect("policies:index")
        elif "overwrite" in request.POST:
            drafts.save(edit, by=by, seen=request.POST["overwrite"])
        elif (base := request.POST.get("rebase", "")) and base.isprintable():
            drafts.save(Edit(name, edit.text, base), by=by, seen=seen)
        else:
            note, together = request.POST.get("note", "").strip(), "with_importers" in request.POST
            if drafts.publish(edit, by=by, note=note, seen=seen, with_importers=together):
                announce(request, "Published.", name)
            else:
                messages.info(request, "Nothing has changed, so no version was added.")
    except (InvalidInput, Conflict) as error:
        return _page(request, edit, error)
    return redirect("policies:edit", name=name)


@role_required("admin")
@require_POST
def check(request: HttpRequest, name: str) -> HttpResponse:
    edit = posted(request, name)
    try:
        drafts.save(edit, by=signed_in(request), seen=request.POST.get("seen"))
    except Conflict as error:
        return render(request, "policies/_checked.html", _state(request, edit, error))
    return render(request, "policies/_checked.html", _state(request, edit))


@role_required("admin")
@require_POST
def try_call(request: HttpRequest, name: str) -> HttpResponse:
    edit, form = posted(request, name), TryForm(request.POST)
    try:
        forms.valid(form)
        tried, sequence = form.tried(), Sequence(edit.policy, session="tried")
        earlier = [(step, _make(sequence, step)) for step in tried.earlier]
        sequence.now += tried.wait
        found = sequence.explain(tried.call, actor=tried.actor, taint=tried.taint)
    except InvalidInput as error:
        return refusal(request, error)
    context = {
        "verdict": found.verdict,
        "earlier_calls": earlier,
        "steps": found.steps[-MOST_STEPS:],
        "earlier": max(0, len(found.steps) - MOST_STEPS),
        "args": msgspec.json.format(msgspec.json.encode(found.verdict.args)).decode(),
        "most": MOST_REWRITTEN_CHARACTERS,
    }
    if terms := found.verdict.approval:
        context["terms"] = terms_in_words(terms)
        context["approvers"] = who_would_approve(terms, tried.call, tried.actor.id)
    return render(request, "policies/_tried.html", context)


def _make(sequence: Sequence, step: PolicyTest) -> dict[str, int]:
    """Make an earlier call as often as it says, and return how often it got each decision."""
    sequence.now += step.wait
    make = partial(sequence.make, step.call, actor=step.actor, taint=step.taint)
    made = (make(outcome=step.outcome, approved=step.approved) for _ in range(step.times))
    return dict(Counter(judgement.verdict.decision for judgement in made))
