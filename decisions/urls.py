from django.urls import path

from decisions import views

app_name = "decisions"
urlpatterns = [
    path("tools/", views.tools, name="tools"),
    path("tools/draft/", views.draft_policy, name="draft_policy"),
    path("tools/<int:pk>/accept/", views.accept, name="accept"),
]
