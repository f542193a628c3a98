import pytest
from django.test import Client
from django.views.defaults import server_error

from accounts import actions
from accounts.access import socket_user
from tests.accounts.steps import NEW_PASSWORD, is_signed_in, recorded, sign_in, signed_in
from tests.support.instance import PASSWORD

pytestmark = pytest.mark.django_db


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
