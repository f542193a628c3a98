"""Choosing among an agent's calls: rules, ranking and feedback. docs/selection.md describes it."""

from custos.selection.strategies import mark_selected

__all__ = ["mark_selected"]
