"""The standing cast. Ana and Ben are in finance, Lee is a lead, and Sam reviews in no group."""

from itertools import cycle

import httpx
import pytest

from accounts.actions import add_user
from policies.actions import publish
from tests.approvals.office import POLICY, Bot
from tests.approvals.team import Team
from tests.support.instance import free_port


def user(name, *roles, groups=()):
    @pytest.fixture(name=name)
    def make(db):
        return add_user(name, roles=roles, groups=groups, by="root")

    return make


ana = user("ana", "reviewer", groups=["finance"])
ben = user("ben", "reviewer", groups=["finance"])
lee = user("lee", "reviewer", groups=["leads"])
sam = user("sam", "reviewer")
admin = user("admin", "admin")
auditor = user("auditor", "auditor")


@pytest.fixture
def bot(db):
    publish(POLICY, by="root")
    return Bot("bot")


@pytest.fixture
def team(instance):
    return Team(instance)


@pytest.fixture(scope="session")
def second_web(instance):
    """The address of another web process on the same installation. The embedded profile has none."""
    if not instance.postgres:
        yield None
        return
    port = free_port()
    with instance.spawn("serve", "--port", port) as process:
        try:
            with httpx.Client(transport=httpx.HTTPTransport(retries=8), trust_env=False) as patient:
                patient.get(f"http://127.0.0.1:{port}/healthz", timeout=60)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture
def queue(instance, team, open_page, second_web):
    """Open a reviewer's queue. In a cluster, every other page is on a web process that the agent is not."""
    servers = cycle([second_web or "", ""])

    def queue(user=None, team=team, before=None, **options):
        page = open_page(team.instance, user or team.reviewer(), "/approvals/history/", **options)
        if before:
            before(page)
        page.goto(f"{next(servers) if team.instance is instance else ''}/approvals/?agent={team.name}")
        page.wait_for_selector("#queue[data-connected]", state="attached")
        return page

    return queue
