"""One transaction for many operations. Nothing is answered before it commits."""

import logging
from collections import defaultdict
from collections.abc import Callable

from django.db import InterfaceError, OperationalError, connection

from custos.errors import RequestFailed, ServerBusy, Unauthorized
from custos.evidence.records import new_id
from custos.reporting import Answer
from custos_base.db import write
from decisions import calls, definitions, steps
from decisions.back_pressure import Pacing
from decisions.batch_state import Books
from decisions.callers import Caller, find_callers
from decisions.meter import meter
from decisions.operations import Operation

logger = logging.getLogger("custos.decisions")

HANDLERS: dict[str, Callable[[Books, Caller, Operation], Answer]] = {
    "call": calls.decide_call,
    "check": calls.check_call,
    "status": steps.status,
    "claim": steps.claim,
    "cancel": steps.cancel,
    "outcome": steps.outcome,
    "receipt": steps.receipt,
    "taint": steps.taint,
    "whoami": steps.whoami,
    "describe": definitions.describe,
}


def commit(batch: list[Operation], pacing: Pacing) -> None:
    """Give every operation its answer. Settling again is safe: what a failed try saved counts as a repeat."""
    for _ in range(2):
        try:
            return settle(batch, pacing)
        except (OperationalError, InterfaceError):
            logger.exception("the database refused a batch")
            disconnect()
            failure: RequestFailed = ServerBusy("the database can't record now")
        except Exception as error:
            if len(batch) > 1:  # Find the one operation at fault, and spare the others.
                for operation in batch:
                    commit([operation], pacing)
                return None
            disconnect()
            failure = as_answer(error)
    if isinstance(failure, ServerBusy):
        meter.database_failed()
    for operation in batch:
        operation.fail(failure)
    return None


def disconnect() -> None:
    try:
        connection.close()
    except Exception:
        logger.exception("closing the database connection failed")


def as_answer(error: BaseException) -> RequestFailed:
    if isinstance(error, RequestFailed):
        return error
    logger.error("an agent's request failed", exc_info=error)
    return RequestFailed("the server could not handle this request", code="internal", status=500)


def settle(operations: list[Operation], pacing: Pacing) -> None:
    pacing.look()
    with write():
        callers = find_callers({operation.key for operation in operations})
        books = _open_books(operations, callers)
        for operation in operations:
            operation.status, operation.detour, operation.parked_on = 200, None, None
            try:
                if (caller := callers.get(operation.key)) is None:
                    raise Unauthorized("the agent key is unknown, revoked or expired")
                if pacing.full and operation.kind == "call":
                    raise ServerBusy("too many records wait to be sealed; is a worker running?")
                operation.answer = HANDLERS[operation.kind](books, caller, operation)
            except RequestFailed as error:
                operation.fail(error)
        books.close()


def _open_books(operations: list[Operation], callers: dict[str, Caller]) -> Books:
    call_ids: dict[int, set[str]] = defaultdict(set)
    session_keys = set()
    for operation in operations:
        if (caller := callers.get(operation.key)) is None:
            continue
        if operation.kind == "call":
            # Drawn once, so that settling this batch a second time finds what the first time saved.
            operation.id = operation.body.id = operation.body.id or new_id()
        if operation.kind in ("call", "check") and operation.body.session:
            session_keys.add((caller.pk, operation.body.session))
        if operation.id and operation.kind != "taint":
            call_ids[caller.pk].add(operation.id)
    return Books(call_ids, session_keys)
