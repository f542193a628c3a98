"""Adding, changing, moving and removing a draft's rules, limits and tests. Each answers with the new text."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import retarget

from accounts.access import role_required, signed_in
from accounts.lookups import agent_named
from custos.errors import InvalidInput
from policies import adding, drafts, entries, forms, placing
from policies.call_forms import TestForm
from policies.drafts import Edit
from policies.entries import Section
from policies.limit_form import LimitForm
from policies.rule_form import AUTOMATIC, RuleForm, place_choices
from policies.splicing import is_same
from policies.views.editing import posted, refusal

_SECTIONS: dict[str, Section] = {"rules": "rules", "limits": "limits", "tests": "tests"}


def _edited(request: HttpRequest, edit: Edit, done: str, rule_id: str = "", **more: Any) -> HttpResponse:
    context = {"done": done, "text": edit.text, "rule_id": rule_id, **more}
    if rule_id:
        context["overlaps"] = placing.overlaps(edit.policy, rule_id)
    return render(request, "policies/_edited.html", context)


@role_required("admin")
@require_POST
def add_rule(request: HttpRequest, name: str) -> HttpResponse:
    """With `propose`, only say where the rule would go."""
    edit, form, proposing = posted(request, name), RuleForm(request.POST), "propose" in request.POST
    try:
        data = forms.valid(form)
        verb = "hold" if data["decision"] == "needs_approval" else data["decision"]
        rule = form.rule(data["rule_id"] or adding.unused_id(edit, f"{verb} {data['tools']}"), edit.policy)
        if data["place"] == AUTOMATIC:
            before = placing.proposed_place(edit.policy, adding.add(edit, rule).policy.rules[-1])
        else:
            before = data["place"].partition(" ")[2]
        added = adding.add(edit, rule, before=before)
    except InvalidInput as error:
        return HttpResponse() if proposing else refusal(request, error)
    place = f"before `{before}`" if before else "after all rules"
    if proposing:
        return _edited(request, added, f"It would go {place}.", rule["id"], text=None)
    return _edited(request, added, f"Added `{rule['id']}` to your draft, {place}.", rule["id"])


@role_required("admin")
@require_POST
def entry(request: HttpRequest, name: str) -> HttpResponse:
    """`do` is a verb, a section and an entry's key, with spaces between. A new entry has no key."""
    edit = posted(request, name)
    verb, _, rest = request.POST.get("do", "").partition(" ")
    word, _, key = rest.partition(" ")
    try:
        if (section := _SECTIONS.get(word)) is None or verb not in ("open", "save", "up", "down", "remove"):
            raise InvalidInput("The page asked for a change that the editor does not know. Reload it.")
        with_form = _limit if section == "limits" else _test
        if section == "rules":
            adding.require_own_format(edit)
        elif not key and verb in ("open", "save"):
            return with_form(request, edit, verb, None)
        index = entries.index_of(edit.policy, section, key)
        if verb in ("open", "save"):
            return (_rule if section == "rules" else with_form)(request, edit, verb, index)
        subject = f"`{key}`" if section != "tests" else "the test"
        if verb == "remove":
            return _edited(
                request, entries.remove(edit, section, index), f"Removed {subject} from your draft."
            )
        moved = entries.move(edit, section, index, index + (1 if verb == "down" else -1))
        done = f"Moved {subject} {verb}." if moved.text != edit.text else "It can't move any further."
        return _edited(request, moved, done, key if section == "rules" else "")
    except InvalidInput as error:
        return refusal(request, error)


def _opened(request: HttpRequest, edit: Edit, template: str, **context: Any) -> HttpResponse:
    saving = "save " + request.POST["do"].partition(" ")[2]
    return retarget(render(request, template, {"name": edit.name, "saving": saving, **context}), "#entry")


def _rule(request: HttpRequest, edit: Edit, verb: str, index: int) -> HttpResponse:
    original = entries.written(edit, "rules")[index]
    if verb == "open":
        form, places = RuleForm(None, original), place_choices(edit.policy, original["id"])
        return _opened(request, edit, "policies/_change_rule.html", form=form, places=places)
    form = RuleForm(request.POST, original)
    data = forms.valid(form)
    rule = form.rule(data["rule_id"] if form.changed("rule_id") else original["id"], edit.policy)
    changed = entries.change(edit, "rules", index, rule)
    if data["place"] != AUTOMATIC:
        ahead_of = adding.position(edit.policy, data["place"].partition(" ")[2])
        to = len(entries.written(edit, "rules")) if ahead_of is None else ahead_of
        changed = entries.move(changed, "rules", index, to - (to > index))
    done = f"Changed `{rule['id']}` in your draft." if changed.text != edit.text else "Nothing was changed."
    return _edited(request, changed, done, rule["id"])


def _limit(request: HttpRequest, edit: Edit, verb: str, index: int | None) -> HttpResponse:
    original = {} if index is None else entries.written(edit, "limits")[index]
    form = LimitForm(request.POST if verb == "save" else None, original)
    if verb == "open":
        return _opened(request, edit, "policies/_change_limit.html", form=form)
    data = forms.valid(form)
    name = data["limit_id"] if form.changed("limit_id") else original.get("id")
    limit = form.limit(name or adding.unused_id(edit, f"limit {data['tools']}"))
    if index is None:
        return _edited(
            request, entries.insert(edit, "limits", limit), f"Added `{limit['id']}` to your draft."
        )
    anew = " Under its new id it counts from nothing." if limit["id"] != original["id"] else ""
    changed = entries.change(edit, "limits", index, limit)
    return _edited(request, changed, f"Changed `{limit['id']}` in your draft.{anew}")


def _test(request: HttpRequest, edit: Edit, verb: str, index: int | None) -> HttpResponse:
    original = {} if index is None else entries.written(edit, "tests")[index]
    form = TestForm(request.POST if verb == "save" else None, edit.policy, original)
    if verb == "open":
        return _opened(request, edit, "policies/_change_test.html", form=form)
    forms.valid(form)
    if index is None:
        return _edited(request, entries.insert(edit, "tests", form.test()), "Added the test to your draft.")
    return _edited(
        request, entries.change(edit, "tests", index, form.test()), "Changed the test in your draft."
    )


@role_required("admin")
@require_POST
def suggest(request: HttpRequest, name: str = "") -> HttpResponse:
    """Add an allow rule to the admin's draft, unless it is there, and open the draft with its preview."""
    tool, agent, before = (
        request.POST.get(key, "") for key in ("suggest_tool", "suggest_agent", "before_rule")
    )
    if not tool or "\0" in tool + agent:
        raise InvalidInput("a suggestion names a tool and an agent")
    by = signed_in(request)
    edit = drafts.resume(name or agent_named(agent).policy, by=by)
    address = reverse("policies:edit", args=[edit.name])
    try:
        adding.require_own_format(edit)
        rule = adding.allowing(edit, tool, agent)
        for other in entries.written(edit, "rules"):
            if is_same(other | {"id": rule["id"]}, rule):
                messages.info(request, f"The rule {other['id']} is already in your draft.")
                return redirect(f"{address}?preview")
        drafts.save(adding.add(edit, rule, before=before), by=by, seen=edit.digest)
    except InvalidInput as error:
        messages.error(request, f"No rule was added. {error}")
        return redirect(address)
    messages.info(request, f"The rule {rule['id']} is in your draft. Nothing changes until you publish it.")
    return redirect(f"{address}?preview")
