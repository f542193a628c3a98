"""A client that sends faster than it is served fills its own buffers, not the server's memory."""

import socket
from contextlib import ExitStack, suppress

import pytest
from websockets.frames import Frame, Opcode
from websockets.utils import generate_key

from custos_site.processes.requests import MAX_ARRIVING_BYTES
from tests.agent_api.conftest import Client
from tests.agent_api.test_bad_input import replies, stream
from tests.support.instance import eventually

MIB = 2**20


def test_the_server_stops_reading_a_socket_that_it_is_behind_on(own_instance):
    agent, slow_to_parse = Client(own_instance), Frame(Opcode.BINARY, b"\n" * 4 * MIB).serialize(mask=True)
    handshake = (
        f"GET /api/v1/stream HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {agent.key}\r\n"
        "Upgrade: websocket\r\nConnection: Upgrade\r\n"
        f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {generate_key()}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", own_instance.port)) as raw:
        raw.sendall(handshake.encode())
        assert raw.recv(1000).startswith(b"HTTP/1.1 101")
        raw.settimeout(0.5)
        with pytest.raises(TimeoutError):
            for _ in range(50):
                raw.sendall(slow_to_parse)
        assert agent.call("read")["decision"] == "allow"


def test_it_reads_on_when_it_has_caught_up(agent):
    with stream(agent) as connection:
        for ref in range(12):
            connection.send("\n" * 20_000 + f'{{"ref":{ref},"op":"whoami"{" " * MIB}}}')
        assert {answer["status"] for answer in replies(connection, 12).values()} == {200}


def test_unfinished_uploads_are_bounded_and_small_calls_go_on(own_instance):
    agent = Client(own_instance)
    head = b"POST /api/v1/calls HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (16 * MIB + 1)

    def refusals():
        for upload in uploads:
            with suppress(BlockingIOError):
                yield upload.recv(1000, socket.MSG_DONTWAIT | socket.MSG_PEEK)

    with ExitStack() as stack:
        uploads = []
        for _ in range(MAX_ARRIVING_BYTES // (16 * MIB) + 1):
            uploads.append(stack.enter_context(socket.create_connection(("127.0.0.1", own_instance.port))))
            uploads[-1].sendall(head + b" " * 16 * MIB)
        [refusal] = eventually(lambda: list(refusals()))
        assert refusal.startswith(b"HTTP/1.1 503") and b"retry-after" in refusal
        assert agent.call("read")["decision"] == "allow"
    eventually(lambda: agent.post("calls", {"tool": "read", "args": {"a": "x" * 200_000}}).is_success)
