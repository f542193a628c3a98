"""Pages on an installation that has many of everything."""

import re
from collections import Counter

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from accounts.models import Agent
from accounts.views.forms import PAGE_SIZE
from approvals.models import Approval
from approvals.tasks import end_grants
from policies.actions import publish
from policies.store import current_hash
from policies.tasks import erase
from tests.site import crowd
from tests.site.routes import ROUTES, Row
from tests.site.test_routes import Site, undone

#: Sign-in and Merkle proofs repeat a query a few times, but less often than any list here has rows.
CROWD, MOST_ALIKE = 12, 9
#: They read the ledger a segment at a time.
DOWNLOADS = ("report.json", "bundle.tar.gz", "ledger/export", "ledger/bundles/{job}")


@pytest.fixture(scope="module")
def site(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock(), undone():
        built = Site()
        crowd.grow(range(0, 5 * CROWD, 5))
        yield built


def repeated(queries):
    assert len(queries)
    shapes = Counter(re.sub(r"'[^']*'|\d+", "?", query["sql"]) for query in queries)
    return {sql: times for sql, times in shapes.items() if times > MOST_ALIKE}


@pytest.mark.django_db
@pytest.mark.parametrize(
    "row",
    [row for row in ROUTES if row.method == "GET" and not row.address.endswith(DOWNLOADS)],
    ids=lambda row: row.address,
)
def test_no_page_makes_a_query_for_each_row(site, row):
    with CaptureQueriesContext(connection) as queries:
        response = site.ask_as(min(row.who), row, "GET")
    assert response.status_code in (200, 302, row.answer)
    assert repeated(queries) == {}


@pytest.mark.django_db
@pytest.mark.parametrize("sweep", [end_grants, erase])
def test_no_frequent_sweep_makes_a_query_for_each_policy(site, sweep):
    for agent in Agent.objects.filter(name__startswith="crowd-"):
        Agent.objects.filter(pk=agent.pk).update(policy=agent.name)
        Approval.objects.filter(agent=agent).update(policy_hash=current_hash(agent.name))
    with CaptureQueriesContext(connection) as queries:
        sweep()
    assert repeated(queries) == {}


@pytest.mark.django_db
def test_the_list_of_policies_is_paged(site):
    for n in range(PAGE_SIZE):
        publish(f"id: many-{n}\nrules: []\n", by="test")
    pages = [site.ask_as("admin", Row("page", f"/policies/?page={n}", None), "GET").text for n in (1, 2)]
    assert [page.count('href="/policies/edit/') for page in pages] == [PAGE_SIZE, CROWD + 1]
