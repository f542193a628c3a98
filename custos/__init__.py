"""Custos: a gate for AI agents' tool calls."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from custos.errors import CallRefused, CustosError, InvalidInput, RequestFailed, Unavailable
from custos.version import __version__ as __version__

if TYPE_CHECKING:
    from custos.gate import Gate, Result, conversation
    from custos.selection.audit_trail import AuditTrail
    from custos.selection.learning import FeedbackLoop, Linkage, Outcome, SelectionPressure
    from custos.selection.pipeline import DecisionPipeline
    from custos.selection.proposals import ToolCall
    from custos.selection.rulebook import ConditionVerifier
    from custos.selection.store import Store
    from custos.selection.strategies import Candidate
    from custos.selection.triggers import TriggerEngine
    from custos.trust.boundary import GuardResult, TrustBoundary
    from custos.trust.permissions import Risk

# Loaded on first use, so that a short-lived command pays only for what it calls.
_LAZY = {
    "Gate": "custos.gate",
    "Result": "custos.gate",
    "conversation": "custos.gate",
    "GuardResult": "custos.trust.boundary",
    "Risk": "custos.trust.permissions",
    "TrustBoundary": "custos.trust.boundary",
    "AuditTrail": "custos.selection.audit_trail",
    "Candidate": "custos.selection.strategies",
    "ConditionVerifier": "custos.selection.rulebook",
    "DecisionPipeline": "custos.selection.pipeline",
    "FeedbackLoop": "custos.selection.learning",
    "Linkage": "custos.selection.learning",
    "Outcome": "custos.selection.learning",
    "SelectionPressure": "custos.selection.learning",
    "Store": "custos.selection.store",
    "ToolCall": "custos.selection.proposals",
    "TriggerEngine": "custos.selection.triggers",
}

__all__ = [
    "AuditTrail",
    "CallRefused",
    "Candidate",
    "ConditionVerifier",
    "CustosError",
    "DecisionPipeline",
    "FeedbackLoop",
    "Gate",
    "GuardResult",
    "InvalidInput",
    "Linkage",
    "Outcome",
    "RequestFailed",
    "Result",
    "Risk",
    "SelectionPressure",
    "Store",
    "ToolCall",
    "TriggerEngine",
    "TrustBoundary",
    "Unavailable",
    "conversation",
]


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'custos' has no attribute {name!r}")
