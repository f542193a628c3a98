import json
import socket

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def with_args(args):
    return f'{{"tool":"read","args":{args}}}'.encode()


BAD = {
    "invalid_json": [b'{"tool":', b'{"tool":"r\xff"}', with_args('{"a":%s}' % ("9" * 5000))],
    "duplicate_key": [b'{"tool":"pay","tool":"read"}', with_args('{"a":{"b":1,"\\u0062":2}}')],
    "not_finite": [with_args('{"a":NaN}'), with_args('{"a":-Infinity}'), with_args('{"a":1e999}')],
    "lone_surrogate": [with_args('{"a":"\\ud800"}'), b'{"tool":"\\udfff"}'],
    "nul_character": [with_args('{"a":"\\u0000"}'), b'{"tool":"a\\u0000"}', with_args('{"\\\\\\u0000":1}')],
    "too_deep": [with_args(nested(65)), with_args(nested(100_000))],
    "invalid": [b"[]", b"{}", b'{"tool":7}', b'{"tool":""}', with_args("[]"), b'{"tool":"read","agrs":{}}'],
}
CASES = [
    pytest.param(code, body, id=f"{code}-{n}") for code, all in BAD.items() for n, body in enumerate(all)
]


def stream(agent, **options):
    headers = {"Authorization": f"Bearer {agent.key}"}
    return connect(
        f"ws://127.0.0.1:{agent.instance.port}/api/v1/stream",
        additional_headers=headers,
        proxy=None,
        **options,
    )


def replies(connection, count):
    found = {}
    while len(found) < count:
        found.update((reply["ref"], reply) for reply in map(json.loads, connection.recv(30).splitlines()))
    return found


@pytest.mark.parametrize(("code", "body"), CASES)
def test_bad_input_gets_a_400_that_names_the_cause(agent, code, body):
    response = agent.post("calls", content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, code)


def test_bad_lines_spoil_neither_their_frame_nor_sealing(agent):
    bodies = [body for case in CASES for body in (case.values[1], b'{"tool":"read"}')]
    with stream(agent) as connection:
        connection.send(b"\n".join(b'{"ref":%d,"op":"call","body":%s}' % pair for pair in enumerate(bodies)))
        found = replies(connection, len(bodies))
    assert [found[ref]["status"] for ref in range(len(bodies))] == [400, 200] * len(CASES)
    assert len(agent.records()) == len(CASES)


@pytest.mark.parametrize(
    "args",
    [
        "{}",
        "null",
        '{"n":18446744073709551615,"m":-9223372036854775808,"big":123456789012345678901234567890}',
        '{"f":0.1,"g":1e-7,"h":1e21,"i":-0.0}',
        '{"名前":"مرحبا 👩‍🔬","\\ud83d\\ude00":"\\\\u0000", "":"%s \'"}',
        nested(64),
    ],
)
def test_ordinary_odd_input_just_works_when_allowed_and_when_held(agent, args):
    assert agent.post("calls", content=with_args(args)).json()["decision"] == "allow"
    held = agent.post("calls", content=with_args(args).replace(b"read", "pay€".encode())).json()
    agent.instance.vote("approve", call_id=held["id"])
    assert agent.post(f"calls/{held['id']}/claim").json()["args"] == (json.loads(args) or {})


def test_arguments_may_take_16_mib_and_no_more(agent):
    room = 16 * 2**20 - len('{"a":""}')
    assert agent.call("read", {"a": "x" * room})["decision"] == "allow"
    for size in (room + 1, 18 * 2**20, 40 * 2**20):
        response = agent.post("calls", {"tool": "read", "args": {"a": "x" * size}})
        assert (response.status_code, response.json()["error"]["code"]) == (413, "too_large")


def test_a_declared_oversize_body_is_refused_before_it_is_sent(instance):
    with socket.create_connection(("127.0.0.1", instance.port), timeout=5) as connection:
        connection.sendall(
            b"POST /api/v1/calls HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    "path", ["calls/x?wait=soon", "calls/x?wait=-1", "calls/x?wait=nan", "calls/%00", "calls/%ff"]
)
def test_a_bad_address_gets_a_400(agent, path):
    assert agent.get(path).status_code == 400


def test_the_stream_refuses_a_wrong_key_and_a_foreign_origin(agent):
    with pytest.raises(InvalidStatus, match="403"):
        stream(agent, origin="http://127.0.0.1:1")
    agent.key += "x"
    with pytest.raises(InvalidStatus, match="403"):
        stream(agent)


@pytest.mark.parametrize("op", ["status", "taint", "whoami", "unknown"])
def test_a_bad_id_on_the_stream_gets_a_400(agent, op):
    with stream(agent) as connection:
        connection.send(json.dumps({"ref": 1, "op": op, "id": "\0"}))
        assert replies(connection, 1)[1]["status"] == 400
