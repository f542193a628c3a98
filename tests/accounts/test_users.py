import re
from datetime import timedelta

import pytest

from accounts import actions, links
from accounts.models import ReviewGroup, User, UserToken
from custos.errors import Conflict, InvalidInput, Unauthorized
from tests.accounts.steps import bearer, is_signed_in, race, recorded, secret_on, sign_in, signed_in

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    "name", ["山田 太郎", "محمد", "علی\u200cرضا", "प्रिया", "O'Brien", "a@b.example", "a/b"]
)
def test_names_may_be_in_any_script(name):
    assert actions.add_user(name, roles=[], by="test").username == name


@pytest.mark.parametrize(
    "name", ["", " ", "a\nb", "a\u200db", "\u202eada", "a\0", "\ud800", "x" * 151, "(visitor)"]
)
def test_a_name_that_can_not_be_shown_is_refused(name):
    with pytest.raises(InvalidInput):
        actions.add_user(name, roles=[], by="test")


@pytest.mark.parametrize("name", ["ADA", "ａｄａ", " ada "])
def test_two_users_can_not_differ_by_case_or_width_alone(admin, name):
    with pytest.raises(Conflict):
        actions.add_user(name, roles=[], by="test")


def test_a_change_takes_effect_on_the_next_request_and_is_recorded(as_admin, reviewer):
    client, group = signed_in(reviewer), actions.add_group("finance", by="test")
    assert client.get("/users/").status_code == 403
    as_admin.post(
        f"/users/{reviewer.pk}/", {"roles": ["admin"], "groups": [group.pk], "email": "r@example.org"}
    )
    assert client.get("/users/").status_code == 200
    assert [(r["action"], r["detail"]) for r in recorded("user.") if r["by"] == "ada"] == [
        ("user.roles", {"roles": ["admin"], "before": ["reviewer"]}),
        ("user.groups", {"groups": ["finance"], "before": []}),
        ("user.email", {}),
    ]


def test_saving_without_a_change_records_nothing(as_admin, reviewer):
    before = recorded()
    as_admin.post(f"/users/{reviewer.pk}/", {"roles": ["reviewer"], "email": reviewer.email})
    assert recorded() == before


def test_a_stale_form_does_not_give_back_a_role(as_admin, reviewer):
    seen = re.search(r'name="seen" value="(\w+)"', as_admin.get(f"/users/{reviewer.pk}/").text)[1]
    form = {"roles": ["reviewer", "auditor"], "seen": seen}
    actions.change_user(reviewer, roles=[], by="test")
    assert "while you were editing" in as_admin.post(f"/users/{reviewer.pk}/", form).text
    assert User.objects.get(pk=reviewer.pk).roles == []


def test_a_change_that_can_not_be_recorded_is_not_made(reviewer, monkeypatch):
    monkeypatch.setattr("accounts.users.actions.record", lambda *events: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        actions.deactivate_user(reviewer, by="test")
    with pytest.raises(ZeroDivisionError):
        actions.add_user("new", roles=["admin"], by="test")
    assert [user.roles for user in User.objects.all()] == [["reviewer"]]


@pytest.mark.parametrize("path", ["", "deactivate/"])
def test_the_last_admin_can_not_be_removed(as_admin, admin, path):
    assert "is the last admin" in as_admin.post(f"/users/{admin.pk}/{path}", follow=True).text
    assert User.objects.get(pk=admin.pk).roles == ["admin"]


@pytest.mark.django_db(transaction=True)
def test_admins_who_remove_each_other_at_once_leave_one():
    for round_ in range(5):
        for number in range(3):
            actions.add_user(f"{round_}-{number}", roles=["admin"], by="test")
        first, *others = User.objects.filter(is_admin=True)
        demotions = [lambda user=user: actions.change_user(user, roles=[], by="test") for user in others]
        assert race(lambda user=first: actions.deactivate_user(user, by="test"), *demotions) == len(others)
        assert User.objects.filter(is_admin=True).count() == 1


@pytest.mark.django_db(transaction=True)
def test_racing_first_admin_links_make_one_admin():
    found = [links.find(links.first_admin_link().split("/")[-2]) for _ in range(4)]
    assert race(*(lambda link=link: actions.add_first_admin(link, f"u{link.pk}", "p") for link in found)) == 1
    assert User.objects.count() == 1


def test_deactivation_ends_every_way_in_and_reactivation_restores_none(as_admin, reviewer, client):
    actions.change_user(reviewer, groups=["finance"], by="test")
    browser, token = signed_in(reviewer), actions.issue_user_token(reviewer, by="test")
    link = links.password_link(reviewer, by="test")
    for step in "deactivate", "reactivate":
        as_admin.post(f"/users/{reviewer.pk}/{step}/")
    reviewer.refresh_from_db()
    assert (reviewer.is_active, reviewer.roles, reviewer.review_groups.count()) == (True, [], 0)
    assert not is_signed_in(browser) and not is_signed_in(sign_in("rui"))
    assert client.get(link).status_code == 404
    with pytest.raises(Unauthorized):
        bearer(token)


def test_groups_are_added_and_deleted_on_the_ledger(as_admin, reviewer):
    as_admin.post("/users/groups/", {"name": "財務"})
    actions.change_user(reviewer, groups=["財務"], by="test")
    assert "rui" in as_admin.get("/users/groups/").text
    as_admin.post(f"/users/groups/{ReviewGroup.objects.get().pk}/delete/")
    assert [(r["action"], r["detail"]) for r in recorded("group.")] == [
        ("group.add", {}),
        ("group.delete", {"members": ["rui"]}),
    ]


def test_a_token_is_shown_once_and_works_until_revoked(reviewer):
    client = signed_in(reviewer)
    secret = secret_on(client.post("/account/tokens/", {"name": "bot", "days": 30}))
    assert bearer(secret) == reviewer
    assert secret not in client.get("/account/").text + str(list(UserToken.objects.values())) + str(
        recorded()
    )
    client.post(f"/account/tokens/{UserToken.objects.get().pk}/revoke/")
    with pytest.raises(Unauthorized):
        bearer(secret)
    assert [r["action"] for r in recorded("token.")] == ["token.issue", "token.revoke"]


def test_only_an_admin_revokes_another_users_token(reviewer, auditor, as_admin):
    actions.issue_user_token(reviewer, by="test")
    path = f"/account/tokens/{UserToken.objects.get().pk}/revoke/"
    assert signed_in(auditor).post(path).status_code == 404
    assert UserToken.objects.live().exists()
    as_admin.post(path)
    assert not UserToken.objects.live().exists()


def test_an_expired_token_and_an_agents_key_are_not_a_user(reviewer, agent):
    expired = actions.issue_user_token(reviewer, lifetime=timedelta(seconds=-1), by="test")
    for secret in expired, actions.issue_agent_key(agent, by="test"), "", "é":
        with pytest.raises(Unauthorized):
            bearer(secret)


def test_the_list_is_paged_and_searched_in_few_queries(as_admin, django_assert_max_num_queries):
    for number in range(60):
        actions.add_user(f"Ünal {number}", roles=["reviewer"], groups=["a"], by="test")
    with django_assert_max_num_queries(13):
        assert len(as_admin.get("/users/").context["page"]) == 50
    assert len(as_admin.get("/users/?q=üNAL 5").context["page"]) == 11


def test_markup_in_a_name_stays_text(as_admin):
    user = actions.add_user('<i>"{{ 7 }}', roles=[], groups=["<i>g"], by="test")
    for path in "/users/", f"/users/{user.pk}/", "/users/groups/", "/users/new/":
        page = as_admin.get(path).text
        assert "&lt;i&gt;" in page and "<i>" not in page
