from typing import Any

from django.urls import path

from approvals.live.socket import QueueSocket

_queue: Any = QueueSocket.as_asgi()

websocket_urlpatterns = [path("approvals/live", _queue)]
