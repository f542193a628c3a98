"""The Tools page: admins see what MCP servers offer, accept changes, and draft a policy from the tools."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.access import role_required, signed_in
from custos.errors import Conflict, InvalidInput
from custos.text import one_line
from custos.tools.drafting import draft
from decisions import definitions, known_tools
from decisions.models import ToolDefinition
from policies import drafts

CHANGES_SHOWN = 20


@require_safe
@role_required("admin")
def tools(request: HttpRequest) -> HttpResponse:
    waiting = definitions.waiting()
    shown = ToolDefinition.objects.filter(pk__in=list(waiting)[:CHANGES_SHOWN]).order_by("server", "name")
    page = Paginator(known_tools.accepted(), 100).get_page(request.GET.get("page"))
    context = {
        "changes": [(row, waiting[row.pk], definitions.diff(row)) for row in shown],
        "more_changes": max(0, len(waiting) - CHANGES_SHOWN),
        "page": page,
        "listed": known_tools.listed(list(page)),
        "records_counted": known_tools.RECORDS_COUNTED,
    }
    return render(request, "decisions/tools.html", context)


@require_POST
@role_required("admin")
def accept(request: HttpRequest, pk: int) -> HttpResponse:
    row = get_object_or_404(ToolDefinition, pk=pk)
    try:
        definitions.accept(row, request.POST.get("definition", ""), by=signed_in(request))
        messages.success(request, f"Accepted the new definition of {one_line(row.name)}.")
    except Conflict as error:
        messages.error(request, str(error))
    return redirect("decisions:tools")


@require_POST
@role_required("admin")
def draft_policy(request: HttpRequest) -> HttpResponse:
    name = request.POST.get("name", "").strip()
    tools = known_tools.as_known(known_tools.accepted()[: known_tools.MOST_TOOLS])
    try:
        drafts.begin(name, "", text=draft(tools, name), by=signed_in(request))
    except (Conflict, InvalidInput) as error:
        messages.error(request, f"No draft was made: {error}.")
        return redirect("decisions:tools")
    return redirect("policies:edit", name=name)
