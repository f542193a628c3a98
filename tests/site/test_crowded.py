"""Pages on an installation that has many of everything."""

import re
from collections import Counter

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from accounts.views.forms import PAGE_SIZE
from policies.actions import publish
from tests.site import crowd
from tests.site.routes import ROUTES, Row
from tests.site.test_routes import Site, undone

#: Sign-in and Merkle proofs repeat a query a few times, but less often than any list here has rows.
CROWD, MOST_ALIKE = 12, 9
#: They read the ledger a segment at a time.
DOWNLOADS = ("report.json", "bundle.tar.gz")


@pytest.fixture(scope="module")
def site(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock(), undone():
        built = Site()
        crowd.grow(range(0, 5 * CROWD, 5))
        yield built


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
    shapes = Counter(re.sub(r"'[^']*'|\d+", "?", query["sql"]) for query in queries)
    assert {sql: times for sql, times in shapes.items() if times > MOST_ALIKE} == {}


@pytest.mark.django_db
def test_the_list_of_policies_is_paged(site):
    for n in range(PAGE_SIZE):
        publish(f"id: many-{n}\nrules: []\n", by="test")
    pages = [site.ask_as("admin", Row("page", f"/policies/?page={n}", None), "GET").text for n in (1, 2)]
    assert [page.count('href="/policies/edit/') for page in pages] == [PAGE_SIZE, CROWD + 1]
