"""Single causes of slow or failed recovery, which the harness's patient callers would sit out."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import aiohttp
import pytest
from django.db import OperationalError, connection
from django.utils import timezone
from msgspec import to_builtins

from accounts.actions import add_agent
from accounts.credentials import digest
from approvals import api
from custos import Gate
from custos_base.db import query, write
from custos_base.postgres.base import DatabaseWrapper
from custos_site.operations.after_restore import end_single_uses
from decisions.agent_state import lock_agents
from decisions.back_pressure import BackPressure
from decisions.batch import settle
from decisions.operations import Operation
from policies.actions import publish
from tests.agent_api.in_process import perform
from tests.conftest import lacks
from tests.faults.installation import FAKETIME, Installation
from tests.faults.relay import Relay
from tests.support.instance import eventually

POLICY = "version: 1\nid: recovery\ndefault: needs_approval\nrules: []\n"


@pytest.mark.parametrize("transport", ["websocket", "http"])
def test_a_silently_dropped_connection_is_replaced_within_the_default_timeout(instance, transport):
    with (
        Relay(instance.port) as relay,
        Gate.connect(f"http://127.0.0.1:{relay.port}", instance.agent(POLICY), transport=transport) as gate,
        ThreadPoolExecutor(1) as pool,
    ):
        held = gate.authorize("pay", wait=0)
        waiting = pool.submit(gate.resume, held, wait=3)
        eventually(lambda: relay.forget(idle=0.5))
        assert instance.vote("approve", call_id=held.id).status_code == 200
        assert waiting.result().status == "claimed"


def test_a_pool_full_of_dead_connections_serves_the_next_request(transactional_db):
    if connection.vendor != "postgresql":
        pytest.skip("only the cluster profile has a pool")
    options = {"application_name": "doomed", "pool": {"min_size": 8, "timeout": 10}}
    pooled = DatabaseWrapper(connection.settings_dict | {"OPTIONS": options}, "doomed")
    try:
        pooled.pool.open(wait=True)
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT count(pg_terminate_backend(pid, 10000)) FROM pg_stat_activity "
                "WHERE application_name = 'doomed' AND datname = current_database()"
            )
            assert cursor.fetchone() == (8,)
        assert pooled.get_new_connection({}).execute("SELECT 1").fetchone() == (1,)
    finally:
        pooled.close_pool()


def test_an_expiry_is_recorded_before_it_is_told_so_a_clock_set_back_can_not_revive_the_call(db, monkeypatch):
    publish(POLICY, by="ann")
    key, now = digest(add_agent("late", policy="recovery", by="ann")[1]), timezone.now()

    def ask(kind, body, hours):
        monkeypatch.setattr(timezone, "now", lambda: now + timedelta(hours=hours))
        operation = Operation(kind, "c" if kind == "status" else None, body, key=key, deliver=None)
        operation.parse()
        settle([operation], BackPressure())
        return to_builtins(operation.answer)

    assert ask("call", b'{"id":"c","tool":"pay"}', 0)["decision"] == "needs_approval"
    assert [ask("status", b"", hours)["status"] for hours in (0, 1, 0)] == ["pending", "expired", "expired"]


def test_accepting_a_gap_does_not_deadlock_with_a_batch(transactional_db):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has one lock")
    publish(POLICY, by="ann")
    _, key = add_agent("busy", policy="recovery", by="ann")
    calls = [Operation("call", None, b'{"tool":"pay"}', key=digest(key), deliver=None) for _ in range(2)]
    for call in calls:
        call.parse()
    settle(calls, BackPressure())

    def end_all():
        try:
            return end_single_uses(by="ann")
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool, write():
        lock_agents([digest(key)])
        perform(key, "cancel", calls[1].id, {})
        ending = pool.submit(end_all)
        eventually(lambda: query("SELECT 1 FROM pg_locks WHERE NOT granted"))
        perform(key, "cancel", calls[0].id, {})
    assert ending.result() == 0


def test_a_database_outage_is_a_503_that_says_when_to_try_again(db, client, monkeypatch):
    def refuse(request):
        raise OperationalError("the connection is lost")

    monkeypatch.setattr(api, "user_for_token", refuse)
    response = client.get("/api/v1/approvals")
    assert (response.status_code, response["Retry-After"]) == (503, "1")
    assert "database" in response.json()["error"]["message"]


async def test_a_clock_set_back_does_not_stop_the_pings_that_keep_idle_sockets_open(tmp_path):
    FAKETIME or lacks("libfaketime")
    with Installation(tmp_path, "embedded", mount=False) as site:
        headers = {"Authorization": f"Bearer {site.agent(POLICY)}"}
        async with (
            aiohttp.ClientSession(headers=headers) as session,
            session.ws_connect(f"{site.url}/api/v1/stream", autoping=False) as socket,
        ):
            site.set_clock_back(86400)
            assert (await socket.receive(60)).type == aiohttp.WSMsgType.PING
