"""A session's taint: which session a call belongs to, and what reading outside content does to it."""

from weakref import WeakKeyDictionary

from msgspec.structs import replace

from custos.call import Taint, raised_taint
from custos.lifecycle.events import taint_event
from custos.lifecycle.state import CLEAN, Session, SessionChange, State, Step
from custos.policy.policy import Policy
from custos.protocol.answers import SessionTaint
from custos.protocol.canonical import salted
from custos.protocol.requests import TaintReport

#: The session of an agent's calls that name none. A user's id is added, if the call has one.
SHARED = "(no session)"
SHARED_IDLE_SECONDS = 3600
#: A shared session's use is written down this seldom, and it lives that much longer.
_USE_NOTED_SECONDS = 10
MAX_SUSPICIOUS = 1_000_000
REPORTS_KEPT = 8
_lasting: WeakKeyDictionary[Policy, bool] = WeakKeyDictionary()


def session_key(session: str | None, user: str | None) -> str:
    return session or (f"{SHARED} {user}"[:256] if user else SHARED)


def current(state: State, key: str, now: float) -> Session:
    """Return a session as it is now. A shared one is clean again after an idle hour."""
    session = state.session(key)
    if key.startswith(SHARED) and now - session.changed_at > SHARED_IDLE_SECONDS + _USE_NOTED_SECONDS:
        return CLEAN
    return session


def note_use(step: Step, key: str, session: Session, now: float) -> None:
    """Keep a shared session that is in use from becoming clean."""
    if session.level != "clean" and key.startswith(SHARED) and now - session.changed_at > _USE_NOTED_SECONDS:
        step.session = SessionChange(key, session, replace(session, changed_at=now))


def report(state: State, key: str, reported: TaintReport, now: float) -> Step:
    """Take a client's word for what a session has read, and answer with its level, which never falls."""
    session = current(state, key, now)
    step = Step(SessionTaint(session.level))
    after = session
    if reported.suspicious > 0:
        mark = state.blind(reported.id.encode())[:16] if reported.id else ""
        if mark in session.reports:
            return step
        reports = (mark, *session.reports)[:REPORTS_KEPT] if mark else session.reports
        count = min(session.suspicious + reported.suspicious, MAX_SUSPICIOUS)
        after = replace(session, suspicious=count, reports=reports)
    elif reported.level == "clean":
        return step
    step.answer.level = _read(state, step, key, session, after, reported.level, reported.source, None, now)
    return step


def read_output(
    state: State, step: Step, key: str, session: Session, tool: str, trace: str, now: float
) -> None:
    """Add to a release the taint that its tool's output brings."""
    # Most releases in a tainted session change nothing that matters, and so write nothing.
    if session.level == "clean" or (state.policy and _has_lasting_approvals(state.policy)):
        _read(state, step, key, session, session, "low", f"output of {tool}", trace, now)


def _has_lasting_approvals(policy: Policy) -> bool:
    if (found := _lasting.get(policy)) is None:
        terms = (policy.approval, *(rule.approval for rule in policy.rules))
        found = _lasting[policy] = any(each and each.lasts != "once" for each in terms)
    return found


def _read(
    state: State,
    step: Step,
    key: str,
    before: Session,
    after: Session,
    level: Taint,
    source: str,
    trace_id: str | None,
    now: float,
) -> Taint:
    level = raised_taint(before.level, level, after.suspicious)
    after = replace(after, level=level, reads=before.reads + 1, approved_rules=(), changed_at=now)
    step.session = SessionChange(key, before, after, source)
    if level != before.level:
        source_hash = salted(state.salt(f"\0session\0{key}"), source.encode())
        step.records += (taint_event(state.actor.id, key, level, source_hash, trace_id, now),)
    return level
