"""Former names of `transport.py` and `flows.py`."""

from custos.gate.flows import Callback, Flow, adrive, drive
from custos.gate.transport import Answer, Request, encode
from custos.gate.transport import Transport as Link

__all__ = ["Answer", "Callback", "Flow", "Link", "Request", "adrive", "drive", "encode"]
