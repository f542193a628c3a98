"""Turns a sealed line into an OCSF event. docs/feed.md has the mapping."""

import time
from typing import Any

from msgspec import Struct, json

from custos import __version__
from custos.evidence.gate_runs import as_seconds
from custos.evidence.signing import BadEvidence
from custos.protocol.records import (
    AdminRecord,
    ApprovalRecord,
    AttestationRecord,
    CallRecord,
    DecisionRecord,
    OutcomeRecord,
    Record,
    TaintRecord,
    read_record,
)

VERSION = "1.5.0"

Fields = dict[str, Any]
#: One value of an OCSF enumeration, and its caption.
Choice = tuple[int, str]

_PRODUCT = {"name": "Custos", "vendor_name": "Custos", "version": __version__}
_OTHER = 99

_BASE_EVENT, _ENTITY_MANAGEMENT = (0, "Base Event"), (3004, "Entity Management")
_APPLICATION_LIFECYCLE, _API_ACTIVITY = (6002, "Application Lifecycle"), (6003, "API Activity")
_CATEGORIES = {0: "Uncategorized", 3: "Identity & Access Management", 6: "Application Activity"}

_INFORMATIONAL, _LOW, _MEDIUM, _HIGH = (1, "Informational"), (2, "Low"), (3, "Medium"), (4, "High")
_RISKS = {
    "none": (0, "Info"),
    "low": (1, "Low"),
    "medium": (2, "Medium"),
    "high": (3, "High"),
    "critical": (4, "Critical"),
}
_STATUSES = {"ok": (1, "Success"), "error": (2, "Failure")}
_LIFECYCLE = {"start": (3, "Start"), "stop": (4, "Stop")}

#: The `action` and `disposition`, by a decision, or by a held call's status after a step.
_ALLOWED, _DENIED, _HELD = (1, "Allowed"), (2, "Denied"), ((_OTHER, "Held"), (14, "Delayed"))
_LOGGED = (3, "Observed"), (17, "Logged")
_VERDICTS = {
    "allow": (_ALLOWED, _ALLOWED),
    "claimed": (_ALLOWED, _ALLOWED),
    "approved": (_ALLOWED, (8, "Approved")),
    "needs_approval": _HELD,
    "pending": _HELD,
    "deny": (_DENIED, (2, "Blocked")),
    "denied": (_DENIED, (2, "Blocked")),
    "rejected": (_DENIED, (25, "Rejected")),
    "expired": (_DENIED, (_OTHER, "Expired")),
    "cancelled": (_DENIED, (_OTHER, "Cancelled")),
}


class _Sealed(Struct):
    record_hash: str = ""
    type: str = "decision"


_read_sealed = json.Decoder(_Sealed).decode


def event(line: bytes, seq: int) -> Fields:
    """Any line gives a valid event. One of an unknown type, or that can't be read, gives a base event."""
    metadata = {"version": VERSION, "product": _PRODUCT, "profiles": ["security_control"], "sequence": seq}
    try:
        record, sealed = read_record(line), _read_sealed(line)
        seconds, fields = as_seconds(record.ts), _of_record(record, sealed.type)
        metadata |= _present(uid=sealed.record_hash, correlation_uid=record.trace_id, log_name=sealed.type)
    except (ValueError, RecursionError, BadEvidence):
        seconds, fields = time.time(), _classed(_BASE_EVENT, (_OTHER, "unreadable"), _HIGH)
    raw = line.decode(errors="replace")
    return {**fields, "time": round(seconds * 1000), "metadata": metadata, "raw_data": raw}


def _of_record(record: Record, kind: str) -> Fields:
    match record:
        case DecisionRecord():
            return _of_decision(record)
        case ApprovalRecord():
            fields = _of_call(record, record.action, record.tool, user=record.reviewer)
            return fields | _verdict(_VERDICTS.get(record.status, _LOGGED))
        case OutcomeRecord():  # It does not name its tool.
            status = _named("status", _STATUSES.get(record.status, (_OTHER, record.status)))
            return _of_call(record, "outcome", "(outcome)") | status | _present(duration=record.latency_ms)
        case TaintRecord():
            return _classed(
                _ENTITY_MANAGEMENT, (3, "Update"), _MEDIUM if record.level == "high" else _LOW
            ) | {
                "actor": {"app_name": record.actor.id},
                "entity": {"name": record.session, "type": "session", "data": {"taint": record.level}},
            }
        case AdminRecord():
            severity = _HIGH if record.action in ("ledger.gap", "ledger.unreadable") else _INFORMATIONAL
            return _classed(_ENTITY_MANAGEMENT, (_OTHER, record.action), severity) | {
                "actor": {"user": {"name": record.by}},
                "entity": {"name": record.subject, "type": record.action.partition(".")[0]},
            }
        case AttestationRecord(attestation=said):
            activity = _LIFECYCLE.get(said.reason, (_OTHER, said.reason))
            app = _PRODUCT | _present(uid=said.instance, version=said.custos_version)
            return _classed(_APPLICATION_LIFECYCLE, activity) | {"app": app}
    return _classed(_BASE_EVENT, (_OTHER, kind))


def _of_decision(record: DecisionRecord) -> Fields:
    fields = _of_call(record, "decision", record.tool, user=record.user)
    fields["actor"] |= _present(session=record.session and {"uid": record.session})
    fields["api"] |= _present(service=record.server and {"name": record.server.id})
    fields |= _verdict(_LOGGED if record.advisory else _VERDICTS.get(record.decision, _LOGGED))
    if record.risk in _RISKS:
        fields |= _named("risk_level", _RISKS[record.risk])
    if (policy := record.policy).id:
        fields["policy"] = {"name": policy.id, **_present(uid=policy.hash)}
    unmapped = _present(decision=record.decision, rule=policy.rule, taint=record.taint)
    return fields | _present(message=policy.reason, unmapped=unmapped)


def _of_call(record: CallRecord, step: str, tool: str, *, user: str | None = None) -> Fields:
    return _classed(_API_ACTIVITY, (_OTHER, step)) | {
        "actor": {"app_name": record.actor.id, **_present(user=user and {"name": user})},
        "src_endpoint": {"name": record.actor.id},
        "api": {"operation": tool, **_present(request=record.call_id and {"uid": record.call_id})},
    }


def _verdict(verdict: tuple[Choice, Choice]) -> Fields:
    action, disposition = verdict
    severity = _named("severity", _LOW if action == _DENIED else _INFORMATIONAL)
    return _named("action", action) | _named("disposition", disposition) | severity


def _classed(kind: Choice, activity: Choice, severity: Choice = _INFORMATIONAL) -> Fields:
    return {
        "category_uid": kind[0] // 1000,
        "category_name": _CATEGORIES[kind[0] // 1000],
        "class_uid": kind[0],
        "class_name": kind[1],
        "activity_id": activity[0],
        "activity_name": activity[1],
        "type_uid": kind[0] * 100 + activity[0],
        **_named("severity", severity),
    }


def _named(field: str, choice: Choice) -> Fields:
    return {f"{field}_id": choice[0], field: choice[1]}


def _present(**fields: Any) -> Fields:
    return {name: value for name, value in fields.items() if value or value == 0}
