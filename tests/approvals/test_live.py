"""The queue's socket, against a real server."""

import json

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from approvals import cards
from tests.approvals.team import greet, hear
from tests.support.instance import eventually

USER = "from accounts.actions import *; user = User.objects.get(username=name); "


def until_closed(socket):
    heard = []
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            heard.append(socket.recv(20))
    return "".join(heard), closed.value.rcvd.code


def test_a_visitor_cannot_connect_and_an_admin_is_sent_no_call(team, instance):
    with pytest.raises(InvalidStatus), team.socket("no-such-session"):
        pass
    team.hold("pay", amount=5)
    with team.socket(team.cookie(instance.user("admin", "auditor"))) as socket:
        first = greet(socket)
    assert first["count"] == 0 and "pay" not in str(first)


@pytest.mark.parametrize(
    "change",
    [
        "from accounts.signin.stores import SessionStore; SessionStore(cookie).delete()",
        USER + "deactivate_user(user, by=BY)",
        USER + "set_password(user, 'another long password', by=BY)",
    ],
    ids=["logout", "deactivation", "password"],
)
def test_someone_who_loses_access_gets_no_later_call(team, instance, change):
    name = team.reviewer()
    with team.socket(cookie := team.cookie(name)) as socket:
        greet(socket)
        instance.python(change, name=name, cookie=cookie)
        team.hold("after_the_change")
        heard, code = until_closed(socket)
    assert "after_the_change" not in heard and code == 4403


def test_leaving_a_group_takes_its_cards_away(team, instance):
    name, call = team.reviewer(), team.hold("pay", amount=5)
    with team.socket(team.cookie(name)) as socket:
        [card] = greet(socket, filters={"agent": team.name})["cards"]
        assert call in card["html"]
        instance.python(USER + "user.review_groups.clear()", name=name)
        team.hold("after_the_change")
        heard = []  # Other tests' calls may change the count first.
        gone = eventually(lambda: heard.append(socket.recv(20)) or json.loads(heard[-1]).get("gone"))
    assert gone == [{"id": card["id"]}] and "after_the_change" not in str(heard)


def test_naming_another_groups_card_reveals_nothing(team, instance):
    insider, outsider = team.reviewer(), team.reviewer(group=team.leads)
    team.hold("pay", amount=5)
    pk = instance.vote("deny", token=instance.token(insider), agent=team.name).json()["id"]
    for name, note in [(outsider, {}), (insider, {"status": "rejected", "note": f"rejected by {insider}"})]:
        with team.socket(team.cookie(name)) as socket:
            assert greet(socket, shown={pk: 1})["gone"] == [{"id": pk, **note}]


def test_a_long_queue_comes_a_page_at_a_time_but_new_calls_come_at_once(team):
    calls = [team.hold("pay", amount=n) for n in range(cards.PAGE + 3)]
    with team.socket(team.cookie(team.reviewer())) as socket:
        first = greet(socket, filters={"agent": team.name})
        assert (len(first["cards"]), first["unshown"]) == (cards.PAGE, 3)
        newest = team.hold("pay", amount=999)
        assert [newest in card["html"] for card in hear(socket, "cards")] == [True]
        socket.send('{"type": "more"}')
        rest = hear(socket, "cards")
    assert [call in card["html"] for call, card in zip(calls[-3:], rest, strict=True)] == [True] * 3


def test_many_large_cards_do_not_make_one_huge_message(team):
    calls = [team.hold("write", n=n, a='"' * 20_000, b='"' * 20_000) for n in range(6)]
    with team.socket(team.cookie(team.reviewer())) as socket:  # This client refuses messages over 1 MiB.
        heard = greet(socket, filters={"agent": team.name})["cards"]
        while len(heard) < len(calls):
            heard += hear(socket, "cards")
    assert all(call in card["html"] for call, card in zip(calls, heard, strict=True))


@pytest.mark.parametrize(
    "text", ["{", '{"type": "more"}', '{"type": "hello", "filters": {"q": "\\u0000"}}', b"x"]
)
def test_a_bad_message_closes_only_its_own_socket(team, text):
    cookie = team.cookie(team.reviewer())
    with team.socket(cookie) as good, team.socket(cookie) as bad:
        greet(good)
        bad.send(text)
        assert until_closed(bad) == ("", 4400)
        team.hold("pay", amount=5)
        assert hear(good, "arrived")["text"] == f"{team.name} wants to run pay"


def test_cards_and_viewers_reach_another_web_process(team, second_web):
    if not second_web:
        pytest.skip("the embedded profile has one web process")
    ana, ben = team.reviewer("ana"), team.reviewer("ben")
    with team.socket(team.cookie(ana)) as here, team.socket(team.cookie(ben), second_web) as there:
        for socket in (here, there):
            greet(socket, filters={"agent": team.name})
        team.hold("pay", amount=5)
        [card] = hear(here, "cards")
        assert hear(there, "cards") == [card]
        here.send(json.dumps({"type": "look", "at": card["id"]}))
        assert hear(there, "looking") == {str(card["id"]): [ana]}
