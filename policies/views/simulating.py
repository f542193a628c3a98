"""Previews, the input log and exact replays. For admins only: they reach kept arguments."""

import msgspec
from django.contrib import messages
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from accounts.access import role_required, signed_in
from custos.errors import InvalidInput, NotFound
from custos.evidence.report import Replayed
from policies import actions, forms, inputs, recorded_calls, simulations, store
from policies.models import Simulation
from policies.preview import Preview
from policies.views.editing import posted, refusal

DEFAULT_KEEP_DAYS = 7
MOST_SHOWN_CHARACTERS = 20_000


def _shown(request: HttpRequest, simulation: Simulation) -> HttpResponse:
    shape = Preview if simulation.kind == Simulation.Kind.PREVIEW else Replayed
    report = simulation.report and msgspec.convert(simulation.report, shape)
    return render(request, "policies/_simulation.html", {"simulation": simulation, "report": report})


def _own(request: HttpRequest, pk: int) -> Simulation | None:
    return Simulation.objects.defer("packed_files").filter(pk=pk, author=signed_in(request).username).first()


@role_required("admin")
@require_POST
def preview(request: HttpRequest, name: str) -> HttpResponse:
    try:
        hours = forms.valid(forms.PreviewForm(request.POST))["hours"]
        draft = posted(request, name).policy
    except InvalidInput as error:
        return refusal(request, error)
    return _shown(request, simulations.start_preview(draft, hours, by=signed_in(request)))


@role_required("admin")
@require_POST
def replay(request: HttpRequest, name: str) -> HttpResponse:
    return _shown(request, simulations.start_replay(store.named(name).name, by=signed_in(request)))


@role_required("admin")
@require_safe
def simulation(request: HttpRequest, pk: int) -> HttpResponse:
    if found := _own(request, pk):
        return _shown(request, found)
    return refusal(request, InvalidInput("A newer run has replaced this one."))


@role_required("admin")
@require_safe
def kept_input(request: HttpRequest, pk: int, seq: int) -> HttpResponse:
    """The arguments of a call that the admin's own preview lists."""
    found = _own(request, pk)
    groups = (found and found.report or {}).get("groups", ())
    group = next((one for one in groups if any(example["seq"] == seq for example in one["examples"])), None)
    if not found or not group:
        raise NotFound("this call is not in a preview of yours")
    text = ""
    for page, kept in recorded_calls.pages(group.get("policy") or found.name, [seq]):
        if page and (call := page[0][1].input(kept)):
            text = msgspec.json.format(msgspec.json.encode(call.args)).decode()
    context = {"text": text[:MOST_SHOWN_CHARACTERS], "more": max(0, len(text) - MOST_SHOWN_CHARACTERS)}
    return render(request, "policies/_input.html", context)


@role_required("admin")
@require_http_methods(["GET", "HEAD", "POST"])
def input_log(request: HttpRequest, name: str) -> HttpResponse:
    stored, by = store.named(name), signed_in(request)
    form = forms.InputLogForm(
        request.POST if request.method == "POST" else None,
        initial={"days": stored.keep_inputs_days or DEFAULT_KEEP_DAYS},
    )
    if "off" in request.POST or form.is_valid():
        days = None if "off" in request.POST else form.cleaned_data["days"]
        actions.set_input_log(name, days, by=by)
        said = "The input log is on." if days else "The input log is off, and what it held is being erased."
        messages.success(request, said)
        return redirect("policies:inputs", name=name)
    context = {
        "name": name,
        "stored": stored,
        "form": form,
        **inputs.retained(name).aggregate(kept=Count("at")),
    }
    return render(request, "policies/inputs.html", context, status=400 if form.errors else 200)
