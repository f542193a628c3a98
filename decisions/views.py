"""The page where admins accept changed tool definitions."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from accounts.access import role_required, signed_in
from custos.errors import Conflict
from custos.text import one_line
from decisions import definitions
from decisions.models import ToolDefinition

CHANGES_SHOWN = 20


@require_safe
@role_required("admin")
def tools(request: HttpRequest) -> HttpResponse:
    rows = ToolDefinition.objects.select_related("agent").order_by("agent__name", "server", "name")
    changed = rows.exclude(offered_hash="")
    settled = rows.filter(offered_hash="").defer("accepted", "offered")
    context = {
        "changes": [(row, definitions.diff(row)) for row in changed[:CHANGES_SHOWN]],
        "more_changes": max(0, changed.count() - CHANGES_SHOWN),
        "settled": Paginator(settled, 100).get_page(request.GET.get("page")),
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
