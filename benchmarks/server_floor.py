"""The least that a server can cost: its socket, hashes, signatures and flushes, with no JSON and no database.

As in Custos, one process answers the callers once their records are flushed, and another seals them.
"""

import multiprocessing
import os
import socket
import tempfile
import time
from hashlib import sha256
from multiprocessing.connection import Connection

from custos.evidence import merkle
from custos.evidence.signing import Signer
from custos.protocol.canonical import salted

#: A call with the outcome of the one before it, their two answers, and their two records.
REQUEST, ANSWER, RECORDS = b"q" * 500, b"a" * 350, (b"d" * 1000, b"o" * 600)
#: How many rounds of all callers are sealed under one flush and one checkpoint.
ROUNDS_PER_SEAL = 4


def _answer(listener: socket.socket, sealer: Connection, callers: int, rounds: int) -> None:
    with listener.accept()[0] as client, tempfile.TemporaryFile("ab", buffering=0) as file:
        for _ in range(rounds):
            client.recv(len(REQUEST) * callers, socket.MSG_WAITALL)
            for _ in range(callers * len(RECORDS)):
                salted(bytes(16), bytes(100))
            file.write(b"".join(RECORDS) * callers)
            os.fdatasync(file.fileno())
            client.sendall(ANSWER * callers)
            sealer.send(callers)


def _seal(recorded: Connection, rounds: int) -> None:
    sign, frontier, size = Signer(bytes(32)).sign, b"", 0
    with tempfile.TemporaryFile("ab", buffering=0) as file:
        for start in range(0, rounds, ROUNDS_PER_SEAL):
            calls = sum(recorded.recv() for _ in range(min(ROUNDS_PER_SEAL, rounds - start)))
            lines = [record + sign(sha256(record).digest()) for record in RECORDS * calls]
            frontier, size = merkle.grow(frontier, size, merkle.leaf_hashes(lines)), size + len(lines)
            file.write(b"".join(lines) + sign(merkle.root_of(frontier)))
            os.fdatasync(file.fileno())


def calls_a_second(count: int, callers: int) -> float:
    """Return the rate until the last record is sealed."""
    rounds, context = count // callers, multiprocessing.get_context("fork")
    recorded, sealer = context.Pipe(duplex=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        processes = [
            context.Process(target=_answer, args=(listener, sealer, callers, rounds), daemon=True),
            context.Process(target=_seal, args=(recorded, rounds), daemon=True),
        ]
        for process in processes:
            process.start()
        with socket.create_connection(listener.getsockname()) as server:
            start = time.perf_counter()
            for _ in range(rounds):
                server.sendall(REQUEST * callers)
                server.recv(len(ANSWER) * callers, socket.MSG_WAITALL)
    for process in processes:
        process.join()
        assert process.exitcode == 0
    return rounds * callers / (time.perf_counter() - start)
