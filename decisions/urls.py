from django.urls import path

from accounts.api import api_urls
from decisions import api, views

app_name = "decisions"
urlpatterns = [
    path("tools/", views.tools, name="tools"),
    path("tools/draft/", views.draft_policy, name="draft_policy"),
    path("tools/<int:pk>/accept/", views.accept, name="accept"),
    *api_urls(*api.ENDPOINTS),
]
