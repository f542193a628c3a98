"""Files for auditors."""

import msgspec
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.text import slugify
from django.views.decorators.http import require_GET

from custos.errors import Conflict, InvalidInput, NotFound
from custos.evidence.receipts import CHECKER
from ledger import health, receipts, snapshot
from ledger.bundles import SignedBundle
from ledger.models import Job
from ledger.reports import FORMATS
from ledger.search import Search
from ledger.views.base import download, for_auditors


@for_auditors
@require_GET
def report(request: HttpRequest, extension: str) -> HttpResponseBase:
    if extension not in FORMATS:
        raise NotFound("Reports come as .html, .json and .csv.")
    write, kind, view = FORMATS[extension]
    name = f"custos-report-{timezone.now():%Y-%m-%d}.{extension}"
    return download(request, name, kind, write(Search.parse(request.GET, view=view)))


@for_auditors
@require_GET
def receipt(request: HttpRequest) -> HttpResponseBase:
    if not (call := request.GET.get("call")):
        raise InvalidInput("The address must name a `call`.")
    signed = receipts.for_auditor(request.GET.get("agent", ""), call)
    name = f"receipt-{slugify(call)[:64] or 'call'}.json"
    return download(request, name, "application/json", iter([signed]))


@for_auditors
@require_GET
def receipt_checker(request: HttpRequest) -> HttpResponseBase:
    """A download and not a page: the point of it is that it does not depend on this server."""
    return download(request, CHECKER.name, "text/html; charset=utf-8", iter([CHECKER.read_bytes()]))


@for_auditors
@require_GET
def public_key(request: HttpRequest) -> HttpResponseBase:
    return download(request, "ledger.pub", "text/plain", iter([snapshot.first_public().encode()]))


@for_auditors
@require_GET
def bundle(request: HttpRequest, pk: int) -> HttpResponseBase:
    job = get_object_or_404(Job, pk=pk, kind=Job.Kind.BUNDLE, state=Job.State.PASSED)
    signed = signed_bundle(job)
    name = f"custos-bundle-{job.touched_at:%Y-%m-%d}-{signed.snapshot.size}.tar.gz"
    return download(request, name, "application/gzip", signed.chunks())


def signed_bundle(job: Job) -> SignedBundle:
    """Return the bundle that a job has signed, unless the ledger has failed verification since."""
    if health.failed_verification(since=job.touched_at):  # The lines are read only now.
        raise Conflict("The ledger has failed verification since this bundle was signed.")
    return msgspec.convert(job.result["bundle"], SignedBundle)
