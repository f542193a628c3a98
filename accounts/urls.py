"""allauth reverses its own URL names, so its pages stand outside the `accounts` namespace.

Only those listed here exist: there is no sign-up page.
"""

from allauth.account import views as allauth
from django.urls import include, path

from accounts.views import welcome

pages = [
    path("welcome/<str:secret>/", welcome.welcome, name="welcome"),
    path("account/", allauth.password_change, name="account"),
]

urlpatterns = [
    path("", include((pages, "accounts"))),
    path("login/", allauth.login, name="account_login"),
    path("logout/", allauth.logout, name="account_logout"),
]
