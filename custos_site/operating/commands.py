"""`backup`, `restore` and `doctor`. Unlike other server commands, they must not set an installation up."""

import os
import sys
from importlib import import_module

import django
from django.db import Error as DatabaseError

from custos.errors import CustosError, NotFound, RequestFailed
from custos.home import home_path


def run(command: str, argv: list[str]) -> int:
    try:
        return import_module(f"custos_site.operating.{command}").main(argv)
    except DatabaseError as error:
        print(f"custos: the database is not usable: {error}", file=sys.stderr)
        return 1
    except (CustosError, OSError) as error:  # Here too, for `manage.py`.
        print(f"custos: {error}", file=sys.stderr)
        return 2 if isinstance(error, (RequestFailed, OSError)) else 1


def start_django() -> None:
    """Loading the settings draws a secret where there is none."""
    if not (secret := home_path() / "keys" / "secret.key").exists():
        raise NotFound(f"no installation in {home_path()} ({secret.name} is missing); set CUSTOS_HOME")
    os.environ["DJANGO_SETTINGS_MODULE"] = "custos_site.settings"
    django.setup()
