"""What a shell line or a coding agent's tool does: its effects. See docs/effects.md."""

from custos.shell.effects import CONTEXT_KEYS, FIELDS, KINDS, LABELS, PLACES, PROGRAM_KINDS, Effect, describe
from custos.shell.tools import effects_of

__all__ = [
    "CONTEXT_KEYS",
    "FIELDS",
    "KINDS",
    "LABELS",
    "PLACES",
    "PROGRAM_KINDS",
    "Effect",
    "describe",
    "effects_of",
]
