"""A standing cast, and the admin events that a test has caused."""

import re
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from django.test import Client

from accounts.actions import add_agent, add_user
from ledger.queries import find
from ledger.sealing import seal_waiting
from policies.actions import publish
from tests.support.instance import PASSWORD, free_port

NEW_PASSWORD = {"password1": "a new and longer phrase", "password2": "a new and longer phrase"}


def signed_in(user):
    client = Client()
    client.force_login(user)
    return client


def sign_in(name, password=PASSWORD, *, client=None, **request):
    client = client or Client()
    client.response = client.post("/login/", {"login": name, "password": password}, **request)
    return client


def is_signed_in(client):
    return client.get("/account/").status_code == 200


def secret_on(response):
    return re.search(r'<pre id="secret">(.*?)</pre>', response.text)[1]


def recorded(action=None, **filters):
    """Sealed records, oldest first. With `action`, the admin events whose action starts with it."""
    seal_waiting()
    records = find(limit=1000, **filters)[::-1]
    return [r for r in records if action is None or r.get("action", "").startswith(action)]


@pytest.fixture
def admin(db):
    return add_user("ada", roles=["admin"], password=PASSWORD, by="test")


@pytest.fixture
def reviewer(db):
    return add_user("rui", roles=["reviewer"], email="rui@example.com", password=PASSWORD, by="test")


@pytest.fixture
def auditor(db):
    return add_user("aud", roles=["auditor"], password=PASSWORD, by="test")


@pytest.fixture
def as_admin(admin):
    return signed_in(admin)


@pytest.fixture
def agent(db):
    publish("version: 1\nid: office\nrules: []\n", by="test")
    return add_agent("mailer", policy="office", by="test")[0]


class Mailbox(list):
    port = None

    async def handle_DATA(self, server, session, envelope):
        self.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@pytest.fixture
def smtp(settings):
    """A real SMTP server, as the list of what it has received."""
    received = Mailbox()
    received.port = free_port()
    server = Controller(received, hostname="127.0.0.1", port=received.port, ready_timeout=30)
    server.start()
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT, settings.EMAIL_USE_TLS = "127.0.0.1", received.port, False
    settings.CUSTOS_MAIL = True
    yield received
    server.stop()
