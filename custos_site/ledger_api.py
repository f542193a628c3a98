"""The ledger's feed in the admin API. It is here because `ledger` knows nothing of tokens."""

from typing import Annotated

from django.http import StreamingHttpResponse
from msgspec import Meta

from accounts.api import Body, api_urls, endpoint
from accounts.models import User
from ledger import feed, store
from ledger.actions import require_auditor
from ledger.views.base import one_by_one


class Cursor(Body):
    after: Annotated[int, Meta(ge=-1, le=2**62)] = -1
    limit: Annotated[int, Meta(ge=0, le=10_000)] = 1000
    wait: Annotated[float, Meta(ge=0, le=50)] = 0


@endpoint("GET", "ledger")
def read_ledger(user: User, query: Cursor) -> StreamingHttpResponse:
    """Read the sealed records after `after` as JSON lines, waiting up to `wait` seconds for the first."""
    require_auditor(user)
    lines = feed.lines_after(query.after, limit=query.limit, wait=query.wait)
    return StreamingHttpResponse(
        one_by_one(lines),
        content_type="application/x-ndjson",
        headers={"Custos-Ledger-Size": str(store.size())},
    )


urlpatterns = api_urls(read_ledger)
