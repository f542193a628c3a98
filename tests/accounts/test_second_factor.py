import pytest
from allauth.mfa.models import Authenticator
from django.test import Client

from accounts import links
from tests.accounts.steps import NEW_PASSWORD, Enrolled, code_for, is_signed_in, recorded, sign_in, signed_in


@pytest.fixture
def enrolled(reviewer):
    return Enrolled(reviewer)


def enter(code, client=None):
    client = client or sign_in("rui")
    client.response = client.post("/login/code/", {"code": code})
    return client


def test_setting_one_up_asks_for_the_password_again(reviewer):
    assert signed_in(reviewer).get("/account/2fa/on/")["Location"].startswith("/account/confirm/")


def test_a_password_alone_no_longer_signs_in(enrolled):
    client = sign_in("rui")
    assert client.response["Location"] == "/login/code/" and not is_signed_in(client)
    assert is_signed_in(enter(code_for(enrolled.secret)))


def test_a_code_works_once(enrolled):
    for code in code_for(enrolled.secret), enrolled.recovery[0]:
        assert is_signed_in(enter(code))
        assert not is_signed_in(enter(code))


def test_guessing_codes_is_throttled(enrolled):
    for _ in range(5):
        enter("12345")
    assert "Too many failed attempts" in enter(code_for(enrolled.secret)).response.text


def test_a_form_without_a_code_is_refused(enrolled):
    assert sign_in("rui").post("/login/code/", {"credential": "{}"}).status_code == 400


def test_no_link_gets_round_it(enrolled, reviewer):
    by_login, by_password = Client(), Client()
    assert by_login.get(links.login_link(reviewer))["Location"] == "/login/code/"
    assert by_password.post(links.password_link(reviewer, by="t"), NEW_PASSWORD)["Location"] == "/login/code/"
    assert is_signed_in(enter(code_for(enrolled.secret), by_password))
    assert not is_signed_in(by_login)


def test_the_secret_is_stored_encrypted_and_recovery_codes_are_shown_once(enrolled):
    assert enrolled.secret not in str(list(Authenticator.objects.values()))
    assert len(enrolled.recovery) == 10
    assert enrolled.recovery[0] not in enrolled.client.get("/account/2fa/codes/").text
    assert "10 unused recovery codes" in enrolled.client.get("/account/").text


def test_each_change_is_on_the_ledger_once(enrolled):
    enrolled.client.post("/account/2fa/codes/new/")
    enrolled.client.post("/account/2fa/off/")
    assert [r["action"] for r in recorded("user.") if r["by"] == "rui"] == [
        "user.second_factor_add",
        "user.recovery_codes",
        "user.recovery_codes",
        "user.second_factor_remove",
    ]
    assert is_signed_in(sign_in("rui"))


def test_an_admin_removes_a_lost_one(enrolled, reviewer, as_admin):
    as_admin.post(f"/users/{reviewer.pk}/remove-second-factor/")
    assert is_signed_in(sign_in("rui"))
    assert [(r["by"], r["subject"]) for r in recorded("user.second_factor_remove")] == [("ada", "rui")]
