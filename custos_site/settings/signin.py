"""Signing in: passwords, browser sessions, throttling, mail and OpenID Connect."""

import os
from urllib.parse import urlsplit

from custos.errors import InvalidInput
from custos_site.settings import values
from custos_site.settings.network import CUSTOS_PUBLIC_URL

SIGNIN_APPS = [
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
]
SIGNIN_MIDDLEWARE = ["allauth.account.middleware.AccountMiddleware", "accounts.middleware.PageErrors"]
SIGNIN_CONTEXT_PROCESSORS: list[str] = []

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator", "OPTIONS": options}
    for name, options in [
        ("MinimumLength", {"min_length": 12}),
        ("CommonPassword", {}),
        ("NumericPassword", {}),
        ("UserAttributeSimilarity", {}),
    ]
]
LOGIN_URL = ACCOUNT_LOGOUT_REDIRECT_URL = "/login/"
LOGIN_REDIRECT_URL = "/"
SESSION_ENGINE = "accounts.signin.stores"
SESSION_COOKIE_AGE = values.number("CUSTOS_SESSION_HOURS", 7 * 24, 1, 366 * 24) * 3600
CSRF_FAILURE_VIEW = "accounts.views.errors.csrf_failure"

ACCOUNT_ADAPTER = "accounts.signin.adapters.AccountAdapter"
ACCOUNT_FORMS = {
    "login": "accounts.signin.forms.LoginForm",
    "change_password": "accounts.signin.forms.ChangePasswordForm",
}
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
MFA_ADAPTER = "accounts.signin.adapters.MfaAdapter"
MFA_ALLOW_UNVERIFIED_EMAIL = True
MFA_RECOVERY_CODES_SHOW_ONCE = True
MFA_TOTP_TOLERANCE = 1

# Counts are kept in the database, which every process shares and which outlives a restart. A full cache
# drops entries, so it is never full: a sweep deletes the expired ones.
CACHES = {
    "default": {
        "BACKEND": "accounts.signin.stores.Cache",
        "LOCATION": "accounts_cacheentry",
        "OPTIONS": {"MAX_ENTRIES": 2**62},
    }
}
ACCOUNT_RATE_LIMITS = {
    "login": "60/m/ip",
    # For second factors' codes. Passwords are slowed by accounts.signin.throttle.
    "login_failed": "10/m/ip,5/5m/key",
    "reset_password": "10/m/ip,3/h/key",
}
# Custos does not speak TLS itself, so an https address means that a proxy stands in front of it.
CUSTOS_TRUSTED_PROXIES = values.number(
    "CUSTOS_TRUSTED_PROXIES", int(CUSTOS_PUBLIC_URL.startswith("https:")), 0, 99
)

EMAIL_HOST = values.text("CUSTOS_SMTP_HOST")
_ports = {"starttls": 587, "tls": 465, "none": 25}
_security = values.choice(
    "CUSTOS_SMTP_SECURITY", "tls" if values.text("CUSTOS_SMTP_PORT") == "465" else "starttls", _ports
)
EMAIL_USE_TLS, EMAIL_USE_SSL = _security == "starttls", _security == "tls"
EMAIL_PORT = values.number("CUSTOS_SMTP_PORT", _ports[_security], 1, 65535)
EMAIL_HOST_USER = values.text("CUSTOS_SMTP_USER")
EMAIL_HOST_PASSWORD = os.environ.get("CUSTOS_SMTP_PASSWORD", "")
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = values.text(
    "CUSTOS_MAIL_FROM", f"Custos <custos@{urlsplit(CUSTOS_PUBLIC_URL).hostname}>"
)
CUSTOS_MAIL = bool(EMAIL_HOST)

CUSTOS_OIDC = {
    "issuer": values.text("CUSTOS_OIDC_ISSUER").removesuffix("/.well-known/openid-configuration").rstrip("/"),
    "client_id": values.text("CUSTOS_OIDC_CLIENT_ID"),
    "secret": values.text("CUSTOS_OIDC_CLIENT_SECRET"),
    "name": values.text("CUSTOS_OIDC_NAME", "single sign-on"),
    "domains": values.text("CUSTOS_OIDC_DOMAINS").lower(),
}
if bool(CUSTOS_OIDC["issuer"]) != bool(CUSTOS_OIDC["client_id"]):
    raise InvalidInput("set both CUSTOS_OIDC_ISSUER and CUSTOS_OIDC_CLIENT_ID, or neither")
_issuer = urlsplit(CUSTOS_OIDC["issuer"])
_local = _issuer.scheme == "http" and _issuer.hostname in ("localhost", "127.0.0.1", "::1")
if CUSTOS_OIDC["issuer"] and _issuer.scheme != "https" and not _local:
    raise InvalidInput("CUSTOS_OIDC_ISSUER must be an https:// address")
SOCIALACCOUNT_ADAPTER = "accounts.signin.oidc.Adapter"
SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"provider_class": "accounts.signin.provider.Provider"}}
