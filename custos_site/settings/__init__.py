"""Django settings. Everything that differs between installations comes from the environment."""

from pathlib import Path

from django.utils.functional import lazy

from custos.home import ensure_home, home_path
from custos_base import key_files, secret
from custos_site.operations import home_lock
from custos_site.settings.logs import *  # noqa: F403
from custos_site.settings.network import *  # noqa: F403
from custos_site.settings.signin import *  # noqa: F403
from custos_site.settings.signin import SIGNIN_APPS, SIGNIN_CONTEXT_PROCESSORS, SIGNIN_MIDDLEWARE
from custos_site.settings.stores import *  # noqa: F403

home_lock.require_owner(home_path())
CUSTOS_HOME = ensure_home()
home_lock.lock_shared(CUSTOS_HOME)
key_files.draw(CUSTOS_HOME / "keys" / secret.FILE)
SECRET_KEY = lazy(secret.django_key, str)()
DEBUG = False

INSTALLED_APPS = [
    "custos_site",
    "custos_site.overview",
    "decisions",
    "approvals",
    "approvals.notifications",
    "policies",
    "accounts",
    "ledger",
    *SIGNIN_APPS,
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "custos_site.middleware.protective_headers",
    "custos_site.middleware.Outages",
    "accounts.repeated_forms.RepeatedForms",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    *SIGNIN_MIDDLEWARE,
]
ROOT_URLCONF = "custos_site.urls"
ASGI_APPLICATION = "custos_site.asgi.application"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False
DATA_UPLOAD_MAX_MEMORY_SIZE = 20 * 2**20
# Django spools larger request bodies to a temporary file, and a body may hold arguments.
FILE_UPLOAD_MAX_MEMORY_SIZE = DATA_UPLOAD_MAX_MEMORY_SIZE

_PACKAGE = Path(__file__).resolve().parent.parent
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # A wheel carries the templates inside this package; a checkout has them beside it.
        "DIRS": [_PACKAGE / "templates", _PACKAGE.parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                *SIGNIN_CONTEXT_PROCESSORS,
            ]
        },
    }
]
STATIC_URL = "/static/"
SERVESTATIC_USE_FINDERS = True
