"""A secret that a tool yields in several pieces."""

import random
from itertools import chain, count, islice

import pytest

from custos.adapters.calls import computed
from custos.protocol.answers import Redaction
from custos.trust.secrets import masked
from tests.tools.test_secrets import PEM, SECRETS, TOKEN

POLICY = """
version: 1
id: {id}
default: allow
redact: {{patterns: ["PIN-[0-9]+", "clé-[0-9]+"]}}
"""


@pytest.fixture
def gate(make_gate):
    return make_gate(POLICY)


def yielded(gate, items):
    return gate.call("read", fn=lambda: (item for item in items)).result


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (["a PI", "N-1", "2 b"], ["a [redacted]", "", " b"]),
        ([b"cl\xc3", b"\xa9-7."], [b"[redacted]", b"."]),
        (["PIN-", {"done": 1}, None, "1"], ["[redacted]", {"done": 1}, None, ""]),
        (["things", "PIN-", "x", {"code": "PIN-1"}], ["things", "PIN-", "x", {"code": "[redacted]"}]),
        ([SECRETS[2], "A"], ["[redacted]", "A"]),
    ],
)
def test_the_caller_gets_as_many_items_and_none_holds_a_part_of_a_secret(gate, items, expected):
    assert list(yielded(gate, items)) == expected


async def test_an_async_tools_private_key_is_masked_line_by_line(gate):
    @gate.tool
    async def read():
        for line in f"{PEM}\nafter\n".splitlines(keepends=True):
            yield line

    assert "".join([line async for line in read()]) == "[redacted]\nafter\n"


def test_an_item_waits_only_while_it_may_end_in_a_secret(gate):
    source = iter(["a line\n", "PIN", "E\n", PEM, "\n", "last\n"])
    output = yielded(gate, source)
    assert [source.__length_hint__() for _ in output] == [5, 3, 3, 1, 1, 0]


def test_endless_items_without_text_do_not_wait_for_ever(gate):
    assert list(islice(yielded(gate, chain(["PIN"], count())), 3)) == ["PIN", 0, 1]


def test_items_that_were_waiting_come_before_the_tools_exception(gate):
    @gate.tool
    def read():
        yield from ("PIN", "-1")
        raise KeyError

    assert (next(output := read()), next(output)) == ("[redacted]", "")
    with pytest.raises(KeyError):
        next(output)


def test_a_value_is_never_sent_to_the_wrong_yield(gate):
    @gate.tool
    def ask():
        yield (yield "Who?")
        yield "."

    assert (next(output := ask()), output.send("PIN")) == ("Who?", "PIN")
    with pytest.raises(RuntimeError, match="read ahead"):
        output.send("late")


def test_an_adapter_masks_across_the_items_that_it_collects():
    output = computed({"lines": (part for part in (TOKEN[:9], TOKEN[9:], " b")), "list": [TOKEN, "b"]})
    assert masked(output, Redaction()) == {"lines": ["[redacted]", "", " b"], "list": ["[redacted]", "b"]}


@pytest.mark.parametrize(
    ("pattern", "secret"),
    [
        *((None, secret) for secret in SECRETS),
        (None, "postgres://shop:hunter22@db.example.com"),
        (r"\bEMP-\d{6}\b", "EMP-123456"),
        (r"(?i)(?P<name>key)\s*=\s*[^]\s]{2,}?;", "KEY\n=\nab;"),
        (r"\Qa.(b\E+[[:digit:]\]]\p{Greek}\pL\x41\x{42}\103{,{01}", "a.(bb]λéABC{,{01}"),
        (r"(?s:<<.*?>>)|(?m:^#\d+$)", "<<a\nb>>"),
    ],
)
def test_any_split_is_masked_as_the_whole_is(pattern, secret):
    redaction, chance = Redaction(False, (pattern,)) if pattern else Redaction(), random.Random(0)
    whole = f"é {secret} and\n{secret} .".encode()
    expected = masked(whole, redaction)
    assert expected.count(b"[redacted]") == 2
    for size in 1, 2, 7, *chance.sample(range(8, 60), 5):
        pieces = computed(whole[at : at + size] for at in range(0, len(whole), size))
        assert b"".join(masked(pieces, redaction)) == expected


def test_a_long_secret_in_small_pieces_is_masked_to_its_end(gate):
    items = [PEM[:70], *["QUJD" * 16 + "\n"] * 300]
    assert "".join(yielded(gate, items)) == "[redacted]"
