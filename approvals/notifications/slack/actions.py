"""Connecting the Slack app, and linking Slack accounts to users. The ledger is never told a token."""

import re
from datetime import timedelta
from typing import Any

from django.utils import timezone

from accounts.credentials import digest, new_secret
from accounts.models import User
from accounts.permissions import Actor, change_event, require_role
from approvals.notifications.addresses import clean_url
from approvals.notifications.models import SlackAccount, SlackApp, SlackLinkCode, SlackMessage
from approvals.notifications.slack import api
from custos.errors import Conflict, InvalidInput
from custos_base.db import write
from ledger.recording import record

CODE_LIFETIME = timedelta(minutes=10)


def connect_app(*, bot_token: str, app_token: str, api_url: str, by: Actor) -> None:
    """Check both tokens with Slack, and store them in place of any earlier ones."""
    require_role(by, "admin")
    app = SlackApp(pk=SlackApp.ONLY, api_url=clean_url(api_url.strip()))
    app.bot_token = _token(bot_token, "xoxb-", "bot token")
    app.app_token = _token(app_token, "xapp-", "app-level token")
    workspace = _check(app, "auth.test", "bot token")
    _check(app, "apps.connections.open", "app-level token", as_app=True)
    app.team_id, app.team_name = str(workspace["team_id"]), str(workspace["team"])
    with write():
        if SlackApp.objects.select_for_update().exclude(team_id=app.team_id, api_url=app.api_url).exists():
            _forget_workspace()
        app.save()
        record(change_event("slack.connect", by=by, subject=app.team_id))


def _token(text: str, prefix: str, what: str) -> str:
    if not re.fullmatch(prefix + r"[\w.-]{1,500}", token := text.strip(), re.ASCII):
        raise InvalidInput(f"The {what} is one word that starts with {prefix}.")
    return token


def _check(app: SlackApp, method: str, what: str, *, as_app: bool = False) -> dict[str, Any]:
    try:
        return api.call(app, method, as_app=as_app)
    except api.SlackFailed as error:
        raise InvalidInput(f"The {what} could not be used: {error}.") from None


def remove_app(*, by: Actor) -> None:
    require_role(by, "admin")
    with write():
        for app in SlackApp.objects.select_for_update():
            record(change_event("slack.remove", by=by, subject=app.team_id))
            app.delete()
            _forget_workspace()


def _forget_workspace() -> None:
    """Ids mean nothing in another workspace, where they might name other people."""
    for model in SlackAccount, SlackLinkCode, SlackMessage:
        model.objects.all().delete()


def issue_link_code(*, by: User) -> str:
    """Return a code for the user to type in Slack. It voids their earlier one.

    The code travels from Custos to Slack. Were it a link from Slack, anyone could send theirs to a
    reviewer, and vote as whoever opened it.
    """
    if not SlackApp.objects.exists():
        raise Conflict("No Slack app is connected. An admin can connect one under Notifications.")
    code = new_secret()
    fields = {"digest": digest(code), "expires_at": timezone.now() + CODE_LIFETIME}
    with write():
        SlackLinkCode.objects.update_or_create(user=by, defaults=fields)
    return code


def link_account(code: str, *, slack_id: str, slack_name: str) -> User:
    """Use a code up, and link the Slack account that typed it to the user who was given it."""
    with write():
        live = SlackLinkCode.objects.filter(expires_at__gt=timezone.now(), user__is_active=True)
        if (issued := live.select_for_update(of=["self"]).filter(digest=digest(code)).first()) is None:
            raise InvalidInput("That code is wrong, used or too old. Get a new one in Custos.")
        user = issued.user
        if other := SlackAccount.objects.filter(slack_id=slack_id).exclude(user=user).first():
            raise Conflict(f"This Slack account is linked to {other.user}. Unlink it in Custos first.")
        issued.delete()
        SlackAccount.objects.update_or_create(user=user, defaults={"slack_id": slack_id, "name": slack_name})
        record(change_event("user.slack_link", by=user, subject=user.username, slack_id=slack_id))
    return user


def unlink_account(user: User, *, by: Actor) -> None:
    require_role(by, "admin", or_user=user.pk)
    with write():
        if _drop_link(user):
            record(change_event("user.slack_unlink", by=by, subject=user.username))


def unlink_if_deactivated(instance: User, raw: bool, **_: Any) -> None:
    """A link is a credential, so it ends with the account's others and does not come back."""
    if not (instance.is_active or raw):
        _drop_link(instance)


def _drop_link(user: User) -> bool:
    SlackLinkCode.objects.filter(user=user).delete()
    return SlackAccount.objects.filter(user=user).delete()[0] > 0
