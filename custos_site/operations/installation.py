"""Finding the installation that a command is to act on, without setting a new one up by mistake."""

import os
import sys
from urllib.parse import urlsplit

import django
from django.db import Error as DatabaseError
from django.db import connection

from custos.errors import CustosError, NotFound
from custos.home import has_server_state, home_path

SQLITE = "custos.sqlite3"


def is_cluster() -> bool:
    """Tell the profile, before the settings are loaded."""
    return bool(os.environ.get("DATABASE_URL", "").strip())


def require(*, may_create: bool = False) -> None:
    """Raise `NotFound` unless the home and the database hold an installation.

    With `may_create`, a home that CUSTOS_HOME names may also be one that has never had a database.
    """
    was_set_up = (home_path() / "keys" / "ledger.pub").exists()
    if may_create and os.environ.get("CUSTOS_HOME") and not was_set_up:
        return
    start_django()
    try:
        require_database()
    except DatabaseError as error:
        raise CustosError(f"the database is not usable: {error}") from None


def start_django() -> None:
    """Load the settings of an existing home. In an empty one they would draw a new secret."""
    if not has_server_state():
        if (home_path() / "ledger.jsonl").exists():
            raise NotFound(
                f"no installation in {home_path()}, only a local gate's ledger, and this command needs a "
                "server's: change folder or set CUSTOS_HOME. A local ledger is checked whole, "
                "with `custos verify` or `custos coverage`"
            )
        raise NotFound(
            f"no installation in {home_path()} (keys/secret.key is missing): change folder, "
            "set CUSTOS_HOME, or start a new one with `custos serve`"
        )
    os.environ["DJANGO_SETTINGS_MODULE"] = "custos_site.settings"
    django.setup()


def require_database() -> None:
    """Raise `NotFound` unless the database has a ledger. Connecting to SQLite would create its file."""
    from django.conf import settings

    if not settings.CUSTOS_CLUSTER and not (settings.CUSTOS_HOME / SQLITE).exists():
        raise NotFound(f"{settings.CUSTOS_HOME / SQLITE} is missing, and DATABASE_URL is not set")
    require_connection()
    with connection.cursor() as cursor:  # Plain SQL, since the tables may be an older version's.
        has_table = "ledger_head" in connection.introspection.table_names(cursor)
        if not (has_table and cursor.execute("SELECT 1 FROM ledger_head").fetchone()):
            raise NotFound("the database holds no Custos installation")


def require_connection() -> None:
    """Connect once without PostgreSQL's pool, where any failure would be a timeout without its cause."""
    if connection.vendor == "postgresql":
        import psycopg

        with connection.wrap_database_errors:
            psycopg.connect(**connection.get_connection_params()).close()


def announce() -> None:
    """Say on standard error which installation a command has used, even if nothing needed a change."""
    url = urlsplit(os.environ.get("DATABASE_URL", "").strip())
    database = f", with the database {url.netloc.rpartition('@')[2]}{url.path}" if is_cluster() else ""
    print(f"custos: used the installation in {home_path()}{database}", file=sys.stderr)
