"""Former names of `websocket.py`."""

from custos.gate.websocket import WebSocketTransport as StreamLink
from custos.gate.websocket import deliver_outcomes

__all__ = ["StreamLink", "deliver_outcomes"]
