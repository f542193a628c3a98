"""Custos in front of agent frameworks: one module for each. docs/frameworks.md describes them."""

from custos.adapters.errors import Blocked, Ungated
from custos.gate import conversation

__all__ = ["Blocked", "Ungated", "conversation"]
