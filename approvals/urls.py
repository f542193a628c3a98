from django.urls import path

from approvals import api
from approvals.views import history, queue, votes

app_name = "approvals"
urlpatterns = [
    path("api/v1/approvals", api.pending, name="api_pending"),
    path("api/v1/approvals/<int:approval_id>/votes", api.votes, name="api_votes"),
    path("approvals/", queue.queue, name="queue"),
    path("approvals/<int:approval_id>/", queue.detail, name="detail"),
    path("approvals/<int:approval_id>/arguments/", queue.arguments, name="arguments"),
    path("approvals/<int:approval_id>/editor/", queue.editor, name="editor"),
    path("approvals/<int:approval_id>/vote/", votes.vote, name="vote"),
    path("approvals/history/", history.history, name="history"),
    path("approvals/denials/", history.denials, name="denials"),
    path("approvals/<int:approval_id>/lift/", history.lift, name="lift"),
    path("approvals/grants/", history.grant_list, name="grants"),
    path("approvals/grants/<int:grant_id>/revoke/", history.revoke, name="revoke"),
]
