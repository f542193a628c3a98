"""What is logged, and how."""

import re
from logging import LogRecord

from custos_site.settings import values


def _without_links(record: LogRecord) -> bool:
    """Django's messages repeat a request's address, and a one-time link's address is a secret."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            re.sub(r"/welcome/\w+", "/welcome/…", part) if isinstance(part, str) else part
            for part in record.args
        )
    return True


_level = values.choice("CUSTOS_LOG_LEVEL", "info", ("debug", "info", "warning", "error"))

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "custos_site.logs.JsonFormatter"}},
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": "json", "filters": [_without_links]}
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    # The second would warn of every page that is not found.
    "loggers": {"custos": {"level": _level.upper()}, "django.request": {"level": "ERROR"}},
}
