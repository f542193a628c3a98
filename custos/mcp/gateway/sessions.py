"""Giving a client one Custos session across all servers, in which each call names its own server."""

from collections.abc import Callable

from custos.gate import Gate
from custos.gate.transport import Transport
from custos.mcp.catalog import Catalog
from custos.mcp.gateway.config import Server
from custos.mcp.saved_holds import SavedHolds
from custos.mcp.session import ProxySession


class Agent:
    """One agent's way to its gate."""

    def __init__(
        self,
        transport: Transport,
        hold_seconds: float,
        *,
        user: str | None = None,
        saved: SavedHolds | None = None,
    ) -> None:
        self.transport, self._hold_seconds, self._saved = transport, hold_seconds, saved
        self._gate = Gate(transport).with_defaults(user=user)
        self._describers: dict[str, Gate] = {}

    def sessions(self, name: str) -> Callable[[Server], ProxySession]:
        """Return a function that makes each server's part of the Custos session `name`."""
        gate = self._gate.session(name)

        def session_for(server: Server) -> ProxySession:
            if server.name not in self._describers:
                self._describers[server.name] = Gate(self.transport, server=server.name)
            return ProxySession(
                gate,
                self._hold_seconds,
                tools_are_here=bool(server.command),
                cwd=server.cwd or None,
                server=server.name,
                catalog=Catalog(self._describers[server.name], hides_denied=True),
                saved=self._saved.of(server.name) if self._saved else None,
            )

        return session_for
