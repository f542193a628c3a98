import pytest
from django.test import Client
from django.views.defaults import server_error

from accounts import actions, links
from accounts.access import socket_user
from accounts.signin import familiar
from tests.accounts.steps import NEW_PASSWORD, is_signed_in, recorded, sign_in, signed_in
from tests.support.instance import PASSWORD

pytestmark = pytest.mark.django_db

THROTTLED = "Too many failed attempts"


@pytest.mark.parametrize("typed", ["Zoë", "zoË", " ZOE\u0308 ", "Ｚｏë"])
def test_a_name_signs_in_however_it_is_typed(typed):
    actions.add_user("Zoë", roles=[], password=PASSWORD, by="test")
    assert is_signed_in(sign_in(typed))


def test_a_wrong_password_and_an_unknown_name_get_the_same_answer(reviewer):
    for client in sign_in("rui", "wrong"), sign_in("nobody"):
        assert "The name or the password is not right." in client.response.text
        assert not is_signed_in(client)


@pytest.mark.parametrize(
    "wanted, reached",
    [
        ("/sessions/", "/sessions/"),
        ("https://example.com/", "/"),
        ("//example.com", "/"),
        ("/\\example.com", "/"),
    ],
)
def test_signing_in_leads_on_only_within_the_site(reviewer, wanted, reached):
    assert sign_in("rui", query_params={"next": wanted}).response["Location"] == reached


def test_signing_out_takes_a_post(reviewer):
    client = signed_in(reviewer)
    client.get("/logout/")
    assert is_signed_in(client)
    client.post("/logout/")
    assert not is_signed_in(client)


def test_a_form_without_its_csrf_token_is_refused_in_words(reviewer):
    response = sign_in("rui", client=Client(enforce_csrf_checks=True)).response
    assert response.status_code == 403 and "reload the page" in response.text


def test_five_failures_lock_a_name_whatever_its_spelling_or_the_address(reviewer, auditor):
    for number, spelling in enumerate(["rui", "RUI", "ｒui", "rｕi", "ruｉ"]):
        sign_in(spelling, "wrong", REMOTE_ADDR=f"192.0.2.{number}")
    assert THROTTLED in sign_in("rui").response.text
    assert is_signed_in(sign_in("aud"))


HOME, CAFE, ELSEWHERE = ({"REMOTE_ADDR": f"198.51.100.{number}"} for number in (1, 2, 3))


def signed_out_again(name, **request):
    client = sign_in(name, **request)
    assert is_signed_in(client)
    client.post("/logout/")
    return client


def guess(times, name="rui", **request):
    """Whether each wrong password was looked at."""
    return [THROTTLED not in sign_in(name, "wrong", **request).response.text for _ in range(times)]


def test_a_stranger_locks_out_neither_the_user_s_browser_nor_the_user_s_address(reviewer):
    laptop = signed_out_again("rui", **HOME)
    assert guess(6, **ELSEWHERE) == [True] * 5 + [False]
    assert THROTTLED in sign_in("rui", **CAFE).response.text
    assert is_signed_in(sign_in("RUI", **HOME))
    assert is_signed_in(sign_in("rui", client=laptop, **CAFE))


def test_a_stranger_at_the_user_s_own_address_does_not_lock_out_the_browser(reviewer):
    laptop = signed_out_again("rui", **HOME)
    guess(61, **HOME)
    assert not is_signed_in(sign_in("rui", **HOME))
    assert is_signed_in(sign_in("rui", client=laptop, **HOME))
    assert laptop.post("/account/confirm/", {"password": PASSWORD}, **HOME).status_code == 302


def test_guesses_from_a_known_browser_or_address_are_bounded_too(reviewer):
    laptop, phone = signed_out_again("rui", **HOME), signed_out_again("rui", **HOME)
    assert guess(6, client=laptop, **HOME) == guess(6, **HOME) == [True] * 5 + [False]
    assert is_signed_in(sign_in("rui", client=phone, **HOME))


def test_one_s_own_sign_ins_or_a_made_up_cookie_buy_no_guesses_at_another_name(reviewer, auditor):
    insider, forger = signed_out_again("aud", **CAFE), Client()
    forger.cookies[familiar.COOKIE] = signed_out_again("rui", **HOME).cookies[familiar.COOKIE].value[:-1]
    guess(5, **ELSEWHERE)
    assert guess(1, client=insider, **CAFE) == guess(1, client=forger, **CAFE) == [False]


def test_a_browser_that_two_people_share_is_known_for_both(reviewer, auditor):
    shared = signed_out_again("aud", client=signed_out_again("rui", **HOME), **HOME)
    guess(5, **ELSEWHERE)
    assert is_signed_in(sign_in("rui", client=shared, **CAFE))


def test_only_the_latest_browsers_are_known(reviewer):
    oldest, kept, *_ = (signed_out_again("rui", **HOME) for _ in range(familiar.KEPT + 1))
    guess(5, **ELSEWHERE)
    assert guess(1, client=oldest, **CAFE) + guess(1, client=kept, **CAFE) == [False, True]


def test_a_password_link_lifts_the_lock(reviewer, client):
    for _ in range(5):
        sign_in("rui", "wrong")
    client.post(links.password_link(reviewer, by="test"), NEW_PASSWORD)
    assert is_signed_in(sign_in("rui", NEW_PASSWORD["password1"]))


def fail_ten_times(forwarded):
    for number in range(10):
        sign_in(f"guess{number}", HTTP_X_FORWARDED_FOR=forwarded.format(number))


def test_without_a_proxy_a_forwarded_header_is_not_believed(reviewer):
    fail_ten_times("192.0.2.{}")
    assert THROTTLED in sign_in("rui", HTTP_X_FORWARDED_FOR="192.0.2.99").response.text


@pytest.mark.parametrize("seen", ["198.51.100.7", "198.51.100.7:400{0}", "[2001:db8::{0}]:443"])
def test_behind_a_proxy_one_client_is_throttled_and_the_others_are_not(reviewer, settings, seen):
    settings.CUSTOS_TRUSTED_PROXIES = 1
    fail_ten_times("192.0.2.{0}, " + seen)
    assert THROTTLED in sign_in("rui", HTTP_X_FORWARDED_FOR=seen.format(1)).response.text
    assert is_signed_in(sign_in("rui", HTTP_X_FORWARDED_FOR="198.51.100.8"))


@pytest.mark.parametrize("forwarded", ["", "unknown", ",,"])
def test_a_missing_or_odd_forwarded_header_does_not_stop_a_sign_in(reviewer, settings, forwarded):
    settings.CUSTOS_TRUSTED_PROXIES = 2
    assert is_signed_in(sign_in("rui", HTTP_X_FORWARDED_FOR=forwarded))


def test_changing_the_password_signs_out_the_other_browsers(reviewer):
    here, elsewhere = signed_in(reviewer), signed_in(reviewer)
    assert here.post("/account/password/", {"oldpassword": "wrong", **NEW_PASSWORD}).status_code == 200
    assert here.post("/account/password/", {"oldpassword": PASSWORD, **NEW_PASSWORD}).status_code == 302
    assert is_signed_in(here) and not is_signed_in(elsewhere)
    assert [r["by"] for r in recorded("user.password")] == ["rui"]


@pytest.mark.parametrize(
    "end",
    [
        lambda user, client: client.post("/logout/"),
        lambda user, client: actions.set_password(user, "another long phrase", by="test"),
        lambda user, client: actions.deactivate_user(user, by="test"),
    ],
    ids=["signing out", "a new password", "deactivation"],
)
def test_a_socket_loses_its_user_after(reviewer, end):
    client = signed_in(reviewer)
    scope = {"cookies": {"custos_session": client.session.session_key}}
    assert socket_user(scope) == reviewer
    end(reviewer, client)
    assert socket_user(scope) is None


@pytest.mark.parametrize("cookies", [{}, {"custos_session": "x" * 32}, {"custos_session": "\0" * 32}])
def test_a_socket_without_a_session_has_no_user(cookies):
    assert socket_user({"cookies": cookies}) is None


@pytest.mark.parametrize("header", ["HX-Request", "X-Custos-Script"])
def test_a_script_is_told_that_its_sign_in_has_ended(client, header):
    response = client.get("/sessions/", headers={header: "true"})
    assert (response.status_code, response.json()["error"]["code"]) == (401, "signed_out")


@pytest.mark.parametrize("address", ["/users/?q=a%00b", "/welcome/a%00b/"])
def test_a_nul_in_an_address_is_refused(as_admin, address):
    response = as_admin.get(address)
    assert response.status_code == 400 and "NUL" in response.text


def test_error_pages_render_before_anyone_is_known(client, rf):
    response = client.get("/login/", HTTP_HOST="other.example")
    assert response.status_code == 400 and "CUSTOS_PUBLIC_URL" in response.text
    assert "Something went wrong" in server_error(rf.get("/")).text
