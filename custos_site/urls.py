from django.urls import include, path

urlpatterns = [
    path("", include("custos_site.overview.urls")),
    path("", include("decisions.urls")),
    path("", include("approvals.urls")),
    path("", include("approvals.notifications.urls")),
    path("", include("policies.urls")),
    path("", include("accounts.urls")),
    path("", include("ledger.urls")),
]
