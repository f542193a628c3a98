"""The least that a local gate can cost: its signatures, writes and flush, with no policy and no JSON.

Run as a program, it is a proxy that does only this between its standard streams and a command's.
"""

import os
import subprocess
import sys
import tempfile
import time

from custos.evidence.signing import Signer

DECISION, OUTCOME = b"d" * 1000, b"o" * 600


class Floor:
    def __init__(self) -> None:
        self._sign = Signer(bytes(32)).sign
        self._file = tempfile.NamedTemporaryFile("ab", buffering=0)  # noqa: SIM115
        self._ahead = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._ahead.write(bytes(2**18))

    def decide(self, signatures: int = 1, records: int = 1) -> None:
        for _ in range(signatures):
            self._sign(bytes(32))
        self._file.write(DECISION * records)
        os.pwrite(self._ahead.fileno(), OUTCOME + DECISION * records, 0)
        os.fdatasync(self._ahead.fileno())

    def finish(self) -> None:
        self._sign(bytes(32))
        self._file.write(OUTCOME)


def calls_a_second(count: int) -> float:
    floor, start = Floor(), time.perf_counter()
    for _ in range(count):
        floor.decide()
        floor.finish()
    return count / (time.perf_counter() - start)


def relay(command: list[str]) -> None:
    floor = Floor()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as upstream:
        assert upstream.stdin and upstream.stdout
        for line in sys.stdin.buffer:
            floor.decide(signatures=2)  # The record's and the token's.
            upstream.stdin.write(line)
            upstream.stdin.flush()
            sys.stdout.buffer.write(upstream.stdout.readline())
            sys.stdout.buffer.flush()
            floor.finish()


if __name__ == "__main__":
    relay(sys.argv[1:])
