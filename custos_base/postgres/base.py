"""Django's PostgreSQL backend, made to recover quickly from a restart and to work behind PgBouncer."""

from typing import Any

import psycopg
from django.db.backends.postgresql import base
from psycopg_pool import ConnectionPool

#: A process that freezes or loses its network inside a transaction holds its locks no longer than this.
IDLE_IN_TRANSACTION_SECONDS = 10
_IDLE_LIMIT = f"idle_in_transaction_session_timeout = '{IDLE_IN_TRANSACTION_SECONDS}s'"


class DatabaseWrapper(base.DatabaseWrapper):
    pool: Any
    #: A pooler may give each transaction another server connection, so nothing may outlast a transaction.
    behind_pooler = False

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        """The pool's own check sleeps 1, 2, 4… seconds between dead connections. A restart kills all."""
        for _ in range(self.pool.max_size if self.pool else 0):
            connection = super().get_new_connection(conn_params)
            try:
                ConnectionPool.check_connection(connection)
                return connection
            except psycopg.Error:
                connection.close()
                self.pool.putconn(connection)
        return super().get_new_connection(conn_params)

    def _configure_connection(self, connection: Any) -> bool:
        # A pooler greets its client with a process id of its own making.
        if connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
            connection.execute(f"SET {_IDLE_LIMIT}")
        else:
            DatabaseWrapper.behind_pooler = True
        return super()._configure_connection(connection)  # type: ignore[misc]

    def set_autocommit(self, autocommit: bool, *args: Any, **options: Any) -> None:
        super().set_autocommit(autocommit, *args, **options)
        if self.behind_pooler and not autocommit:
            with self.wrap_database_errors:
                self.connection.execute(f"SET LOCAL {_IDLE_LIMIT}")

    def chunked_cursor(self) -> Any:
        self.ensure_connection()
        return self.cursor() if self.behind_pooler and not self.in_atomic_block else super().chunked_cursor()
