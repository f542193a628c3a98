"""The admins' page for the Slack app, and each user's page for linking their Slack account."""

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.loader import render_to_string
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from accounts.access import role_required, signed_in
from accounts.models import User
from accounts.permissions import require_role
from accounts.views.forms import posted, refusals_on, reported
from approvals.notifications.models import SlackAccount, SlackApp
from approvals.notifications.slack import actions
from custos.errors import Conflict


def _token_field(label: str, help_text: str) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "off"}, render_value=True)
    return forms.CharField(label=label, help_text=help_text, widget=widget)


class AppForm(forms.Form):
    bot_token = _token_field("Bot token", "It starts with xoxb-.")
    app_token = _token_field("App-level token", "It starts with xapp-.")
    api_url = forms.CharField(
        label="API address", initial="https://slack.com/api/", help_text="Change it only for GovSlack."
    )


@role_required("admin")
@require_http_methods(["GET", "HEAD", "POST"])
def app(request: HttpRequest) -> HttpResponse:
    present = SlackApp.objects.first()
    form = AppForm(posted(request), initial={"api_url": present.api_url} if present else None)
    if form.is_valid():
        with refusals_on(form):
            actions.connect_app(by=signed_in(request), **form.cleaned_data)
            messages.success(request, "Slack accepted both tokens.")
            return redirect("notifications:slack_app")
    context = {
        "app": present,
        "form": form,
        "manifest": render_to_string("notifications/slack_manifest.yaml"),
        "accounts": SlackAccount.objects.select_related("user").order_by("user__username"),
    }
    return render(request, "notifications/slack_app.html", context, status=400 if form.errors else 200)


@role_required("admin")
@require_POST
def remove(request: HttpRequest) -> HttpResponse:
    with reported(request, "The tokens and all links to Slack accounts are deleted."):
        actions.remove_app(by=signed_in(request))
    return redirect("notifications:slack_app")


@login_required
@require_safe
def account(request: HttpRequest) -> HttpResponse:
    return _account_page(request)


@login_required
@require_POST
def new_code(request: HttpRequest) -> HttpResponse:
    try:
        code = actions.issue_link_code(by=signed_in(request))
    except Conflict:  # The page says that there is no app.
        return redirect("notifications:slack_account")
    return _account_page(request, command=f"/custos link {code}")


def _account_page(request: HttpRequest, command: str = "") -> HttpResponse:
    linked = SlackAccount.objects.filter(user=signed_in(request)).first()
    context = {"app": SlackApp.objects.first(), "linked": linked, "command": command}
    return render(request, "notifications/slack_account.html", context)


@login_required
@require_POST
def unlink(request: HttpRequest, pk: int) -> HttpResponse:
    by = signed_in(request)
    require_role(by, "admin", or_user=pk)  # Before the look-up, which would tell who has an account.
    with reported(request, "The Slack account is unlinked, and its clicks no longer count."):
        actions.unlink_account(get_object_or_404(User, pk=pk), by=by)
    return redirect("notifications:slack_account" if pk == by.pk else "notifications:slack_app")
