"""The agent API as HTTP clients of every kind speak it."""

import json
import socket

import pytest

BODY = b'{"tool":"read"}'
LENGTH = f"Content-Length: {len(BODY)}"


def request(agent, line="POST /api/v1/calls HTTP/1.1", header=LENGTH, body=BODY):
    return (
        f"{line}\r\nHost: localhost\r\nAuthorization: bearer {agent.key}\r\n{header}\r\n\r\n".encode() + body
    )


def answer(reader, with_body=True):
    status = int(reader.readline().split()[1])
    headers = dict(line.lower().split(b": ", 1) for line in iter(reader.readline, b"\r\n"))
    return status, json.loads(reader.read(int(headers[b"content-length"]))) if with_body else None


@pytest.fixture
def line(agent):
    with socket.create_connection(("127.0.0.1", agent.instance.port), timeout=30) as connection:
        yield connection.sendall, connection.makefile("rb")


def test_requests_sent_together_are_answered_in_order(agent, line):
    send, reader = line
    others = [
        request(agent, f"GET {path} HTTP/1.1", "Accept: */*", b"") for path in ("/healthz", "/api/v1/calls/x")
    ]
    send((request(agent) + b"".join(others)) * 200)
    assert [answer(reader)[0] for _ in range(600)] == [200, 200, 404] * 200


def test_a_body_may_come_in_chunks(agent, line):
    send, reader = line
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (BODY[:4], BODY[4:], b""))
    send(request(agent, header="Transfer-Encoding: chunked", body=chunks))
    assert answer(reader)[1]["decision"] == "allow"


@pytest.mark.parametrize(("version", "extra"), [("1.0", ""), ("1.1", "\r\nConnection: close")])
def test_a_client_may_want_the_connection_closed(agent, line, version, extra):
    send, reader = line
    send(request(agent, f"POST /api/v1/calls HTTP/{version}", LENGTH + extra))
    assert answer(reader)[1]["decision"] == "allow" and reader.read() == b""


def test_the_answer_to_head_has_no_body(agent, line):
    send, reader = line
    send(request(agent, "HEAD /api/v1/calls HTTP/1.1", "Accept: */*", b"") + request(agent))
    assert (answer(reader, with_body=False)[0], answer(reader)[0]) == (405, 200)


def test_hanging_up_on_a_wait_leaves_the_call_pending_and_the_log_clean(agent):
    held, logged = agent.call("pay")["id"], len(agent.instance.log.read_text())
    with socket.create_connection(("127.0.0.1", agent.instance.port)) as connection:
        connection.sendall(request(agent, f"GET /api/v1/calls/{held}?wait=0.2 HTTP/1.1", "Accept: */*", b""))
    assert agent.get(f"calls/{held}?wait=0.5").json()["status"] == "pending"
    assert "Traceback" not in agent.instance.log.read_text()[logged:]
    agent.post(f"calls/{held}/cancel")
