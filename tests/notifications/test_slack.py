"""The Slack app's messages, links and votes, with the real `slack_sdk` and a stand-in for Slack."""

import json

import msgspec
import pytest
import yaml
from django.utils import timezone

from accounts.actions import deactivate_user, reactivate_user
from approvals.actions import cast_vote
from approvals.notifications.actions import add_destination, delete_destination
from approvals.notifications.models import Destination, SlackAccount, SlackApp, SlackLinkCode, SlackMessage
from approvals.notifications.slack import actions, interactions, posting
from approvals.notifications.slack.connection import Holder
from approvals.tasks import keep_deadlines
from custos.errors import Forbidden, InvalidInput
from policies.actions import publish
from tests.approvals.conftest import ben  # noqa: F401
from tests.approvals.office import events, make_due, status_of
from tests.approvals.test_limits import POLICY as WITH_LIMIT
from tests.approvals.test_pages import browser_of
from tests.notifications.receiver import log
from tests.notifications.slack_stand_in import CHANNEL, buttons, objects, words
from tests.notifications.test_messages import HOSTILE
from tests.notifications.test_shown import showing  # noqa: F401
from tests.support.instance import eventually


def link(user, slack_id=None):
    return command(slack_id or f"U0{user.username.upper()}", f"link {actions.issue_link_code(by=user)}")


def command(slack_id, text):
    return interactions.run_command(interactions.Command(slack_id, "someone", text))


class Channel:
    """A channel that hears of the calls of `group`, with an agent that asks and a worker that keeps up."""

    def __init__(self, slack, bot, deliver):
        self.slack, self.bot, self.deliver = slack, bot, deliver
        actions.connect_app(**slack.tokens, by="root")
        self.destination = add_destination("chat", kind="slack_app", address=CHANNEL, group=None, by="root")

    def hold(self, tool="pay", **args):
        held = self.bot.ask(tool, **args)
        Destination.objects.update(paced_until=0)
        self.deliver()
        return held, self.slack.messages[-1]

    def click(self, user, message, action):
        payload = self.slack.click_payload(f"U0{user.username.upper()}", message, action)
        return interactions.vote(msgspec.convert(payload, interactions.Click))

    def latest(self):
        posting.update_messages(SlackApp.objects.get())
        return self.slack.messages[-1]


@pytest.fixture
def channel(slack, showing, deliver, ana, ben, sam):  # noqa: F811
    made = Channel(slack, showing, deliver)
    for user in ana, ben, sam:
        assert link(user).startswith("Linked")
    return made


def test_clicks_are_votes_under_the_same_checks_as_the_page(channel, ana, ben, sam, admin):  # noqa: F811
    held, message = channel.hold(amount=5000, to="ACME")
    assert 'args.amount: 5000\nargs.to: "ACME"' in words(message)
    assert "not linked" in channel.click(admin, message, "approve")
    link(admin)
    assert "only reviewers" in channel.click(admin, message, "deny")
    assert "not for you or your groups" in channel.click(sam, message, "deny")
    assert "still waits" in channel.click(ana, message, "approve")
    assert "already approved" in channel.click(ana, message, "approve")
    assert "Approved by ana (1 of 2)." in words(channel.latest())
    assert channel.click(ben, message, "approve") == ""
    assert [event["reviewer"] for event in events(action="vote")] == ["ana", "ben"]
    assert channel.bot.claim(held).args == {"amount": 5000, "to": "ACME"}
    assert "too late" in channel.click(ana, message, "deny")


def test_a_reviewer_cannot_approve_their_own_call_by_a_click(channel, ana):
    held, message = channel.hold(call_options={"user": "ana"}, amount=5)
    assert "made for you" in channel.click(ana, message, "approve")
    assert (channel.click(ana, message, "deny"), status_of(held).status) == ("", "rejected")


def test_a_click_is_bound_to_the_arguments_that_the_message_showed(channel, ana, ben):  # noqa: F811
    held, stale = channel.hold(amount=5000)
    cast_vote(held.pk, "approve", by=ana, args={"amount": 9000})
    for action in "approve", "deny":
        assert "have been edited" in channel.click(ben, stale, action)
    fresh = channel.latest()
    assert "args.amount: 9000" in words(fresh) and "changed by ana" in words(fresh)
    assert channel.click(ben, fresh, "approve") == ""
    assert "Approved by ana, ben, with edited arguments." in words(channel.latest())


@pytest.mark.parametrize(
    "call",
    [
        {"tool": "fetch", "url": "secret"},
        {"amount": 5, "iban": "secret"},
        {"amount": 5000, "note": "secret" * 1000},
        {"amount": 5, "definition_diff": "-old\n+secret"},
    ],
    ids=["nothing shown", "some shown", "too long", "changed tool"],
)
def test_what_the_message_does_not_show_cannot_be_approved_in_slack(channel, ana, call):
    held, message = channel.hold(**call)
    assert list(buttons(message)) == ["deny"] and "secret" not in json.dumps(message)
    buttons(message)["deny"]["action_id"] = "approve"
    assert "in Custos" in channel.click(ana, message, "approve")
    assert not held.votes.exists()


@pytest.mark.parametrize("ending", ["Rejected by sam.", "Cancelled by the agent.", "Expired before anyone"])
def test_the_message_says_how_the_call_ended_and_drops_its_values(channel, sam, ending):
    held, _ = channel.hold(amount=777)
    delete_destination(channel.destination.pk, by="root")
    if ending.startswith("Rejected"):
        cast_vote(held.pk, "deny", by=sam, comment="secret")
    elif ending.startswith("Cancelled"):
        channel.bot.cancel(held)
    else:
        make_due(held)
        keep_deadlines()
    message = channel.latest()
    assert ending in words(message) and "777" not in words(message) and "secret" not in words(message)
    assert (buttons(message), SlackMessage.objects.count()) == ({}, 0)


def test_a_call_that_an_edit_moves_to_another_group_shows_nothing_more(channel, sam):
    Destination.objects.update(group="")
    held, _ = channel.hold(amount=5)
    cast_vote(held.pk, "approve", by=sam, args={"amount": 7777})
    message = channel.latest()
    assert "no longer be decided here" in words(message) and "7777" not in words(message)
    assert buttons(message) == {}


def test_an_agents_text_is_never_markup(channel):
    channel.bot.taint("low")
    _, message = channel.hold(amount=5000, **{HOSTILE: HOSTILE})
    _, named = channel.hold(HOSTILE)
    assert "untrusted content" in words(message) and words(message).count("<!channel>") == 2
    for each in objects([message["blocks"], named["blocks"]]):
        assert "channel" not in str(each.get("text")) or each["type"] == "text"
        assert not {"\u202e", "\r"} & set(str(each.get("text")))
    assert not {"<", ">"} & set(named["text"]) and "@here" not in named["text"]


def test_settled_calls_take_no_turn_in_a_flood(channel, sam):
    *settled, waiting = (channel.bot.ask("pay", amount=amount) for amount in range(5))
    for held in settled:
        cast_vote(held.pk, "deny", by=sam)
    channel.deliver()
    assert [waiting.get_absolute_url() in words(message) for message in channel.slack.messages] == [True]


def test_slacks_refusals_are_logged_and_retried(channel, slack, sam):
    held, _ = channel.hold(amount=5)
    cast_vote(held.pk, "deny", by=sam)
    slack.errors["chat.update"] = "ratelimited"
    assert posting.update_messages(SlackApp.objects.get()) == 42
    slack.errors["chat.update"] = "internal_error"
    assert buttons(channel.latest()) and buttons(channel.latest()) and slack.calls.count("chat.update") == 2
    slack.errors = {"chat.postMessage": "not_in_channel"}
    SlackMessage.objects.update(due_at=timezone.now())
    assert "Rejected by sam" in words(channel.latest())
    channel.hold(amount=6)
    assert log()[-1][0] == "queued" and "/invite" in log()[-1][1]


def test_a_code_links_one_account_once_and_not_for_long(channel, admin, ana):
    old, code = actions.issue_link_code(by=admin), actions.issue_link_code(by=admin)
    assert "wrong, used or too old" in command("U0NEW", f"link {old}")
    assert "linked to ana" in command("U0ANA", f"link {code}")
    assert "get a code" in command("U0NEW", "help")
    assert command("U0NEW", f" Link\xa0`{code}` ").startswith("Linked")
    assert "wrong, used or too old" in command("U0OTHER", f"link {code}")
    late = actions.issue_link_code(by=ana)
    SlackLinkCode.objects.update(expires_at=timezone.now())
    assert "wrong, used or too old" in command("U0OTHER", f"link {late}")
    assert events(action="user.slack_link")[-1]["detail"] == {"slack_id": "U0NEW"}


def test_a_link_ends_with_unlinking_deactivation_or_another_workspace(channel, slack, ana, ben, sam):  # noqa: F811
    with pytest.raises(Forbidden):
        actions.unlink_account(ana, by=ben)
    browser_of(ana).post(f"/notifications/slack/unlink/{ana.pk}/")
    deactivate_user(ben, by="root")
    reactivate_user(ben, by="root")
    actions.connect_app(**slack.tokens, by="root")
    assert [account.user for account in SlackAccount.objects.all()] == [sam]
    slack.team = "T0OTHER"
    actions.connect_app(**slack.tokens, by="root")
    assert not SlackAccount.objects.exists()


def test_only_an_admin_connects_the_app_and_only_with_tokens_that_work(slack, admin, sam):
    with pytest.raises(Forbidden):
        actions.connect_app(**slack.tokens, by=sam)
    for wrong, message in [
        ({"bot_token": slack.tokens["app_token"]}, "starts with xoxb-"),
        ({"bot_token": "xoxb-wrong"}, "bot token could not be used: Slack answered invalid_auth"),
        ({"app_token": "xapp-wrong"}, "app-level token could not be used"),
        ({"api_url": "http://127.0.0.1:1/api/"}, "connection was refused"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            actions.connect_app(**slack.tokens | wrong, by=admin)
    manifest = yaml.safe_load(browser_of(admin).get("/notifications/slack/").context["manifest"])
    assert manifest["oauth_config"]["scopes"]["bot"] == ["chat:write", "commands"]
    assert manifest["settings"]["socket_mode_enabled"] and not SlackApp.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_one_worker_holds_the_connection_and_another_takes_over(slack):
    actions.connect_app(**slack.tokens, by="root")
    first, second, third = holders = Holder(), Holder(), Holder()

    def holding():
        for holder in holders:
            holder.keep()
        listeners.update(holder.listener for holder in holders if holder.listener)
        return [holder for holder in holders if holder.listener]

    listeners = set()
    try:
        eventually(lambda: holding() == [first] and not SlackApp.objects.get().problem)
        SlackApp.objects.update(held_until=timezone.now())  # The first has stalled.
        second.keep()
        assert holding() == [second]
        second.release()
        assert holding() == [first] and third.listener is None
        eventually(lambda: holding() and not SlackApp.objects.get().problem and len(slack.sockets) == 1)
        slack.errors["apps.connections.open"] = "token_revoked"
        for socket in list(slack.sockets):
            socket.close()
        eventually(lambda: holding() and "token_revoked" in SlackApp.objects.get().problem)
        actions.remove_app(by="root")
        assert holding() == []
    finally:
        for listener in listeners:
            listener.stopping.set()
            listener.join(30)
    assert slack.sockets == []


def test_a_message_names_a_limit_that_the_call_passes_but_not_how_much_is_used(channel):
    publish(WITH_LIMIT, by="root")
    channel.bot.ask("pay", amount=77)
    _, message = channel.hold(amount=950)
    assert "goes past a limit: daily" in words(message) and "77 of" not in words(message)
