"""What the database and the log hold of a way to sign in."""

import re
from datetime import timedelta

import httpx
import pytest
from django.contrib.sessions.backends.base import UpdateError
from django.contrib.sessions.models import Session
from django.test import Client
from django.utils import timezone

from accounts.signin.stores import SessionStore, row_key
from accounts.tasks import delete_expired
from tests.accounts.steps import is_signed_in, sign_in
from tests.support.instance import PASSWORD, eventually


def browser_with(cookie):
    client = Client()
    client.cookies["custos_session"] = cookie
    return client


def test_nothing_in_a_row_signs_anyone_in(reviewer):
    cookie = sign_in("rui").cookies["custos_session"].value
    [(key, data)] = Session.objects.values_list("pk", "session_data")
    assert cookie not in key + data
    assert is_signed_in(browser_with(cookie)) and not is_signed_in(browser_with(key))


def test_a_second_factor_that_is_being_set_up_can_t_be_read_from_a_row(reviewer):
    client = sign_in("rui")
    client.post("/account/confirm/", {"password": PASSWORD})
    secret = re.search(r'id="totp-secret">(\w+)<', client.get("/account/2fa/on/").text)[1]
    assert secret in client.session.values()
    assert secret not in str(SessionStore().decode(Session.objects.get().session_data))


def test_a_row_s_data_opens_under_no_other_id(reviewer):
    sign_in("rui")
    Session.objects.update(session_key=row_key("chosen" * 8))
    assert not is_signed_in(browser_with("chosen" * 8))


def test_an_id_that_a_visitor_chose_is_not_taken_up(reviewer):
    assert is_signed_in(sign_in("rui", client=browser_with("chosen" * 8)))
    assert not SessionStore().exists("chosen" * 8)


def test_a_request_that_overlaps_signing_out_does_not_bring_the_session_back(reviewer):
    client = sign_in("rui")
    slow = client.session
    slow["seen"] = True
    client.post("/logout/")
    with pytest.raises(UpdateError):
        slow.save()
    assert not SessionStore().exists(slow.session_key)


def test_an_expired_session_ends_and_is_deleted(reviewer):
    client = sign_in("rui")
    Session.objects.update(expire_date=timezone.now() - timedelta(seconds=1))
    assert not is_signed_in(client)
    delete_expired()
    assert not Session.objects.exists()


def test_a_link_whose_form_is_refused_stays_out_of_the_log(instance):
    link = instance.login_link(instance.user("auditor"))
    assert httpx.post(link, trust_env=False).status_code == 403
    eventually(lambda: "/welcome/…" in instance.log.read_text())
    assert link.split("/")[-2] not in instance.log.read_text()
