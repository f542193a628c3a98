"""One transaction for many operations. Nothing is answered before it commits."""

import logging
from collections import defaultdict

from django.db import InterfaceError, OperationalError, connection
from django.utils import timezone

from custos.errors import RequestFailed, ServerBusy, Unauthorized
from custos.evidence.records import new_id
from custos.lifecycle import verdicts
from custos.policy import Policy
from custos_base.db import database, write
from decisions.agent_state import POLICY_HASH, AgentState, lock_agents
from decisions.back_pressure import BackPressure
from decisions.batch_state import BatchState
from decisions.handlers import HANDLERS
from decisions.meter import meter
from decisions.operations import LARGE_BYTES, Operation
from policies import counters, store

logger = logging.getLogger("custos.decisions")


def commit(batch: list[Operation], pressure: BackPressure) -> None:
    """Give every operation its answer. Settling again is safe: what a failed try saved counts as a repeat."""
    for _ in range(2):
        try:
            return settle(batch, pressure)
        except (OperationalError, InterfaceError):
            logger.exception("the database refused a batch")
            disconnect()
            failure: RequestFailed = ServerBusy("the database can't record now")
        except BaseException as error:  # A panic in a Rust extension is no `Exception`.
            if len(batch) > 1:  # Find the one operation at fault, and spare the others.
                for operation in batch:
                    commit([operation], pressure)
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


def settle(operations: list[Operation], pressure: BackPressure) -> None:
    pressure.look()
    with write():
        rows = lock_agents({operation.key for operation in operations})
        counters.lock_shared(store.by_hash(row[POLICY_HASH]) for row in rows if row[POLICY_HASH])
        batch = BatchState(timezone.now().timestamp())
        states = {row[0]: AgentState(batch, row) for row in rows}
        _load(batch, operations, states)
        for operation in operations:
            operation.status, operation.detour, operation.parked_on = 200, None, None
            try:
                if (state := states.get(operation.key)) is None:
                    raise Unauthorized("the agent key is unknown, revoked or expired")
                if pressure.full and operation.kind == "call":
                    raise ServerBusy("too many records wait to be sealed; is a worker running?")
                operation.answer = HANDLERS[operation.kind](state, operation)
            except RequestFailed as error:
                operation.fail(error)
        batch.save()


def _load(batch: BatchState, operations: list[Operation], states: dict[str, AgentState]) -> None:
    """Read at once the calls, sessions and counters that the operations name."""
    call_ids: dict[int, set[str]] = defaultdict(set)
    session_keys, windows = set(), set()
    for operation in operations:
        if (state := states.get(operation.key)) is None:
            continue
        if operation.kind == "call":
            # Drawn once, so that settling this batch a second time finds what the first time saved.
            operation.id = operation.body.id = operation.body.id or new_id()
        if operation.kind in ("call", "check") and operation.body.session:
            session_keys.add((state.pk, operation.body.session))
        if operation.kind == "call" and state.policy and state.policy.has_counters and _is_remote():
            windows.update(_windows(state, state.policy, operation))
        if operation.id and operation.kind != "taint":
            call_ids[state.pk].add(operation.id)
    batch.load(call_ids, session_keys)
    batch.counters.load(windows)


def _is_remote() -> bool:
    """Whether a statement costs a round trip, so that working out a call's counters twice is cheaper."""
    return database().vendor != "sqlite"


def _windows(state: AgentState, policy: Policy, operation: Operation) -> list[tuple[str, float]]:
    if operation.size > LARGE_BYTES:
        return []
    return verdicts.likely_windows(state, policy, operation.body, state.batch.now)
