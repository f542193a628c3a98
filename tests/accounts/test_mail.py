import pytest
from django.utils import timezone

from accounts import actions, links
from accounts.models import User
from accounts.tasks import MAX_ATTEMPTS, mail_password_links
from tests.accounts.steps import NEW_PASSWORD, is_signed_in, link_in, recorded, sign_in
from tests.support.instance import free_port

pytestmark = pytest.mark.django_db


def ask(client, who, **request):
    response = client.post("/login/reset/", {"who": who}, **request)
    mail_password_links()
    return response


@pytest.mark.parametrize("who", ["RUI", "Rui@Example.com"])
def test_a_forgotten_password_is_reset_by_mail(reviewer, client, smtp, who):
    ask(client, who)
    mail_password_links()
    [mail] = smtp
    assert mail["To"] == "rui@example.com"
    client.post(link_in(mail), NEW_PASSWORD)
    assert is_signed_in(sign_in("rui", NEW_PASSWORD["password1"]))
    assert [r["by"] for r in recorded("user.password")] == ["(visitor)", "rui"]


def test_the_link_leads_to_the_public_address_whatever_host_was_asked(reviewer, client, smtp, settings):
    settings.CUSTOS_PUBLIC_URL = "https://custos.example.com"
    ask(client, "rui", HTTP_HOST="localhost:1")
    assert link_in(smtp[0]).startswith("https://custos.example.com/welcome/")


def test_the_page_does_not_tell_who_has_an_account(reviewer, client, smtp):
    assert ask(client, "rui").text == ask(client, "nobody").text
    assert len(smtp) == 1


def test_a_user_without_a_password_can_not_get_one_by_asking(client, smtp):
    actions.add_user("sso", roles=["reviewer"], email="sso@example.com", by="test")
    ask(client, "sso")
    assert smtp == []


def test_a_mailbox_is_not_flooded(reviewer, client, smtp):
    assert [ask(client, "rui").status_code for _ in range(4)] == [200, 200, 200, 429]
    assert len(smtp) == 3


def test_asking_does_not_void_an_admins_link(reviewer, client, smtp):
    handed_over = links.password_link(reviewer, by="test")
    ask(client, "rui")
    assert client.get(handed_over).status_code == 200


def test_a_new_address_voids_the_link_in_the_old_mailbox(reviewer, client, smtp):
    ask(client, "rui")
    actions.change_user(reviewer, email="new@example.com", by="test")
    assert client.get(link_in(smtp[0])).status_code == 404


def test_an_admin_mails_an_invitation(as_admin, client, smtp):
    user = actions.add_user("李 & <b>", roles=["reviewer"], email="li@example.com", by="test")
    as_admin.post(f"/users/{user.pk}/mail/")
    mail_password_links()
    assert "Your username is: 李 & <b>" in smtp[0].get_content()
    client.post(link_in(smtp[0]), NEW_PASSWORD)
    assert is_signed_in(client)


def make_due():
    return User.objects.exclude(mail_due_at=None).update(mail_due_at=timezone.now())


def test_a_mail_is_tried_again_after_the_server_was_down(reviewer, client, smtp, settings):
    settings.EMAIL_PORT = free_port()
    ask(client, "rui")
    settings.EMAIL_PORT = smtp.port
    make_due()
    mail_password_links()
    assert len(smtp) == 1 and not make_due()


def test_it_is_not_tried_for_ever(reviewer, client, smtp, settings):
    settings.EMAIL_PORT = free_port()
    ask(client, "rui")
    for _ in range(MAX_ATTEMPTS - 1):
        assert make_due()
        mail_password_links()
    assert not make_due()


def test_without_mail_the_page_says_whom_to_ask(reviewer, client):
    assert "sends no mail" in ask(client, "rui").text
    assert recorded("user.password") == []
