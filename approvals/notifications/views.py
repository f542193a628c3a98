"""Destinations and the delivery log, for admins."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from accounts.access import role_required, signed_in
from accounts.models import ReviewGroup
from accounts.views.forms import PAGE_SIZE, posted, refusals_on, reported
from approvals.notifications import actions
from approvals.notifications.delivery_log import with_latest_state
from approvals.notifications.forms import DestinationForm
from approvals.notifications.models import OPEN, Delivery, Destination, Kind, SlackApp
from custos.errors import NotFound

#: What each button does, and what the next page says.
BUTTONS: dict[str, tuple[Callable[..., object], str]] = {
    "test": (actions.send_test, "The test is queued. The log shows how it went."),
    "pause": (partial(actions.switch_destination, enabled=False), "Paused. It is told of no calls."),
    "resume": (partial(actions.switch_destination, enabled=True), "Resumed. It is told of new calls."),
    "delete": (actions.delete_destination, "The destination is deleted."),
}


@role_required("admin")
@require_safe
def index(request: HttpRequest) -> HttpResponse:
    destinations = with_latest_state()
    groups = list(ReviewGroup.objects.values_list("name", flat=True))
    covered = {destination.group for destination in destinations if destination.enabled}
    context = {
        "destinations": destinations,
        "groups": groups,
        "slack": SlackApp.objects.first(),
        "untold": [] if None in covered else [name for name in ("", *groups) if name not in covered],
        "lacks_mail": not settings.CUSTOS_MAIL and any(each.kind == Kind.EMAIL for each in destinations),
    }
    return render(request, "notifications/index.html", context | _log(request, Delivery.objects.all()))


@role_required("admin")
@require_http_methods(["GET", "HEAD", "POST"])
def add(request: HttpRequest, kind: str) -> HttpResponse:
    if kind not in Kind.values:
        raise NotFound("There is no such kind of destination.")
    if kind == Kind.SLACK_APP and not SlackApp.objects.exists():
        return redirect("notifications:slack_app")
    form = DestinationForm(posted(request), kind)
    if form.is_valid():
        with refusals_on(form):
            destination = actions.add_destination(kind=kind, by=signed_in(request), **form.cleaned_data)
            if kind == Kind.WEBHOOK:
                return _secret(request, destination)
            messages.success(request, "The destination is added. Send a test to check it.")
            return redirect("notifications:index")
    context = {"form": form, "kind": kind, "kinds": Kind.choices}
    context["lacks_mail"] = kind == Kind.EMAIL and not settings.CUSTOS_MAIL
    return render(request, "notifications/add.html", context, status=400 if form.errors else 200)


@role_required("admin")
@require_http_methods(["GET", "HEAD", "POST"])
def detail(request: HttpRequest, pk: int) -> HttpResponse:
    destination = get_object_or_404(Destination.objects.shared(), pk=pk)
    form = DestinationForm(posted(request), destination.kind, destination)
    if form.is_valid():
        with refusals_on(form):
            actions.change_destination(pk, by=signed_in(request), **form.cleaned_data)
            messages.success(request, "Saved.")
            return redirect("notifications:detail", pk)
    context = {"destination": destination, "form": form} | _log(request, destination.deliveries.all())
    context["lacks_mail"] = destination.kind == Kind.EMAIL and not settings.CUSTOS_MAIL
    return render(request, "notifications/detail.html", context, status=400 if form.errors else 200)


@role_required("admin")
@require_POST
def act(request: HttpRequest, pk: int, button: str) -> HttpResponse:
    action, done = BUTTONS[button]
    with reported(request, done):
        action(pk, by=signed_in(request))
    return redirect("notifications:index") if button == "delete" else redirect("notifications:detail", pk)


@role_required("admin")
@require_POST
def new_secret(request: HttpRequest, pk: int) -> HttpResponse:
    return _secret(request, actions.replace_secret(pk, by=signed_in(request)))


def _secret(request: HttpRequest, destination: Destination) -> HttpResponse:
    context = {"destination": destination, "secret": actions.encoded_secret(destination)}
    return render(request, "notifications/secret.html", context)


def _log(request: HttpRequest, deliveries: QuerySet[Delivery]) -> dict[str, Any]:
    newest = deliveries.select_related("destination").order_by("-pk")
    page = Paginator(newest, PAGE_SIZE).get_page(request.GET.get("page"))
    return {"page": page, "under_way": any(row.state in OPEN for row in page)}
