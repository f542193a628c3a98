"""An admin's page for the table of claims."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from accounts.access import role_required, signed_in
from accounts.models import ClaimMapping
from accounts.signin.claim_mappings import add_mapping, delete_mapping
from accounts.signin.forms import MappingForm
from accounts.signin.oidc import provider_name
from accounts.views.forms import posted, refusals_on, reported


@role_required("admin")
@require_http_methods(["GET", "POST"])
def index(request: HttpRequest) -> HttpResponse:
    form = MappingForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            add_mapping(**form.cleaned_data, by=signed_in(request))
            return redirect("accounts:claims")
    context = {
        "form": form,
        "rows": ClaimMapping.objects.select_related("group"),
        "provider": provider_name(),
    }
    return render(request, "accounts/claims.html", context)


@role_required("admin")
@require_POST
def delete(request: HttpRequest, pk: int) -> HttpResponse:
    with reported(request, "The row is deleted. People lose what it gave at their next single sign-on."):
        delete_mapping(get_object_or_404(ClaimMapping, pk=pk), by=signed_in(request))
    return redirect("accounts:claims")
