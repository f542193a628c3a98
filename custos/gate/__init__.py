"""`Gate`: what an agent asks before it acts."""

from custos.gate.client import Gate
from custos.gate.result import Result
from custos.gate.scope import conversation

__all__ = ["Gate", "Result", "conversation"]
