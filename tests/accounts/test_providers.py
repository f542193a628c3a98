"""Single sign-on as Entra ID, Google and Keycloak shape it: claims, invitations and failures."""

import httpx
import pytest
from django.test import Client

from accounts import actions, links
from accounts.models import ClaimMapping, User
from accounts.signin.claim_mappings import add_mapping
from tests.accounts.providers import SECRET, Provider
from tests.accounts.steps import is_signed_in, recorded
from tests.support.instance import Instance

KIM = "kim@example.com"


@pytest.fixture(scope="module")
def provider():
    with Provider() as running:
        yield running
        running.shutdown()


@pytest.fixture
def sso(provider, settings, db):
    """`sso()` signs in a new browser through the provider, and returns the user, or None."""
    ours = {"issuer": provider.url, "client_id": "custos", "secret": SECRET}
    settings.CUSTOS_OIDC = {**settings.CUSTOS_OIDC, **ours}

    def go():
        client = Client()
        authorize = client.post("/login/sso/")["Refresh"].partition("url=")[2]
        client.get(httpx.get(authorize, trust_env=False).headers["Location"])
        return User.objects.get(pk=client.session["_auth_user_id"]) if is_signed_in(client) else None

    return go


def access(user):
    return user.roles, [group.name for group in user.review_groups.all()]


def test_entra_vouches_for_an_address_with_xms_edov(sso, provider, settings, caplog):
    settings.CUSTOS_OIDC["domains"] = "example.com"
    for claims in {}, {"xms_edov": False}:
        provider.as_entra(KIM, **claims)
        assert sso() is None and "xms_edov" in caplog.text
    provider.as_entra(KIM, xms_edov=True)
    assert sso().username == KIM


def test_without_it_an_entra_account_is_named_by_its_sign_in_name(sso, provider):
    provider.as_entra(KIM)
    user = sso()
    assert (user.username, user.email) == (f"upn.{KIM}", "")


@pytest.mark.parametrize(
    "claims, admitted", [({"hd": "example.com"}, True), ({}, False), ({"hd": "x.org"}, False)]
)
def test_google_must_say_that_the_domain_runs_the_account(sso, provider, settings, claims, admitted):
    settings.CUSTOS_OIDC["domains"] = "example.com"
    provider.as_google(KIM, **claims)
    assert bool(sso()) == admitted


def test_claims_give_and_take_roles_and_groups_and_leave_what_an_admin_gave(sso, provider):
    add_mapping("realm_access.roles", "approver", role="reviewer", by="test")
    add_mapping("groups", "/finance", group=actions.add_group("finance", by="test"), by="test")
    provider.as_keycloak(KIM, roles=["approver"], groups=["/finance", "/other"])
    assert access(user := sso()) == (["reviewer"], ["finance"])
    actions.change_user(user, roles=["reviewer", "auditor"], by="test")
    provider.as_keycloak(KIM, groups=["/finance"])
    assert access(sso()) == (["auditor"], ["finance"])
    ClaimMapping.objects.all().delete()
    assert access(sso()) == (["auditor"], [])
    assert [r["by"] for r in recorded("user.groups")] == ["(single sign-on)"] * 2


def test_groups_that_entra_leaves_out_as_too_many_give_nothing(sso, provider, admin, caplog):
    add_mapping("groups", "0c4f", role="admin", by="test")
    provider.as_entra(KIM, groups=["0c4f"])
    assert sso().roles == ["admin"]
    provider.as_entra(KIM, _claim_names={"groups": "src1"})
    assert sso().roles == [] and "too many" in caplog.text


def test_the_last_admin_keeps_the_role(sso, provider):
    add_mapping("roles", "Admin", role="admin", by="test")
    for roles in ["Admin"], []:
        provider.as_entra(KIM, roles=roles)
        assert sso().roles == ["admin"]


def test_only_a_verified_address_is_mapped(sso, provider):
    add_mapping("email", KIM, role="auditor", by="test")
    for verified in False, True:
        provider.as_keycloak(KIM, verified=verified)
        assert bool(sso().roles) == verified


def test_an_invited_address_comes_in_and_its_link_ends(sso, provider, client):
    invited = actions.add_user("Kim L", roles=["reviewer"], email="Kim@example.com", by="test")
    link = links.password_link(invited, by="test")
    for unvouched in provider.as_entra, provider.as_google:
        unvouched(KIM)
        assert sso() != invited
    provider.as_keycloak(KIM)
    assert (user := sso()) == invited and user.roles == ["reviewer"] and client.get(link).status_code == 404
    provider.as_entra("KIM@example.com", xms_edov=True)
    assert sso() is None


def test_an_expired_secret_is_logged_by_its_codes(sso, provider, caplog):
    provider.as_entra(KIM)
    provider.secret = "a newer one"
    assert sso() is None
    assert "(invalid_client, AADSTS7000222). CUSTOS_OIDC_CLIENT_SECRET" in caplog.text
    assert SECRET not in caplog.text and "free text" not in caplog.text


def test_a_wrong_issuer_is_logged(sso, provider, caplog):
    provider.as_entra(KIM, iss=f"{provider.url}/another-tenant/v2.0")
    assert sso() is None and "Its issuer is not CUSTOS_OIDC_ISSUER" in caplog.text


def test_an_admin_fills_in_the_table_and_a_colleague_signs_in_as_a_reviewer(provider, open_page, tmp_path):
    env = {"ISSUER": provider.url, "CLIENT_ID": "custos", "CLIENT_SECRET": SECRET, "DOMAINS": "example.com"}
    with Instance(tmp_path, env={f"CUSTOS_OIDC_{name}": value for name, value in env.items()}) as instance:
        admin = open_page(instance, instance.user("admin"), "/users/claims/")
        admin.get_by_label("Value").fill("0c4f")
        admin.get_by_label("Gives the role").select_option("reviewer")
        admin.get_by_role("button", name="Add row").click()
        admin.get_by_role("button", name="Delete").wait_for()

        provider.as_entra(KIM, xms_edov=True, groups=["0c4f"])
        provider.secret = "a newer one"
        page = open_page(instance, path="/login/")
        page.get_by_role("button", name="Continue with").click()
        page.get_by_text("The server’s log says why").wait_for()
        assert "CUSTOS_OIDC_CLIENT_SECRET has expired" in instance.log_tail()
        provider.secret = SECRET
        page.get_by_role("button", name="Continue with").click()
        page.get_by_role("navigation", name="Main").get_by_role("link", name="Approvals").wait_for()
