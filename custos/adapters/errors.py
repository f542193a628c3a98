"""The exceptions that only adapters raise."""

from custos.errors import CustosError


class Ungated(CustosError):
    """This way of using the framework would run tools that Custos can't gate."""


class Blocked(CustosError, RuntimeError):
    """Calls were refused where no refusal can be handed to the model."""
