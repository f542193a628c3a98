"""The list of policies, a version, and a policy's history."""

from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count, Max
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.access import role_required, signed_in
from accounts.models import ROLES, Agent
from accounts.views.forms import PAGE_SIZE
from custos.errors import Conflict, InvalidInput, NotFound
from policies import actions, checks, diffs, drafts, findings, forms, store
from policies.importers import ImportGraph
from policies.models import Draft, Publication, StoredPolicy
from policies.source_text import as_text
from policies.views.editing import announce

PUBLICATIONS_PER_PAGE = 25


@role_required(*ROLES)
@require_safe
def index(request: HttpRequest) -> HttpResponse:
    return _index(request, forms.NewPolicyForm())


def _index(request: HttpRequest, form: forms.NewPolicyForm, status: int = 200) -> HttpResponse:
    user = signed_in(request)
    agents = dict(Agent.objects.values_list("policy").annotate(Count("pk")))
    drafted = set(
        Draft.objects.filter(author=user.username).values_list("name", flat=True) if user.is_admin else ()
    )
    newest = Publication.objects.values("policy").annotate(last=Max("pk")).values("last")
    latest = Publication.objects.filter(pk__in=newest)
    listed = latest.select_related("policy").order_by("policy__name")
    page = Paginator(listed, PAGE_SIZE).get_page(request.GET.get("page"))
    rows = [{"policy": last.policy, "last": last, "agents": agents.get(last.policy.name, 0)} for last in page]
    published = StoredPolicy.objects.filter(name__in=drafted).values_list("name", flat=True)
    unpublished = sorted(drafted.difference(published)) if page.number == 1 else []
    context = {"page": page, "rows": rows, "drafted": drafted, "unpublished": unpublished, "form": form}
    context["changing"] = checks.changes_of_meaning([last.policy.name for last in page])
    context["outdated"] = ImportGraph().outdated
    return render(request, "policies/index.html", context, status=status)


@role_required("admin")
@require_POST
def new(request: HttpRequest) -> HttpResponse:
    form = forms.NewPolicyForm(request.POST)
    if form.is_valid():
        name = form.cleaned_data["name"]
        try:
            drafts.begin(name, form.cleaned_data["starter"], by=signed_in(request))
            return redirect("policies:edit", name=name)
        except (InvalidInput, Conflict) as error:
            form.add_error("name", str(error))
    return _index(request, form, status=400)


@role_required(*ROLES)
@require_safe
def version(request: HttpRequest, hash: str) -> HttpResponse:
    shown = store.version(hash)
    sources = shown.sources
    context: dict[str, Any] = {
        "name": shown.policy.name,
        "stored": shown.policy,
        "version": shown,
        "last": shown.policy.history.filter(hash=hash).order_by("pk").last(),
        "texts": [(name, as_text(data)) for name, data in sources],
    }
    try:
        context["policy"] = policy = store.by_hash(hash)
        context["table"] = findings.table(policy, [name for name, _ in sources])
    except InvalidInput as error:
        context["unloadable"] = str(error)
    return render(request, "policies/version.html", context)


@role_required(*ROLES)
@require_safe
def history(request: HttpRequest, name: str) -> HttpResponse:
    stored = store.named(name)
    page = Paginator(stored.history.order_by("-pk"), PUBLICATIONS_PER_PAGE).get_page(request.GET.get("page"))
    return render(request, "policies/history.html", {"name": name, "stored": stored, "page": page})


@role_required(*ROLES)
@require_safe
def changes(request: HttpRequest, pk: int) -> HttpResponse:
    publication = Publication.objects.filter(pk=pk).first()
    if publication is None:
        raise NotFound("there is no such publication")
    before = store.version(publication.previous_hash).sources if publication.previous_hash else []
    found = diffs.between(before, store.version(publication.hash).sources)
    return render(request, "policies/_diff.html", {"diff": found})


@role_required("admin")
@require_POST
def roll_back(request: HttpRequest, hash: str) -> HttpResponse:
    name = store.version(hash).policy.name
    try:
        note, base = request.POST.get("note", "").strip(), request.POST.get("base", "")
        if actions.roll_back(hash, by=signed_in(request), note=note, base=base):
            announce(request, "Rolled back.", name)
        else:
            messages.info(request, "This version is already in force.")
    except (InvalidInput, Conflict) as error:
        messages.error(request, f"Nothing was rolled back: {error}.")
    return redirect("policies:history", name=name)


@role_required("admin")
@require_POST
def republish(request: HttpRequest, name: str) -> HttpResponse:
    try:
        if actions.republish_importers(name, by=signed_in(request)):
            announce(request, "Republished.", name)
        else:
            messages.info(request, "Every importer has this version already.")
    except (InvalidInput, Conflict) as error:
        messages.error(request, f"Nothing was republished: {error}.")
    return redirect("policies:version", hash=store.current_hash(name))
