"""Against a real OpenID Connect provider, on loopback."""

import subprocess
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from django.test import Client

from accounts import actions
from accounts.models import User
from benchmarks.harness import peer_python
from tests.accounts.steps import Enrolled, is_signed_in, listens, recorded, signed_in
from tests.support.instance import PASSWORD, Instance, eventually, free_port

pytestmark = pytest.mark.installs

KIM = {"email": "kim@example.com", "email_verified": True, "preferred_username": "kim"}


@pytest.fixture(scope="module")
def issuer():
    python, port = peer_python("oidc", "oidc-provider-mock==0.3.4", "authlib<1.6"), free_port()
    command = [python, "-m", "oidc_provider_mock", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as provider:
        try:
            eventually(lambda: listens(port))
            yield f"http://localhost:{port}"
        finally:
            provider.terminate()


@pytest.fixture
def sso(issuer, settings, db):
    """`sso(subject, claims)` goes to the provider and back, and returns the client."""
    settings.CUSTOS_OIDC = {**settings.CUSTOS_OIDC, "issuer": issuer, "client_id": "custos", "secret": "s"}

    def go(subject, claims, *, client=None, start="/login/sso/", form=None):
        client = client or Client()
        httpx.put(f"{issuer}/users/{subject}", json=claims, trust_env=False).raise_for_status()
        authorize = client.post(start, form or {})["Refresh"].partition("url=")[2]
        assert parse_qs(urlsplit(authorize).query)["code_challenge_method"] == ["S256"]
        back = httpx.post(authorize, data={"sub": subject}, trust_env=False).headers["Location"]
        client.response = client.get(back)
        return client

    return go


def connect(sso, user, subject, claims, client=None):
    client = client or signed_in(user)
    client.post("/account/confirm/", {"password": PASSWORD})
    return sso(subject, claims, client=client, start="/account/sso/connect/", form={"process": "connect"})


def who(client):
    return client.get("/account/").context["user"].username if is_signed_in(client) else None


def test_signing_in_makes_one_account_with_no_role(sso):
    claims = {**KIM, "roles": ["admin"], "groups": ["admin"], "is_admin": True}
    client = sso("1", claims)
    assert who(client) == who(sso("1", claims)) == "kim@example.com"
    [user] = User.objects.all()
    assert user.roles == [] and not user.has_usable_password()
    assert "You have no role yet" in client.get("/sessions/").text
    assert [r["action"] for r in recorded("user.")] == ["user.add", "user.identity_connect"]


def test_it_leads_on_to_the_page_that_was_asked_for(sso):
    assert sso("1", KIM, form={"next": "/sessions/"}).response["Location"] == "/sessions/"


@pytest.mark.parametrize(
    "claims",
    [{"email": "RUI@example.com", "email_verified": True}, {"preferred_username": "Rui"}],
    ids=["email", "name"],
)
def test_it_never_takes_over_an_account_with_the_same(sso, reviewer, claims):
    client = sso("2", claims)
    assert "sign in with its password" in client.get("/login/").text
    assert who(client) is None and User.objects.count() == 1


def test_an_unverified_address_is_neither_name_nor_email(sso):
    assert who(sso("3", {**KIM, "email_verified": False})) == "kim"
    assert User.objects.get().email == ""


def test_a_name_with_hidden_characters_is_passed_over(sso):
    assert who(sso("4", {"preferred_username": "ada\u200b"})) == "4"


def test_a_user_connects_an_identity_after_giving_the_password_again(sso, reviewer):
    client = signed_in(reviewer)
    for start in "/account/sso/connect/", "/login/sso/":
        assert "Refresh" not in client.post(start, {"process": "connect"})
    connect(sso, reviewer, "5", KIM)
    assert who(sso("5", KIM)) == "rui"
    client.post("/account/sso/disconnect/")
    assert who(sso("5", KIM)) != "rui"
    assert [r["action"] for r in recorded("user.identity") if r["by"] == "rui"] == [
        "user.identity_connect",
        "user.identity_disconnect",
    ]


def test_an_identity_belongs_to_one_account(sso, reviewer):
    sso("6", KIM)
    assert "already connected" in connect(sso, reviewer, "6", KIM).get("/account/").text
    assert who(sso("6", KIM)) == "kim@example.com"


def test_the_second_factor_is_still_asked_for(sso, reviewer):
    connect(sso, reviewer, "7", KIM, Enrolled(reviewer).client)
    client = sso("7", KIM)
    assert client.response["Location"] == "/login/code/" and who(client) is None


def test_a_deactivated_user_stays_out(sso):
    sso("8", KIM)
    actions.deactivate_user(User.objects.get(), by="test")
    client = sso("8", KIM)
    assert "deactivated" in client.get("/login/").text and who(client) is None


def test_the_same_subject_at_another_issuer_is_another_person(sso, settings, issuer):
    sso("9", KIM)
    settings.CUSTOS_OIDC["issuer"] = issuer.replace("localhost", "127.0.0.1")
    assert who(sso("9", {"preferred_username": "stranger"})) == "stranger"


@pytest.mark.parametrize(
    "claims, admitted",
    [(KIM, True), ({**KIM, "email_verified": False}, False), ({**KIM, "email": "k@notexample.com"}, False)],
)
def test_domains_limit_who_may_sign_in(sso, settings, claims, admitted):
    settings.CUSTOS_OIDC["domains"] = "example.org, example.com"
    assert is_signed_in(sso("10", claims)) == admitted == User.objects.exists()


def test_a_user_of_the_provider_alone_can_neither_set_a_password_nor_disconnect(sso):
    client = sso("11", KIM)
    assert client.get("/account/password/")["Location"] == "/account/"
    assert "no way to sign in" in client.post("/account/sso/disconnect/", follow=True).text


def test_a_callback_that_this_browser_did_not_start_is_refused(sso, client):
    assert "did not succeed" in client.get("/login/sso/callback/?code=x&state=y", follow=True).text


def test_a_provider_that_is_down_gets_a_page_that_says_so(sso, settings, client):
    settings.CUSTOS_OIDC["issuer"] = f"http://127.0.0.1:{free_port()}"
    response = client.post("/login/sso/")
    assert response.status_code == 502 and "not answering" in response.text


def test_so_does_one_that_goes_down_while_the_user_is_there(sso, settings, client, caplog):
    authorize = client.post("/login/sso/")["Refresh"].partition("url=")[2]
    back = httpx.post(authorize, data={"sub": "12"}, trust_env=False).headers["Location"]
    settings.CUSTOS_OIDC["issuer"] = f"http://127.0.0.1:{free_port()}"
    response = client.get(back)
    assert response.status_code == 502 and "not answering" in response.text
    assert "provider did not answer" in caplog.text and not is_signed_in(client)


def test_without_a_provider_there_is_no_button(client, db):
    assert "Continue with" not in client.get("/login/").text
    assert client.post("/login/sso/").status_code == 404


def test_a_browser_gets_there_and_back_under_the_content_security_policy(issuer, open_page, tmp_path):
    env = {"CUSTOS_OIDC_ISSUER": issuer, "CUSTOS_OIDC_CLIENT_ID": "custos", "CUSTOS_OIDC_CLIENT_SECRET": "s"}
    with Instance(tmp_path, env={**env, "CUSTOS_OIDC_NAME": "Example ID"}) as instance:
        page = open_page(instance, path="/account/")
        # The provider's page asks a CDN for its stylesheet.
        page.route(lambda url: urlsplit(url).hostname not in ("localhost", "127.0.0.1"), lambda r: r.abort())
        page.get_by_role("button", name="Continue with Example ID").click()
        page.locator("input[name=sub]").fill("lee")
        page.get_by_role("button", name="Authorize").click()
        page.get_by_text("You have no role yet").wait_for()
        assert page.url == f"{instance.url}/account/"


def test_an_erased_person_gets_no_new_account_unless_invited(sso):
    sso("1", KIM)
    actions.erase_user(User.objects.get(), by="root")
    moved = {**KIM, "email": "kim@example.org"}
    assert who(sso("1", KIM)) is who(sso("1", moved)) is who(sso("2", KIM)) is None
    assert User.objects.count() == 1
    actions.add_user("Kim Two", roles=[], email="kim@example.org", by="root")
    assert who(sso("1", moved)) == "Kim Two"
