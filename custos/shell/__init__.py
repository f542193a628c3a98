"""What a shell line or a coding agent's tool does: its effects. See docs/effects.md."""

from custos.shell.effects import FIELDS, KINDS, PROGRAM_KINDS, Effect
from custos.shell.tools import effects_of

__all__ = ["FIELDS", "KINDS", "PROGRAM_KINDS", "Effect", "effects_of"]
