from typing import Any

import psycopg
from django.db.backends.postgresql import base
from psycopg_pool import ConnectionPool

#: A process that freezes or loses its network inside a transaction holds its locks no longer than this.
IDLE_IN_TRANSACTION_SECONDS = 10


class DatabaseWrapper(base.DatabaseWrapper):
    pool: Any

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
        connection.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_IN_TRANSACTION_SECONDS}s'")
        return super()._configure_connection(connection)  # type: ignore[misc]
