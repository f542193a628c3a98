import re

import pytest

from approvals.notifications.addresses import clean_address
from approvals.notifications.models import Destination
from custos.errors import InvalidInput
from tests.approvals.office import events
from tests.notifications.receiver import ANSWER


@pytest.fixture
def as_admin(client, admin, settings):
    settings.CUSTOS_MAIL = True
    client.force_login(admin)
    return client


def test_every_change_is_on_the_ledger_and_no_address_or_secret_is(as_admin, ana, receiver, deliver):
    form = {"name": "Pager", "address": f" {receiver.url}/token-1 ", "group": "group:finance"}
    first = re.search(r"whsec_[^<]+", as_admin.post("/notifications/new/webhook/", form).text)[0]
    here = f"/notifications/{Destination.objects.get().pk}/"
    second = re.search(r"whsec_[^<]+", as_admin.post(f"{here}secret/").text)[0]
    as_admin.post(here, form | {"address": ""})
    as_admin.post(here, form | {"address": f"{receiver.url}/token-2", "group": "all"})
    receiver.status = 500
    for button in "pause", "resume", "test", "test":
        as_admin.post(f"{here}{button}/")
    deliver()
    [post] = receiver.posts
    assert (post.path, post.json["type"]) == ("/token-2", "test")

    pages = as_admin.get(here).text + as_admin.get("/notifications/").text
    stored = str(Destination.objects.values().get())
    assert "HTTP 500" in pages and "failing" in pages and first != second
    as_admin.post(f"{here}delete/")
    changes = events(type="admin", subject="Pager", by="admin")
    names = ["add", "secret", "change", "pause", "resume", "test", "delete"]
    assert [change["action"] for change in changes] == [f"destination.{name}" for name in names]
    assert changes[2]["detail"]["changed"] == ["address", "group"]
    for hidden in "token-", first, second, ANSWER.decode()[-9:]:
        assert hidden not in pages + stored + str(changes)
    assert "127.0.0.1" not in stored + str(changes)
    assert as_admin.post(f"{here}test/").status_code == 404


@pytest.mark.parametrize(
    "typed",
    [
        "ana@example.com, ben@example.com",
        " ana@example.com;ben@example.com; ",
        "ana@example.com\r\nben@example.com\r\nana@example.com",
        '"Silva, Ana" <ana@example.com>; Ben Ito <ben@example.com>',
        "Silva, Ana <ana@example.com>; Ito, Ben <ben@example.com>",
        "ana@example.com ben@example.com",
    ],
)
def test_mail_addresses_are_read_as_people_paste_them(typed):
    assert clean_address("email", typed) == "ana@example.com, ben@example.com"


@pytest.mark.parametrize(
    "kind, typed",
    [
        ("email", ""),
        ("email", "ana"),
        ("email", "ana, ben@example.com"),
        ("email", "ana@example.com, ben"),
        ("email", "ana@example"),
        ("email", "ana@exa\u200bmple.com"),
        ("email", ",".join(f"n{n}@example.com" for n in range(21))),
        ("slack", "hooks.example.com/x"),
        ("slack", "https://"),
        ("webhook", "ftp://example.com/x"),
        ("webhook", "https://example.com:99999/"),
        ("webhook", "https://xn--/"),
        ("webhook", "https://example.com/a\r\nX: y"),
        ("webhook", "https://example.com/a https://example.com/b"),
        ("webhook", "https://example.com/" + "a" * 4000),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_address_is_refused(kind, typed):
    with pytest.raises(InvalidInput):
        clean_address(kind, typed)


def test_a_refusal_keeps_what_was_typed(as_admin, settings):
    form = {"name": "Team", "address": "ana@example.com", "group": "group:"}
    settings.CUSTOS_MAIL = False
    assert as_admin.post("/notifications/new/email/", form).status_code == 400
    settings.CUSTOS_MAIL = True
    as_admin.post("/notifications/new/email/", form)
    for change, words in ({}, "already a destination"), ({"group": "group:x"}, "valid choice"):
        response = as_admin.post("/notifications/new/email/", form | change)
        assert response.status_code == 400 and words in response.text and "ana@example.com" in response.text
    assert Destination.objects.get().group == ""
    for address in "new/fax/", "9" * 30 + "/":
        assert as_admin.get(f"/notifications/{address}").status_code == 404


def test_a_damaged_address_can_be_replaced(as_admin):
    form = {"name": "Desk", "address": "desk@example.com", "group": "all"}
    as_admin.post("/notifications/new/email/", form)
    Destination.objects.update(encrypted_address=b"x" * 99)
    page = f"/notifications/{Destination.objects.get().pk}/"
    assert "an address that is damaged" in as_admin.get("/notifications/").text
    assert as_admin.get(page).status_code == 200
    as_admin.post(page, form)
    assert Destination.objects.get().address == "desk@example.com"
