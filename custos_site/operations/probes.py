"""/readyz and /metrics. They come ahead of Django, so each process answers on its own address."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from channels.db import database_sync_to_async
from django.db import Error as DatabaseError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from accounts.access import user_for_bearer
from custos.errors import Forbidden, RequestFailed, ServerBusy
from custos_base import secret
from custos_site.operations import metrics
from decisions.batch_queue import batch_queue
from decisions.http import Scope, Send, respond
from decisions.meter import meter
from ledger.health import health

logger = logging.getLogger("custos.probes")

#: Anyone may ask, so one look at the database serves everyone for this long.
FRESH_SECONDS = 1.0
TIMEOUT_SECONDS = 3.0
#: A database that can be read but has just refused to record, as on a full disk, is not ready.
AFTER_FAILURE_SECONDS = 5.0


def _check() -> dict[str, bool]:
    try:
        sealing = health().problem is None
        secret.current()
    except secret.Lacking:
        return {"database": False, "sealing": sealing}
    except DatabaseError:
        logger.exception("the readiness check could not read the database")
        return {"database": False, "sealing": False}
    return {
        "database": time.monotonic() - meter.database_failed_at > AFTER_FAILURE_SECONDS,
        "sealing": sealing,
    }


class Readiness:
    def __init__(self) -> None:
        self._checking: asyncio.Task[dict[str, bool]] | None = None
        self._stale_at = 0.0

    async def __call__(self, scope: Scope, send: Send) -> None:
        if self._checking is None or (self._checking.done() and time.monotonic() > self._stale_at):
            self._stale_at = time.monotonic() + FRESH_SECONDS
            self._checking = asyncio.create_task(database_sync_to_async(_check, thread_sensitive=False)())
        done, _ = await asyncio.wait([self._checking], timeout=TIMEOUT_SECONDS)
        checks = done.pop().result() if done else {"database": False, "sealing": False}
        ready = all(checks.values())
        await respond(send, 200 if ready else 503, {"status": "ready" if ready else "not_ready", **checks})


def _scrape(authorization: str, backlog: int) -> bytes:
    try:
        if not user_for_bearer(authorization, "metrics").has_perm("ledger.view_record"):
            raise Forbidden("metrics need the token of an admin or an auditor")
        return metrics.exposition(backlog)
    except DatabaseError:
        raise ServerBusy("the database can't be read now") from None


async def serve_metrics(scope: Scope, send: Send) -> None:
    authorization = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1")
    try:
        body = await database_sync_to_async(_scrape, thread_sensitive=False)(
            authorization, batch_queue().backlog
        )
    except RequestFailed as error:
        return await respond(send, error.status, error.body())
    headers = [(b"content-type", CONTENT_TYPE_PLAIN_0_0_4.encode()), (b"cache-control", b"no-store")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    return await send({"type": "http.response.body", "body": body})


PROBES: dict[str, Callable[[Scope, Send], Awaitable[None]]] = {
    "/readyz": Readiness(),
    "/metrics": serve_metrics,
}
