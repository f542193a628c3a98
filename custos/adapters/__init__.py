"""Custos in front of agent frameworks: one module for each. docs/frameworks.md describes them."""

from custos.adapters.guard import Blocked, Ungated, conversation

__all__ = ["Blocked", "Ungated", "conversation"]
