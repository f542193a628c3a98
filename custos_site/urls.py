from django.urls import include, path

from custos_site.operations import openapi

urlpatterns = [
    path("", include("custos_site.overview.urls")),
    path("api/v1/openapi.json", openapi.view, name="openapi"),
    path("", include("decisions.urls")),
    path("", include("approvals.urls")),
    path("", include("approvals.notifications.urls")),
    path("", include("policies.urls")),
    path("", include("accounts.urls")),
    path("", include("ledger.urls")),
    path("", include("custos_site.ledger_api")),
]
