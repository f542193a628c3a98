"""`Gate`: what an agent asks before it acts."""

from custos.gate.client import Gate
from custos.gate.result import Result

__all__ = ["Gate", "Result"]
