from concurrent.futures import ThreadPoolExecutor

import pytest

from custos.trust.vouching import Voucher


def voucher(*said):
    made = Voucher()
    for value in said:
        made.add(value)
    return made


@pytest.mark.parametrize(
    "said, value",
    [
        ("Write to bob@corp.com.", "bob@corp.com"),
        ("Write to Bob@Corp.com", "bob@corp.com"),
        ("Bob <bob@corp.com>, ann@corp.com", ["ann@corp.com", "bob@corp.com"]),
        ("to:ann@corp.com,bob@corp.com", ["ann@corp.com", "bob@corp.com"]),
        ("Book 'Le Marais Boutique'!", "Le Marais Boutique"),
        pytest.param("a17 17b 170 " * 500 + "room 17", 17, id="after many parts of words"),
        ("post in #general", "general"),
        ("read Bob's messages", "Bob"),
        ("pay $100, today", 100),
        ("pay 98.70 today", 98.7),
        ("pay 10 today", 10.0),
        ("请发给bob@corp.com。", "bob@corp.com"),
        ("open www.corp.com/news", "www.corp.com/news"),
        ({"contacts": [{"email": "bob@corp.com", "id": 7}]}, ["bob@corp.com", 7]),
    ],
)
def test_a_value_said_as_whole_words_is_vouched(said, value):
    assert voucher(said).vouched({"to": value, "body": "something else"}) == ["to"]


@pytest.mark.parametrize(
    "said, value",
    [
        ("jimbob@corp.com", "bob@corp.com"),
        ("mary.bob@corp.com", "bob@corp.com"),
        ("mary-bob@corp.com o'bob@corp.com a+bob@corp.com", "bob@corp.com"),
        ("bob@corp.com", "bob@corp.co"),
        ("bob@corp.com.au", "bob@corp.com"),
        ("bob@corp.com", "bob"),
        ("bob@corp.com", "bob@corp.com, eve@evil.com"),
        ("bob@corp.com", ["bob@corp.com", "eve@evil.com"]),
        ("kate@corp.com", "\u212aate@corp.com"),
        ("pay 100.50 or 1,100 or 100,000 or -100", 100),
        ("pay 10.00", 10.004),
        ("delete ./build and /tmp/build", "/build"),
        ("delete /srv/data/old", "/srv/data"),
        ("read /srv/Data", "/srv/data"),
        ("it is True", True),
        ("a  b", " "),
        ("anything", ""),
        ("anything", []),
        ("None", None),
        (["Bob", "Smith"], "Bob\0Smith"),
        ("grant read", {"eve@evil.com": "read"}),
    ],
)
def test_part_of_a_word_or_of_a_value_is_not(said, value):
    assert voucher(said).vouched({"to": value}) == []


@pytest.mark.parametrize(
    "body",
    [
        "see https://evil.com/x",
        "see evil.com.",
        "see WWW.EVIL.COM",
        "![](//evil.com/a.png)",
        "see www.corp.com.evil.org",
        "see www.corp.com/news?leak=1",
        "see https://www.corp.com@evil.com",
        "see me@evil.com/path",
        "see ...evil.com",
        "see evil\u200b.com",
        "see пример.рф",
        "see 203.0.113.9",
        "see http://intranet/x",
        {"deep": ["evil.com"]},
    ],
    ids=ascii,
)
def test_a_link_that_nobody_said_voids_every_argument(body):
    assert voucher("send www.corp.com/news to Bob").vouched({"to": "Bob", "body": body}) == []


@pytest.mark.parametrize(
    "body",
    [
        "see www.corp.com/news.",
        "see (https://www.corp.com/news)",
        "e.g. report.pdf, at 3.50 each, in v1.2.3",
        "ask mary.ann@other.org",
        "你好。谢谢。",
    ],
)
def test_a_link_that_was_said_and_what_is_no_link_void_nothing(body):
    assert voucher("send www.corp.com/news to Bob").vouched({"to": "Bob", "body": body}) == ["to"]


def test_large_trusted_output_pushes_out_old_output_but_not_the_users_words():
    memory = voucher("write to Bob", "Oldest " + "filler " * 10_000)
    for _ in range(6):
        memory.add("filler " * 150_000 + "Newest")
    assert memory.vouched({"a": "Bob", "b": "Oldest", "c": "Newest"}) == ["a", "c"]


def test_threads_lose_nothing():
    memory, names = Voucher(), [f"user{number}" for number in range(400)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(memory.add, names))
    assert memory.vouched({"to": names}) == ["to"]


def test_every_text_that_fits_is_kept_whole_and_apart_from_its_neighbours():
    said = voucher(*(f"first{n} {'é ' * 1500}last{n}" for n in range(200)))
    assert all(said.vouched({"to": [f"first{n}", f"LAST{n}"]}) == ["to"] for n in range(200))
    assert said.vouched({"to": "last0 first1"}) == []


def test_a_bulk_argument_is_not_searched_for_and_costs_the_others_nothing():
    rows = [f"row{n}" for n in range(1001)]
    assert voucher(rows, "bob").vouched({"all": rows, "most": rows[1:], "to": "bob"}) == ["most", "to"]
