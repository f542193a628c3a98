import threading
import time
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone
from django.utils.http import http_date

from approvals.actions import cast_vote
from approvals.notifications import actions, outbox, sender, transports
from approvals.notifications.models import Delivery, Destination, Notice
from approvals.notifications.sender import Sender
from custos.errors import Forbidden
from custos_base.db import write
from tests.approvals.office import events, make_due
from tests.notifications.receiver import Receiver, let_time_pass, log
from tests.support.instance import eventually


def test_a_hold_that_is_rolled_back_tells_nobody(bot, add, deliver):
    add()
    with pytest.raises(RuntimeError), write():
        bot.ask("fetch")
        raise RuntimeError
    deliver()
    assert log() == []


def test_a_failure_is_tried_again_as_the_same_message(bot, add, deliver, receiver):
    add()
    bot.ask("fetch")
    receiver.status = 503
    deliver()
    deliver()
    assert log() == [("queued", "HTTP 503")] and len(receiver.posts) == 1
    receiver.status = 204
    let_time_pass()
    deliver()
    first, second = receiver.posts
    assert (first.headers["webhook-id"], first.body) == (second.headers["webhook-id"], second.body)
    assert log() == [("sent", "HTTP 204")] and not Notice.objects.exists()


def test_retries_back_off_and_end(bot, add, deliver, receiver):
    add()
    bot.ask("fetch")
    receiver.status, waits = 500, []
    for _ in range(8):
        deliver()
        waits.append((Delivery.objects.get().due_at - timezone.now()).total_seconds())
        let_time_pass()
    assert waits[:5] == pytest.approx(outbox.BACKOFF, abs=2)
    assert log() == [("failed", "HTTP 500")] and len(receiver.posts) == 6


@pytest.mark.parametrize(
    ("header", "wait"), [("600", 600), ("date", 600), ("1", 5), ("9" * 400, 3600), ("soon", 5), ("-3", 5)]
)
def test_a_retry_waits_as_long_as_the_receiver_asks(bot, add, deliver, receiver, header, wait):
    add()
    bot.ask("fetch")
    header = http_date(time.time() + 600) if header == "date" else header
    receiver.status, receiver.headers = 429, f"Retry-After: {header}\r\n".encode()
    deliver()
    assert (Delivery.objects.get().due_at - timezone.now()).total_seconds() == pytest.approx(wait, abs=4)


def test_new_messages_also_wait_for_retry_after(bot, add, deliver, receiver):
    add()
    receiver.status, receiver.headers = 503, b"Retry-After: 600\r\n"
    for n in range(2):
        bot.ask("fetch", n=n)
        deliver()
    assert len(receiver.posts) == 1
    receiver.status = 200
    let_time_pass()
    deliver(), deliver()
    assert log() == [("sent", "HTTP 200")] * 2


def test_a_receiver_that_is_gone_pauses_its_destination(bot, add, deliver, receiver):
    add()
    receiver.status = 410
    for n in range(2):
        bot.ask("fetch", n=n)
        deliver()
        let_time_pass()
    assert [state for state, _ in log()] == ["failed"] and len(receiver.posts) == 1
    assert not Destination.objects.get().enabled and events(action="destination.pause")


def test_a_webhook_that_asks_for_it_hears_how_each_call_ended(bot, ana, add, deliver, receiver):
    add(path="/plain")
    address = receiver.url + "/all"
    actions.add_destination(
        "all", kind="webhook", address=address, group=None, tell_decisions=True, by="root"
    )
    approved, rejected, cancelled, expired, _ = (bot.ask("pay", amount=n) for n in range(5))
    cast_vote(approved.pk, "approve", by=ana)
    cast_vote(rejected.pk, "deny", by=ana, comment="private")
    bot.cancel(cancelled)
    make_due(expired)
    for _ in range(3):
        deliver()
    heard = [(post.path, post.json["type"]) for post in receiver.posts]
    assert sorted(heard[:2]) == [("/all", "approvals.needed"), ("/plain", "approvals.needed")]
    assert heard[2:] == [("/all", "approvals.decided")] and b"private" not in receiver.posts[2].body
    statuses = [call["status"] for call in receiver.posts[2].json["data"]["calls"]]
    assert statuses == ["approved", "rejected", "cancelled", "expired"]


def test_only_an_admin_changes_destinations(add, ana):
    with pytest.raises(Forbidden):
        actions.delete_destination(add().pk, by=ana)
    with pytest.raises(Forbidden):
        actions.add_destination("x", kind="email", address="a@example.com", group=None, by=ana)


def test_a_redirect_is_not_followed(add, deliver, receiver):
    receiver.status = 307
    actions.send_test(add().pk, by="root")
    deliver()
    assert log() == [("failed", "HTTP 307: redirects are not followed")] and len(receiver.posts) == 1


def test_a_server_that_has_stopped_is_named_as_the_cause(add, deliver, settings):
    with Receiver() as stopped:
        settings.CUSTOS_MAIL, settings.EMAIL_HOST, settings.EMAIL_PORT = (
            True,
            "127.0.0.1",
            stopped.server_port,
        )
    for destination in add(address=stopped.url), add("email"):
        actions.send_test(destination.pk, by="root")
    deliver()
    assert log() == [("failed", "the connection was refused")] * 2


def test_mail_says_what_is_wrong(add, deliver, smtp, settings, monkeypatch):
    async def only_ana(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return "250 OK" if address.startswith("ana") else f"550 no {address} here"

    monkeypatch.setattr(type(smtp), "handle_RCPT", only_ana, raising=False)
    some, none = add("email", address="ana@example.com, ben@example.com"), add("email")
    for destination, setting in (some, ""), (none, ""), (some, "EMAIL_USE_TLS"), (some, "CUSTOS_MAIL"):
        if setting:
            setattr(settings, setting, not getattr(settings, setting))
        actions.send_test(destination.pk, by="root")
        deliver()
    assert log() == [
        ("partial", "the mail server refused 1 of 2 addresses (no. 2)"),
        ("failed", "the mail server refused every address"),
        ("failed", "the mail server lacks STARTTLS or sign-in (see CUSTOS_SMTP_SECURITY)"),
        ("failed", transports.NO_MAIL_SERVER),
    ]


def test_an_answer_that_trickles_is_given_up(add, deliver, monkeypatch):
    monkeypatch.setattr(transports, "DEADLINE_SECONDS", 0.5)
    actions.send_test(add(path="/slow").pk, by="root")
    deliver()
    assert log() == [("failed", "no answer in time")]


def test_a_slow_destination_delays_no_other_and_keeps_its_lease(bot, add, receiver, monkeypatch):
    monkeypatch.setattr(sender, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(transports, "DEADLINE_SECONDS", 120)
    slow, quick = add(path="/slow"), add()
    one, other = Sender(), Sender()
    for count in 1, 2:
        bot.ask("fetch", n=count)
        eventually(lambda n=count: one.send_due() or quick.deliveries.filter(state="sent").count() == n)
    let_time_pass()
    one.threads[0].delivery.due_at = timezone.now()
    one.send_due()
    other.send_due()
    assert list(slow.deliveries.values_list("state", "attempts")) == [("sending", 1)]
    receiver.released.set()
    eventually(lambda: one.send_due() or slow.deliveries.filter(state="sent").count() == 2)
    assert sum(post.path == "/slow" for post in receiver.posts) == 2


def test_a_dead_workers_message_is_sent_by_another(bot, add, deliver):
    destination = add()
    bot.ask("fetch")
    abandoned = outbox.claim(destination.pk)
    deliver()
    assert log() == [("sending", "")]
    let_time_pass()
    deliver()
    outbox.finish(abandoned, outbox.Attempt("failed", "too late"))
    assert log() == [("sent", "HTTP 200")]


@pytest.mark.django_db(transaction=True)
def test_of_many_workers_one_gets_a_message(bot, add):
    destination, start, claimed = add(), threading.Barrier(4), []
    bot.ask("fetch")

    def work():
        start.wait()
        claimed.append(outbox.claim(destination.pk))
        connection.close()

    workers = [threading.Thread(target=work) for _ in range(start.parties)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert claimed.count(None) == 3 and len(claimed) == 4


def test_a_flood_of_holds_becomes_few_mails(bot, add, deliver, smtp):
    destination = add("email")
    for n in range(25):
        bot.ask("fetch", n=n)
        deliver()
    assert len(smtp) == 3
    destination.refresh_from_db()
    Destination.objects.update(paced_until=destination.paced_until - 120)
    deliver()
    bot.ask("fetch")
    deliver()
    [digest] = smtp[3:]
    assert digest["Subject"] == "Custos: 22 calls are waiting for review"
    assert digest.get_content().count("wants to run") == 10 and "And 12 more" in digest.get_content()
    assert Delivery.objects.latest("pk").calls == 22


def test_a_paused_destination_is_told_nothing_then_or_later(bot, add, deliver, receiver):
    destination = add()
    bot.ask("before")
    actions.switch_destination(destination.pk, enabled=False, by="root")
    bot.ask("during")
    actions.switch_destination(destination.pk, enabled=True, by="root")
    bot.ask("after")
    deliver()
    assert [call["tool"] for post in receiver.posts for call in post.json["data"]["calls"]] == ["after"]


def test_a_destination_that_is_moved_to_another_group_gets_no_retry_for_the_old(bot, add, deliver, receiver):
    destination, receiver.status = add(group="finance"), 500
    bot.ask("pay", amount=5000)
    deliver()
    actions.change_destination(destination.pk, name="new", address="", group="leads", by="root")
    let_time_pass()
    deliver()
    assert log() == [("skipped", "the destination's group was changed")] and len(receiver.posts) == 1


def test_the_log_is_pruned_by_age_and_length(add, monkeypatch):
    monkeypatch.setattr(outbox, "LOG_LENGTH", 2)
    busy, quiet = add(), add()
    quiet.deliveries.create(state="sent", created_at=timezone.now() - timedelta(days=15))
    kept = [quiet.deliveries.create(state="failed"), busy.deliveries.create(state="queued")]
    kept += [busy.deliveries.create(state="sent") for _ in range(4)][2:]
    Notice.objects.create(destination_id=10**6, approval_id=1, reason="held")
    outbox.prune()
    assert list(Delivery.objects.order_by("pk")) == kept and not Notice.objects.exists()
