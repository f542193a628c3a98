"""Opens the gate that the hook's options name, and keeps it open for as long as it is current."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from custos.gate import Gate
from custos.home import home_path
from custos.hooks.settings import Options
from custos.stored_login import server_and_key

#: How long an unreachable server is tried. Somebody is watching a terminal meanwhile.
RETRY_SECONDS = 5


class _Open(NamedTuple):
    gate: Gate
    #: The content of each of the policy's files, when it was loaded.
    sources: Mapping[str, bytes] = {}
    ledger: Path | None = None
    inode: int = 0

    def is_current(self) -> bool:
        with suppress(OSError):
            is_same_ledger = self.ledger is None or self.ledger.stat().st_ino == self.inode
            return is_same_ledger and all(
                Path(name).read_bytes() == data for name, data in self.sources.items()
            )
        return False


class Gates:
    """The gates of one process, which threads share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[tuple[str | None, ...], _Open] = {}
        #: The cache counts as one user, so a replaced gate is closed by the last call that has it.
        self._users: Counter[Gate] = Counter()

    @contextmanager
    def use(self, options: Options, env: Mapping[str, str]) -> Iterator[Gate]:
        url, key = (None, None) if options.policy else server_and_key(env, home_path())
        name = (options.host, options.policy, options.ledger, url, key)
        with self._lock:
            if name in self._open and not self._open[name].is_current():
                self._release(self._open.pop(name).gate)
            if name not in self._open:
                self._open[name] = _local(options) if options.policy else _remote(options.host, url, key)
                self._users[self._open[name].gate] = 1
            gate = self._open[name].gate
            self._users[gate] += 1
        try:
            yield gate
        finally:
            with self._lock:
                self._release(gate)

    def _release(self, gate: Gate) -> None:
        self._users[gate] -= 1
        if not self._users[gate]:
            del self._users[gate]
            gate.close()

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._release(self._open.popitem()[1].gate)


def _remote(host: str, url: str | None, key: str | None) -> _Open:
    return _Open(Gate.connect(url, key, server=host, timeout=RETRY_SECONDS, transport="http"))


def _local(options: Options) -> _Open:
    from custos.evidence.local_ledger import ledger_path
    from custos.policy import load_policy_file

    policy = load_policy_file(options.policy or "")
    gate = Gate.local(policy, options.ledger, actor=options.host, server=options.host, attest=False)
    ledger = ledger_path(options.ledger)
    return _Open(gate, dict(policy.sources), ledger, os.stat(ledger).st_ino)
