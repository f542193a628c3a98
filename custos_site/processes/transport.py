"""Twisted's TCP connection, which sends at once when nothing is queued."""

from twisted.internet import tcp


class Transport(tcp.Server):
    """Twisted would first ask the loop whether it may write: two system calls and a turn for each answer."""

    @property
    def unsent(self) -> int:
        return len(self.dataBuffer) - self.offset + self._tempDataLen

    def write(self, data: bytes) -> None:
        # A failure is returned, not raised. The ordinary way then meets it again and closes the connection.
        if self.connected and not self.unsent and isinstance(sent := self.writeSomeData(data), int):
            data = data[sent:]
        super().write(data)
