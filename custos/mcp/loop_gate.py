"""The proxy's gate, which works on the proxy's own event loop: waking a thread costs more than a decision."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from custos.gate.client import TIMEOUT_SECONDS
from custos.gate.local import LocalTransport
from custos.gate.transport import Answer, Request, Transport

#: After a decision that takes longer, as on a struggling disk, the next goes to a thread.
QUICK_SECONDS = 0.05


class OnLoopTransport(LocalTransport):
    """Decides a call on the loop. Those that come right behind it go to threads, and so share a flush."""

    #: Calls in threads, and the one that was decided in this turn of the loop.
    _asking = 0
    _is_quick = False

    async def aask(self, request: Request) -> Answer:
        if request.op != "call" or self._policy.engine != "native":
            return await super().aask(request)
        self._asking += 1
        try:
            start = time.monotonic()
            is_alone = self._asking == 1
            answer = self.ask(request) if is_alone and self._is_quick else await super().aask(request)
            self._is_quick = time.monotonic() - start < QUICK_SECONDS
            return answer
        finally:
            asyncio.get_running_loop().call_soon(self._answered)

    def _answered(self) -> None:
        self._asking -= 1


def run_with_transport(
    serve: Callable[[Transport], Coroutine[Any, Any, int]], local: OnLoopTransport | None
) -> int:
    """Run `serve` on `local`, or else on a connection to the Custos server that the environment names."""
    with asyncio.Runner() as runner:
        transport = local or _remote(runner.get_loop())
        try:
            return runner.run(serve(transport))
        finally:
            runner.run(asyncio.to_thread(transport.close))  # The loop goes on delivering outcomes meanwhile.


def _remote(loop: asyncio.AbstractEventLoop) -> Transport:
    from custos.gate.websocket import WebSocketTransport

    return WebSocketTransport(None, None, TIMEOUT_SECONDS, loop)
