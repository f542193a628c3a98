"""Every route, as every role. The table is in `routes`."""

from collections import defaultdict
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver, resolve
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from accounts.actions import issue_agent_key, issue_user_token
from accounts.models import Agent, User
from approvals.routing import websocket_urlpatterns
from custos.protocol import requests
from custos_base.commands import preparing
from ledger import tasks
from policies import simulations
from tests.site import scene
from tests.site.routes import AGENT_API, ANYONE, ROUTES, SIGNED_IN, SOCKETS
from tests.support.instance import unique

#: An agent's key, where a person's cookie or token belongs, counts for nothing.
ASKERS = [*sorted(ANYONE), "agent"]


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


class Site:
    def __init__(self):
        preparing.send(None)
        self.values = scene.build()
        simulations.run_next()
        tasks.bundle()
        self.secrets = {"agent": issue_agent_key(Agent.objects.get(), by="test")}
        self.cookies = {}
        for user in User.objects.filter(username__in=SIGNED_IN):
            client = Client()
            client.force_login(user)
            self.cookies[user.username] = client.session.session_key
            self.secrets[user.username] = issue_user_token(user, by="test")

    def ask(self, row, method, *, cookie=None, bearer=None, csrf=False):
        """The response, with `seen` (its whole body) and `writes`. Whatever it changed is undone."""
        headers = {"Authorization": f"Bearer {self.secrets[bearer]}"} if bearer in self.secrets else {}
        client = Client(headers=headers, enforce_csrf_checks=csrf)
        if cookie in self.cookies:
            client.cookies["custos_session"] = self.cookies[cookie]
        with undone(), CaptureQueriesContext(connection) as queries:
            response = client.generic(method, row.address.format(**self.values), row.body)
            # The ledger's feed reads the database from an event loop, which can't see this transaction.
            feed = response.streaming and response.is_async and row.kind.startswith("api")
            response.seen = b"" if feed else b"".join(response)
            response.writes = [
                q["sql"] for q in queries if q["sql"].startswith(("INSERT", "UPDATE", "DELETE"))
            ]
        return response

    def ask_as(self, asker, row, method):
        if row.kind.startswith("api") or asker == "agent":
            return self.ask(row, method, bearer=asker)
        return self.ask(row, method, cookie=asker)


@pytest.fixture(scope="module")
def built(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock(), undone():
        yield Site()


@pytest.fixture
def site(built, db):
    return built


def is_refused(response):
    return response.status_code in (401, 403) or response.get("Location", "").startswith("/login/?next=")


def each_route(patterns, prefix=""):
    for pattern in patterns:
        route = prefix + str(pattern.pattern)
        yield from each_route(pattern.url_patterns, route) if isinstance(pattern, URLResolver) else [route]


def test_every_route_has_a_row():
    filled = (row.address.format_map(defaultdict(lambda: 1)) for row in ROUTES)
    covered = {resolve(urlsplit(address).path).route for address in filled}
    assert set(each_route(get_resolver().url_patterns)) - covered == set()
    assert set(requests.ROUTES) == AGENT_API
    assert {"/api/v1/stream", *each_route(websocket_urlpatterns, "/")} == set(SOCKETS)


every_row = pytest.mark.parametrize("row", ROUTES, ids=lambda row: row.address)


@every_row
def test_a_route_admits_its_roles(site, row):
    for asker in sorted(row.who):
        response = site.ask_as(asker, row, row.method)
        assert not is_refused(response), asker
        assert response.status_code in ([row.answer] if row.answer else [200, 204, 302]), asker
        assert (scene.MARKER.encode() in response.seen) == (asker in row.arguments), asker
        assert "default-src 'none'" in response["Content-Security-Policy"]


@pytest.mark.parametrize("row", [row for row in ROUTES if row.who != ANYONE], ids=lambda row: row.address)
def test_a_route_refuses_everyone_else_and_changes_nothing(site, row):
    for asker in (asker for asker in ASKERS if asker not in row.who):
        # An API route has a row for each method, and may check a body before it checks the role.
        for method in [row.method] if row.kind.startswith("api") else ["GET", "POST"]:
            response = site.ask_as(asker, row, method)
            # Someone else's token looks like a missing one.
            hidden = response.status_code == 404 and "{token}" in row.address
            wrong_method = response.status_code == 405 and method != row.method
            assert is_refused(response) or hidden or wrong_method, (asker, method, response.status_code)
            assert response.writes == [] and scene.MARKER.encode() not in response.seen, (asker, method)


@every_row
def test_another_site_can_not_act_with_a_users_cookie(site, row):
    asker = min(row.who & SIGNED_IN)
    response = site.ask(row, "POST", cookie=asker, csrf=True)
    assert is_refused(response) and response.writes == []
    if row.method == "POST" and row.address != "/logout/":  # That one shows its form.
        response = site.ask(row, "GET", cookie=asker)
        assert response.status_code in (401, 405) and response.writes == []


@pytest.fixture(scope="module")
def credentials(instance):
    """For each asker, the headers that speak for it on the running server: a cookie, and a bearer secret."""
    key = instance.agent(f"version: 1\nid: {unique('routes')}\nrules: []\n")
    found = {"visitor": [{}], "agent": [{"Authorization": f"Bearer {key}"}]}
    for asker in SIGNED_IN:
        name = instance.user(*scene.CAST[asker])
        cookie = httpx.get(instance.login_link(name), trust_env=False).cookies["custos_session"]
        found[asker] = [
            {"Cookie": f"custos_session={cookie}"},
            {"Authorization": f"Bearer {instance.token(name)}"},
        ]
    return found


def test_the_agent_api_takes_an_agents_key_and_nothing_else(instance, credentials):
    for kind, (method, path) in requests.ROUTES.items():
        valid = {
            "call": {"tool": "t"},
            "check": {"tool": "t"},
            "outcome": {"status": "ok"},
            "describe": {"tools": []},
            "answer": {"approved": True},
        }
        body = {**valid, "taint": {"level": "low", "source": "s"}}.get(kind, {}) if method == "POST" else None
        for asker in ASKERS:
            for headers in credentials[asker]:
                status = instance.http.request(
                    method, path.format(id="x"), json=body, headers=headers
                ).status_code
                assert status in ((200, 404) if asker == "agent" else (401,)), (kind, asker)


def opens(instance, path, headers, origin):
    try:
        with connect(
            f"ws://127.0.0.1:{instance.port}{path}", additional_headers=headers, origin=origin, proxy=None
        ):
            return True
    except InvalidStatus as refusal:
        assert refusal.response.status_code == 403
        return False


@pytest.mark.parametrize("path", SOCKETS)
def test_a_socket_opens_only_for_its_role_and_from_this_site(instance, credentials, path):
    for asker in ASKERS:
        usual, *others = credentials[asker]
        assert opens(instance, path, usual, instance.url) == (asker in SOCKETS[path]), asker
        assert not any(opens(instance, path, headers, instance.url) for headers in others), asker
        assert not opens(instance, path, usual, "http://127.0.0.1:1"), asker
