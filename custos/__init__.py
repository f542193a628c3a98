"""Custos: a gate for AI agents' tool calls."""

from importlib import import_module
from typing import Any

from custos.errors import CallRefused, CustosError, InvalidInput, RequestFailed, Unavailable

__version__ = "0.1.0"

# Loaded on first use, so that a short-lived command pays only for what it calls.
_LAZY = {"Gate": "custos.gate", "Result": "custos.gate"}

__all__ = ["CallRefused", "CustosError", "InvalidInput", "RequestFailed", "Unavailable"]


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'custos' has no attribute {name!r}")
