"""Verification, coverage and bundles: each is a job that a page asks for and then watches."""

from typing import Any

import msgspec
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from custos.errors import InvalidInput
from custos.evidence.coverage import duration
from custos.evidence.report import Report
from ledger import actions, bootstrap, checks, filters, health, jobs, token_key
from ledger.actions import MAX_UPLOAD_BYTES
from ledger.bundles import SignedBundle
from ledger.coverage import up_to_now
from ledger.models import Job, LedgerKey
from ledger.views.base import for_auditors

HISTORY = 10
PERIODS = 200

get_or_post = require_http_methods(["GET", "HEAD", "POST"])


def _latest(*kinds: Job.Kind) -> list[Job]:
    return list(Job.objects.filter(kind__in=kinds).defer("result").order_by("-pk")[:HISTORY])


def _findings(job: Job | None) -> dict[str, Any]:
    report = job.result.get("report") if job and not job.is_open else None
    return {"job": job, "report": report and msgspec.convert(report, Report)}


@for_auditors
@get_or_post
def verify(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        actions.ask_for_verification(by=request.user)
        return redirect("ledger:verify")
    history = _latest(Job.Kind.VERIFY)
    context = {
        "tab": "verify",
        "history": history,
        "running": next((job for job in history if job.is_open), None),
        "next_at": checks.next_verification(),
        "head": bootstrap.head(),
        "keys": LedgerKey.objects.all(),
        "token_key": token_key.signer().public_b64,
        **_findings(health.last_verdict()),
    }
    return render(request, "ledger/verify.html", context)


@for_auditors
@get_or_post
def coverage(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        actions.ask_for_verification(by=request.user)
        return redirect("ledger:coverage")
    job = health.last_verdict()
    context: dict[str, Any] = {
        "tab": "coverage",
        "job": job,
        "running": next((job for job in _latest(Job.Kind.VERIFY) if job.is_open), None),
    }
    if job and job.state == Job.State.PASSED:
        found = up_to_now(job)
        context |= {
            "coverage": found,
            "periods": [(period, duration(period.seconds)) for period in found.periods[::-1][:PERIODS]],
            "watched": duration(found.seconds("watched")),
            "stopped": duration(found.seconds("stopped")),
            "unwatched": duration(found.seconds("unwatched")),
        }
    return render(request, "ledger/coverage.html", context)


@for_auditors
@get_or_post
def bundles(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _bundles_page(request)
    period = {name: request.POST.get(name, "") for name in filters.TIMES}
    try:
        return redirect("ledger:job", actions.ask_for_bundle(by=request.user, **period).pk)
    except InvalidInput as error:
        return _bundles_page(request, error, "make")


def _bundles_page(request: HttpRequest, error: InvalidInput | None = None, form: str = "") -> HttpResponse:
    history = _latest(Job.Kind.BUNDLE, Job.Kind.CHECK_BUNDLE)
    context = {"tab": "bundles", "history": history, "max_upload": MAX_UPLOAD_BYTES, "errors": {form: error}}
    return render(request, "ledger/bundles.html", context, status=error.status if error else 200)


@for_auditors
@require_POST
def check_bundle(request: HttpRequest) -> HttpResponse:
    upload = request.FILES.get("bundle")
    name, bundle = (upload.name or "", upload.read(MAX_UPLOAD_BYTES + 1)) if upload else ("", b"")
    try:
        job = actions.ask_for_bundle_check(
            bundle, name=name, key=request.POST.get("key", ""), by=request.user
        )
    except InvalidInput as error:
        return _bundles_page(request, error, "check")
    return redirect("ledger:job", job.pk)


@for_auditors
@require_safe
def job(request: HttpRequest, pk: int) -> HttpResponse:
    found = get_object_or_404(Job.objects.exclude(kind=Job.Kind.ARCHIVE), pk=pk)
    context = {**_findings(found), "failed_since": health.failed_verification(since=found.touched_at)}
    if "bundle" in found.result:
        context["bundle"] = msgspec.convert(found.result["bundle"], SignedBundle)
    return render(request, "ledger/job.html", context)


@for_auditors
@require_safe
def progress(request: HttpRequest, pk: int) -> HttpResponse:
    found = Job.objects.filter(pk=pk, state__in=jobs.OPEN).first()
    if found is None:
        return HttpResponse(headers={"HX-Refresh": "true"})
    return render(request, "ledger/_progress.html", {"job": found})
