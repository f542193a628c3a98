from django.urls import path

from accounts.api import api_urls
from approvals.notifications import api, views
from approvals.notifications.slack import views as slack

app_name = "notifications"
urlpatterns = [
    path("notifications/", views.index, name="index"),
    path("notifications/new/<str:kind>/", views.add, name="add"),
    path("notifications/<int:pk>/", views.detail, name="detail"),
    path("notifications/<int:pk>/secret/", views.new_secret, name="secret"),
    path("notifications/slack/", slack.app, name="slack_app"),
    path("notifications/slack/remove/", slack.remove, name="slack_remove"),
    path("notifications/slack/unlink/<int:pk>/", slack.unlink, name="slack_unlink"),
    path("account/slack/", slack.account, name="slack_account"),
    path("account/slack/code/", slack.new_code, name="slack_code"),
    *(path(f"notifications/<int:pk>/{name}/", views.act, {"button": name}, name) for name in views.BUTTONS),
    *api_urls(*api.ENDPOINTS),
]
