from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from accounts import actions, links
from accounts.models import Link, User
from accounts.tasks import delete_expired
from custos.errors import NotFound
from tests.accounts.steps import NEW_PASSWORD, is_signed_in, recorded, secret_on, sign_in, signed_in

pytestmark = pytest.mark.django_db


def test_a_new_installation_has_no_user_and_says_how_to_get_one(client):
    assert not User.objects.exists()
    assert "There is no admin yet" in client.get("/login/").text


def test_the_first_admin_gets_every_role_and_is_signed_in(client):
    client.post(links.first_admin_link(), {"username": "Ζωή", **NEW_PASSWORD})
    assert User.objects.get(username="Ζωή").roles == ["admin", "reviewer", "auditor"]
    assert is_signed_in(client)
    assert [(r["by"], r["subject"]) for r in recorded("user.add")] == [("Ζωή", "Ζωή")]
    assert links.first_admin_link() is None


def test_every_first_admin_link_ends_once_there_is_an_admin(client):
    link = links.first_admin_link()
    found = links.find(link.split("/")[-2])
    actions.add_user("ada", roles=["admin"], by="test")
    assert client.post(link, {"username": "late", **NEW_PASSWORD}).status_code == 404
    with pytest.raises(NotFound):
        actions.add_first_admin(found, "late", "a long enough phrase")


@pytest.mark.parametrize(
    "fields, message",
    [
        ({"password1": "short", "password2": "short"}, "too short"),
        ({"password1": "password1234", "password2": "password1234"}, "too common"),
        ({"password2": "something else entirely"}, "differ"),
        ({"username": "a\u202eb"}, "invisible"),
        ({"username": "(Command Line)"}, "reserves"),
        ({"username": "a\0b"}, "Null"),
    ],
)
def test_a_refused_form_says_why_and_leaves_the_link_working(client, fields, message):
    link = links.first_admin_link()
    assert message in client.post(link, {"username": "ada", **NEW_PASSWORD, **fields}).text
    assert client.post(link, {"username": "ada", **NEW_PASSWORD}).status_code == 302


def test_an_invitation_survives_being_opened_and_works_once(as_admin, client):
    link = secret_on(as_admin.post("/users/new/", {"name": "新井", "roles": ["reviewer"]}))
    assert "新井" in client.get(link).text
    client.post(link, NEW_PASSWORD)
    assert is_signed_in(client)
    assert Client().post(link, NEW_PASSWORD).status_code == 404
    assert is_signed_in(sign_in("新井", NEW_PASSWORD["password1"]))


def test_a_link_that_two_requests_found_sets_one_password(reviewer):
    secret = links.password_link(reviewer, by="test").split("/")[-2]
    first, second = links.find(secret), links.find(secret)
    actions.set_password(reviewer, "the first phrase", link=first, by="rui")
    with pytest.raises(NotFound):
        actions.set_password(reviewer, "the second phrase", link=second, by="rui")
    assert is_signed_in(sign_in("rui", "the first phrase"))


def test_an_admins_link_ends_the_old_password_and_its_sessions(as_admin, reviewer, client):
    elsewhere = signed_in(reviewer)
    link = secret_on(as_admin.post(f"/users/{reviewer.pk}/link/"))
    assert is_signed_in(elsewhere)
    client.post(link, NEW_PASSWORD)
    assert not is_signed_in(elsewhere)
    assert not is_signed_in(sign_in("rui"))
    assert [(r["action"], r["by"]) for r in recorded("user.password")] == [
        ("user.password_link", "ada"),
        ("user.password", "rui"),
    ]


def test_an_admins_links_end_with_the_role(as_admin, admin, reviewer, auditor, client):
    kept = secret_on(as_admin.post(f"/users/{reviewer.pk}/link/"))
    other = links.password_link(auditor, by="test")
    actions.add_user("successor", roles=["admin"], by="test")
    actions.change_user(admin, roles=[], by="successor")
    assert (client.get(kept).status_code, client.get(other).status_code) == (404, 200)


def test_a_newer_link_voids_the_older(reviewer, client):
    older, newer = (links.password_link(reviewer, by="test") for _ in range(2))
    assert (client.get(older).status_code, client.get(newer).status_code) == (404, 200)


def test_an_expired_link_is_refused_and_later_deleted(reviewer, client):
    link = links.password_link(reviewer, by="test")
    Link.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    links.login_link(reviewer)
    assert client.get(link).status_code == 404
    delete_expired()
    assert [link.purpose for link in Link.objects.all()] == ["login"]


def test_a_login_link_signs_in_once(reviewer, client):
    link = links.login_link(reviewer)
    client.head(link)
    client.get(link)
    assert is_signed_in(client)
    assert Client().get(link).status_code == 404


def test_only_a_hash_of_a_link_is_kept(reviewer):
    secret = links.password_link(reviewer, by="test").split("/")[-2]
    assert secret not in str(list(Link.objects.values())) + str(recorded())
