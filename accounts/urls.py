"""allauth reverses its own URL names, so its pages stand outside the `accounts` namespace.

Only those listed here exist: there is no sign-up page.
"""

from allauth.account import views as allauth
from allauth.mfa.base import views as mfa
from allauth.mfa.recovery_codes import views as recovery
from allauth.mfa.totp import views as totp
from django.contrib.auth.decorators import login_required
from django.urls import include, path
from django.views.generic import RedirectView

from accounts.agents import api as agents_api
from accounts.agents import session_views as sessions
from accounts.agents import views as agents
from accounts.api import api_urls
from accounts.personal import views as personal
from accounts.signin import claim_views, welcome
from accounts.signin import views as signin
from accounts.signin.oidc import PROVIDER_ID
from accounts.users import api as users_api
from accounts.users import own_account as account
from accounts.users import views as users

pages = [
    path("welcome/<str:secret>/", welcome.welcome, name="welcome"),
    path("login/reset/", signin.reset_password, name="reset_password"),
    path("account/", account.account, name="account"),
    path("account/device/", personal.confirm, name="confirm_device"),
    path("login/device/start", personal.start),
    path("login/device/key", personal.collect),
    path("login/device/revoke", personal.revoke),
    path("account/tokens/", account.issue_token, name="issue_token"),
    path("account/tokens/<int:pk>/revoke/", account.revoke_token, name="revoke_token"),
    path("account/sso/connect/", signin.connect_oidc, name="connect"),
    path("account/sso/disconnect/", account.disconnect, name="disconnect"),
    path("users/", users.index, name="users"),
    path("users/new/", users.add, name="add_user"),
    path("users/<int:pk>/", users.detail, name="user"),
    path("users/<int:pk>/link/", users.link, name="user_link"),
    *(
        path(f"users/<int:pk>/{what}/", users.change, {"what": what}, f"user_{what}")
        for what in users.CHANGES
    ),
    path("users/groups/", users.groups, name="groups"),
    path("users/groups/<int:pk>/delete/", users.delete_group, name="delete_group"),
    path("users/groups/<int:pk>/policy/", users.set_group_policy, name="group_policy"),
    path("users/claims/", claim_views.index, name="claims"),
    path("users/claims/<int:pk>/delete/", claim_views.delete, name="delete_mapping"),
    path("agents/", agents.index, name="agents"),
    path("agents/new/", agents.add, name="add_agent"),
    path("agents/pause/", agents.pause_all, {"paused": True}, "pause_all"),
    path("agents/resume/", agents.pause_all, {"paused": False}, "resume_all"),
    path("agents/<int:pk>/", agents.detail, name="agent"),
    path("agents/<int:pk>/pause/", agents.pause, {"paused": True}, "pause"),
    path("agents/<int:pk>/resume/", agents.pause, {"paused": False}, "resume"),
    path("agents/<int:pk>/keys/", agents.issue_key, name="issue_key"),
    path("agents/keys/<int:pk>/revoke/", agents.revoke_key, name="revoke_key"),
    path("sessions/", sessions.index, name="sessions"),
    path("sessions/timeline/", sessions.detail, name="session"),
    path("sessions/reset/", sessions.reset, name="reset_session"),
]

urlpatterns = [
    path("", include((pages, "accounts"))),
    *api_urls(*agents_api.ENDPOINTS, *users_api.ENDPOINTS),
    path("login/", signin.login, name="account_login"),
    path("login/code/", signin.second_factor, name="mfa_authenticate"),
    path("login/sso/", signin.start_oidc, {"provider_id": PROVIDER_ID}, "openid_connect_login"),
    path("login/sso/callback/", signin.finish_oidc, {"provider_id": PROVIDER_ID}, "openid_connect_callback"),
    path("logout/", allauth.logout, name="account_logout"),
    path("account/password/", signin.change_password, name="account_change_password"),
    path("account/confirm/", allauth.reauthenticate, name="account_reauthenticate"),
    path("account/confirm/code/", mfa.reauthenticate, name="mfa_reauthenticate"),
    path("account/2fa/", login_required(RedirectView.as_view(url="/account/")), name="mfa_index"),
    path("account/2fa/on/", signin.showing_recovery_codes(totp.activate_totp), name="mfa_activate_totp"),
    path("account/2fa/off/", totp.deactivate_totp, name="mfa_deactivate_totp"),
    path("account/2fa/codes/", recovery.view_recovery_codes, name="mfa_view_recovery_codes"),
    path(
        "account/2fa/codes/new/",
        signin.showing_recovery_codes(recovery.generate_recovery_codes),
        name="mfa_generate_recovery_codes",
    ),
]
