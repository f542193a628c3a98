import base64
import threading

import pytest
import redis

from custos import Gate
from tests.agent_api.conftest import Client

MARKER = "marker-5d1e77c0"


def everything_in_postgres(instance):
    code = """
from django.db import connection
from custos_base.db import query
rows = [row for table in connection.introspection.table_names() for row in query(f"SELECT * FROM {table}")]
result = repr([bytes(cell) if isinstance(cell, memoryview) else cell for row in rows for cell in row])
"""
    return instance.python(code).encode()


def listen_to_redis(url, heard):
    client = redis.Redis.from_url(url)
    with client.monitor() as monitor:
        heard.append("listening")
        for message in monitor.listen():
            heard.append(message["command"])
            if "the end" in message["command"]:
                return


def test_no_file_log_or_broker_message_holds_arguments_results_comments_or_exception_text(own_instance):
    instance, heard = own_instance, []
    agent = Client(instance)
    if instance.postgres:
        listener = threading.Thread(
            target=listen_to_redis, args=(instance.env["REDIS_URL"], heard), daemon=True
        )
        listener.start()

    def fail(**_):
        raise RuntimeError(MARKER)

    args = {"text": MARKER, MARKER: 1, "limit": 99}
    with Gate.connect(instance.url, agent.key) as gate:
        for tool in ("read", "search", "nothing"):
            gate.call(tool, args, fn=lambda **_: MARKER, context={"note": MARKER})
        with pytest.raises(RuntimeError):
            gate.call("read", args, fn=fail)
        gate.taint("low", MARKER)
        clean = gate.session("clean")
        for vote in ("approve", "deny"):
            held = clean.authorize("pay", args, wait=0)
            instance.vote(vote, {"comment": MARKER}, call_id=held.id)
            assert MARKER in clean.resume(held).reason
        assert MARKER in clean.call("pay", args).reason
    agent.call("pay", {"still pending": MARKER * 20_000})
    for broken in (f'{{"tool": "{MARKER}', f'{{"tool": "read", "{MARKER}": 1}}'):
        assert agent.post("calls", content=broken).status_code == 400
    assert len(agent.records()) > 10

    places = {path: path.read_bytes() for path in instance.folder.rglob("*") if path.is_file()}
    if instance.postgres:
        places["PostgreSQL"] = everything_in_postgres(instance)
        redis.Redis.from_url(instance.env["REDIS_URL"]).echo("the end")
        listener.join(10)
        assert len(heard) > 2
        places["Redis"] = "".join(heard).encode(errors="replace")
    spellings = [MARKER.encode(), *(base64.b64encode(MARKER.encode()[skip:])[:12] for skip in range(3))]
    assert [place for place, data in places.items() if any(spelling in data for spelling in spellings)] == []
