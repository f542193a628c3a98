"""The standing cast. Ana and Ben are in finance, Lee is a lead, and Sam reviews in no group."""

import pytest

from accounts.actions import add_user
from policies.actions import publish
from tests.approvals.office import POLICY, Bot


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
