"""The two profiles: embedded (SQLite, in-process messages) and cluster (PostgreSQL, Redis)."""

from typing import Any
from urllib.parse import parse_qs, urlsplit

import dj_database_url

from custos.errors import InvalidInput
from custos.home import home_path
from custos_site.settings import values


def _url(name: str, schemes: tuple[str, ...], example: str) -> str:
    """The message repeats nothing of it, as it may hold a password."""
    given = values.text(name)
    try:
        url = urlsplit(given)
        if not given or (url.scheme in schemes and url.port != 0 and "@" not in url.path + url.fragment):
            return given
    except ValueError:
        pass
    raise InvalidInput(f"{name} must look like {example}, with any / ? # [ ] in a password percent-encoded")


_database = _url("DATABASE_URL", ("postgres", "postgresql"), "postgres://USER:PASSWORD@HOST/NAME")
_redis = _url("REDIS_URL", ("redis", "rediss"), "redis://HOST/0")
if bool(_database) != bool(_redis):
    raise InvalidInput("set both DATABASE_URL and REDIS_URL for the cluster profile, or neither")
# Celery alone would take any certificate, unless the URL itself asks for the check.
if _redis.lower().startswith("rediss:") and "ssl_cert_reqs" not in parse_qs(urlsplit(_redis).query):
    _redis += f"{'&' if '?' in _redis else '?'}ssl_cert_reqs=required"

CUSTOS_CLUSTER = bool(_database)
DATABASES: dict[str, Any]
CHANNEL_LAYERS: dict[str, Any]

if _database:
    DATABASES = {"default": dj_database_url.parse(_database, engine="custos_base.postgres")}
    DATABASES["default"]["OPTIONS"] = {
        "connect_timeout": 5,
        # Without these, a query on a connection that the network dropped waits from 15 minutes to 2 hours.
        "keepalives_idle": 5,
        "keepalives_interval": 2,
        "keepalives_count": 3,
        "tcp_user_timeout": 15_000,
        # The pool doubles its pause between tries until it gives up. The next request starts it afresh.
        "pool": {"min_size": 1, "max_size": 20, "timeout": 10, "reconnect_timeout": 5},
        **DATABASES["default"].get("OPTIONS", {}),
    }
    CHANNEL_LAYERS = {
        "default": {
            "BACKEND": "channels_redis.core.RedisChannelLayer",
            # The layer blocks for 5 seconds at a time, which redis-py's default timeout cuts short.
            "CONFIG": {"hosts": [{"address": _redis, "socket_timeout": 15, "socket_connect_timeout": 2}]},
        }
    }
    CELERY_BROKER_URL = _redis
else:
    DATABASES = {
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": home_path() / "custos.sqlite3",
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 20,
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; "
                "PRAGMA secure_delete=FAST; PRAGMA wal_autocheckpoint=4000",
            },
        }
    }
    CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}
    CELERY_BROKER_URL = "memory://localhost/"

CUSTOS_ARCHIVE_DIR = values.text("CUSTOS_ARCHIVE_DIR")
if CUSTOS_ARCHIVE_DIR and not CUSTOS_ARCHIVE_DIR.startswith("/"):
    raise InvalidInput("CUSTOS_ARCHIVE_DIR must be an absolute path")
CUSTOS_ARCHIVE_DAYS = values.number("CUSTOS_ARCHIVE_DAYS", 90, 1, 36500)

CUSTOS_FORWARD_URL = values.text("CUSTOS_FORWARD_URL")
if CUSTOS_FORWARD_URL and not CUSTOS_FORWARD_URL.startswith(("http://", "https://")):
    raise InvalidInput("CUSTOS_FORWARD_URL must be an http(s):// address")
CUSTOS_FORWARD_FORMAT = values.choice("CUSTOS_FORWARD_FORMAT", "jsonl", ("jsonl", "splunk"))
CUSTOS_FORWARD_EVENTS = values.choice("CUSTOS_FORWARD_EVENTS", "records", ("records", "ocsf"))
CUSTOS_FORWARD_TOKEN = values.text("CUSTOS_FORWARD_TOKEN")
