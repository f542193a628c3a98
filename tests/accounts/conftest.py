"""A standing cast, and a mail server."""

from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller

from accounts.actions import add_agent, add_user
from policies.actions import publish
from tests.accounts.steps import signed_in
from tests.accounts.two_web_processes import balanced, open_page, second_web  # noqa: F401
from tests.support.instance import PASSWORD, free_port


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
