import pytest

from approvals.notifications import sender
from approvals.notifications.actions import add_destination
from tests.accounts.conftest import smtp  # noqa: F401
from tests.approvals.conftest import admin, ana, bot, sam  # noqa: F401
from tests.notifications.receiver import Receiver
from tests.notifications.slack_stand_in import SlackStandIn
from tests.support.instance import unique


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Receiver() as server:
        yield server


@pytest.fixture
def slack(monkeypatch):
    """Slack's stand-in. It is also the proxy for every host but loopback, and passes nothing on."""
    with SlackStandIn() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
    assert server.strays == []


@pytest.fixture
def add(db, receiver, settings):
    def add(kind="webhook", path="/hook", group=None, address=None):
        settings.CUSTOS_MAIL |= kind == "email"
        address = address or ("team@example.com" if kind == "email" else receiver.url + path)
        return add_destination(unique(kind), kind=kind, address=address, group=group, by="root")

    return add


@pytest.fixture
def deliver(monkeypatch):
    """A worker's round, which waits for what it sends."""
    monkeypatch.setattr(sender, "WAIT_SECONDS", 30)
    return sender.Sender().send_due
