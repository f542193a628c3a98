from django.urls import path

from approvals.notifications import views

app_name = "notifications"
urlpatterns = [
    path("notifications/", views.index, name="index"),
    path("notifications/new/<str:kind>/", views.add, name="add"),
    path("notifications/<int:pk>/", views.detail, name="detail"),
    path("notifications/<int:pk>/secret/", views.new_secret, name="secret"),
    *(path(f"notifications/<int:pk>/{name}/", views.act, {"button": name}, name) for name in views.BUTTONS),
]
