"""The ledger's feed and evidence in the admin API. They are here because `ledger` knows nothing of tokens."""

import time
from typing import Annotated

from django.http import HttpResponse, StreamingHttpResponse
from msgspec import Meta, Struct

from accounts.api import Body, api_urls, endpoint
from accounts.models import User
from custos.cli.export import ExportParts
from custos.errors import Conflict, NotFound
from custos.evidence.signing import unb64
from ledger import feed, receipts, store, waiting
from ledger.actions import ask_for_bundle, require_auditor
from ledger.models import Job
from ledger.snapshot import Snapshot, StoredPolicies
from ledger.views.base import one_by_one
from ledger.views.downloads import signed_bundle

Seconds = Annotated[float, Meta(ge=0, le=50)]


class Cursor(Body):
    after: Annotated[int, Meta(ge=-1, le=2**62)] = -1
    limit: Annotated[int, Meta(ge=0, le=10_000)] = 1000
    wait: Seconds = 0


class AfterSealing(Body, kw_only=True):
    #: How long to wait for the events that were recorded before the request to be sealed.
    wait: Seconds = 0


class NamedCall(AfterSealing):
    call: str
    agent: str = ""


class NewBundle(AfterSealing):
    since: str = ""
    until: str = ""


class BundleJob(Struct):
    number: int
    caught_up: bool


class ReceiptFile(HttpResponse):
    media_type = "application/json"


class BundleFile(StreamingHttpResponse):
    media_type = "application/gzip"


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


@endpoint("GET", "ledger/export")
def read_export(user: User, query: AfterSealing) -> ExportParts:
    """Read the checkpoint, the public key and the policies that make the ledger's lines an export."""
    require_auditor(user)
    caught_up, taken = _wait_for_sealing(query.wait), Snapshot.take()
    return ExportParts(
        start=taken.start,
        size=taken.size,
        checkpoint=taken.checkpoint,
        public=unb64(taken.first_public),
        policies=dict(StoredPolicies(taken.policy_names)),
        archived=taken.archived,
        caught_up=caught_up,
    )


@endpoint("GET", "ledger/receipt")
def read_receipt(user: User, query: NamedCall) -> ReceiptFile:
    """Read the receipt of any agent's call. `agent` is needed only if several have used that id."""
    require_auditor(user)
    receipt = receipts.for_auditor(query.agent, query.call, all_sealed=_wait_for_sealing(query.wait))
    return ReceiptFile(receipt, content_type=ReceiptFile.media_type)


@endpoint("POST", "ledger/bundles", status=202)
def make_bundle(user: User, body: NewBundle) -> BundleJob:
    """Have the worker sign a bundle of the ledger, or of a period."""
    require_auditor(user)
    caught_up = _wait_for_sealing(body.wait)
    return BundleJob(ask_for_bundle(by=user, since=body.since, until=body.until).pk, caught_up)


@endpoint("GET", "ledger/bundles/<int:number>")
def read_bundle(user: User, number: int) -> BundleFile:
    """Download a bundle. Until the worker has signed it, the answer is 409 with the code `not_ready`."""
    require_auditor(user)
    if not (job := Job.objects.filter(pk=number, kind=Job.Kind.BUNDLE).first()):
        raise NotFound(f"there is no bundle {number}")
    if job.is_open:
        raise Conflict("waiting for the server's worker to sign the bundle", code="not_ready")
    if job.state != Job.State.PASSED:
        raise Conflict(job.result["problem"], code="not_signed")
    signed = signed_bundle(job)
    headers = {"Custos-Records": str(signed.snapshot.records)}
    return BundleFile(one_by_one(signed.chunks()), content_type=BundleFile.media_type, headers=headers)


def _wait_for_sealing(seconds: float) -> bool:
    """Return whether all that was recorded before now is sealed, after waiting up to this long for it."""
    last, deadline = waiting.last_id(), time.monotonic() + seconds
    while waiting.any_up_to(last):
        if time.monotonic() >= deadline:
            return False
        time.sleep(feed.LOOK_EVERY_SECONDS)
    return True


urlpatterns = api_urls(read_ledger, read_export, read_receipt, make_bundle, read_bundle)
