"""The agent API's batch, run in the test's own process and database."""

import time

import msgspec

from accounts.credentials import digest
from accounts.models import Agent
from custos.gate.transport import error_from
from custos.lifecycle import taint
from custos.protocol.requests import TaintReport
from custos_base.db import write
from decisions.agent_state import AgentState
from decisions.back_pressure import BackPressure
from decisions.batch import settle
from decisions.batch_state import BatchState
from decisions.operations import Operation


def perform(key, kind, id, body):
    """One operation's answer. A refusal is raised."""
    operation = Operation(kind, id, msgspec.json.encode(body), key=digest(key), deliver=None)
    operation.parse()
    settle([operation], BackPressure())
    while operation.detour:
        operation.detour()
        settle([operation], BackPressure())
    if operation.status != 200:
        raise error_from(operation.status, msgspec.to_builtins(operation.answer))
    return operation.answer


def report(agent, session, *, level, source, suspicious=0):
    """Taint a session of an agent whose key is not at hand, and return its level."""
    with write():
        list(Agent.objects.select_for_update(no_key=True).filter(pk=agent.pk))
        batch = BatchState(time.time())
        state = AgentState(batch, (None, None, agent.pk, agent.name, "", None, False, False, False, "", 0))
        answer = state.commit(taint.report(state, session, TaintReport(level, source, suspicious), batch.now))
        batch.save()
    return answer.level
