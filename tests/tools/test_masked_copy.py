"""A masked value keeps its type wherever a copy can be made, and the tool's own is never changed."""

import dataclasses
import enum
import io
import logging
import sqlite3
import threading
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from contextlib import closing
from functools import partial
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple
from unittest.mock import MagicMock
from xml.etree import ElementTree

import httpx
import msgspec
import numpy
import pydantic
import pytest

from custos.protocol.answers import Redaction
from custos.trust import secrets
from custos.trust.content import Yielded

SECRET, MASK = "EMP-123456", "[redacted]"
masked = partial(secrets.masked, redaction=Redaction(patterns=(r"\bEMP-\d{6}\b",)))


class Plain:
    def __init__(self, value):
        self.value = value


class Shown(Plain):
    def __repr__(self):
        return f"Shown({self.value})"


class Slotted:
    __slots__ = ("__value", "unset")

    def __init__(self, value):
        self.__value = value

    @property
    def value(self):
        return self.__value


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: object


class Struct(msgspec.Struct, frozen=True):
    value: object


class Model(pydantic.BaseModel, extra="allow"):
    value: object = None
    _private: str = ""


class Pair(NamedTuple):
    value: object
    other: int = 1


class Text(str):
    pass


class Composed:
    def __init__(self):
        self.number = 123456

    def __repr__(self):
        return f"EMP-{self.number}"


@pytest.mark.parametrize("kind", [Plain, Shown, Slotted, Frozen, Struct, Pair])
def test_an_object_is_copied_with_its_attributes_masked(kind):
    after = masked(before := kind([SECRET]))
    assert (type(after), after.value, before.value) == (kind, [MASK], [SECRET])
    assert masked(clean := kind(["fine"])) is clean


@pytest.mark.parametrize(
    "make",
    [
        lambda text: deque([text], maxlen=3),
        lambda text: Path("/home", text, "cv.pdf"),
        lambda text: bytearray(text.encode()),
        lambda text: memoryview(text.encode()),
        lambda text: OrderedDict([(text, 1), ("b", text)]),
        lambda text: defaultdict(list, a=[text]),
        lambda text: Counter([text]),
        lambda text: ChainMap({"a": 1}, {"b": text}),
        lambda text: UserDict(a=text),
        lambda text: UserList([text]),
        lambda text: MappingProxyType({"a": text}),
        lambda text: SimpleNamespace(**{"a": text, text: 1}),
        lambda text: {frozenset([text]), (text,)},
        lambda text: httpx.Headers({"a": text}),
        lambda text: Model(value=text, extra=text),
        UserString,
        Text,
    ],
)
def test_a_masked_value_is_the_one_that_the_masked_text_would_give(make):
    after, expected = masked(before := make(SECRET)), make(MASK)
    assert (type(after), after, before) == (type(expected), expected, make(SECRET))
    for name in "maxlen", "default_factory":
        assert getattr(after, name, None) == getattr(expected, name, None)


def test_attributes_beside_the_fields_or_the_items_are_masked():
    model, text = Model(), Text("fine")
    model._private = text.source = SECRET
    assert (masked(model)._private, masked(text).source, masked(Yielded([text]))[0].source) == (MASK,) * 3
    assert (model._private, text.source) == (SECRET, SECRET)


def test_a_buffer_and_an_xml_tree_are_copied():
    text, data = io.StringIO(f"a {SECRET}"), io.BytesIO(SECRET.encode())
    text.seek(2)
    assert (masked(text).read(), masked(data).read(), text.read()) == (MASK, MASK.encode(), SECRET)
    xml = '<a id="{0}"><b>{0}</b>{0}<c /></a>'
    tree = ElementTree.fromstring(xml.format(SECRET))
    assert ElementTree.tostring(masked(tree), "unicode") == xml.format(MASK) and tree[0].text == SECRET


@pytest.mark.timeout(10)
def test_an_object_that_grows_when_it_is_looked_at_is_searched_once():
    assert masked(MagicMock(value=SECRET)).value == MASK


def test_yielded_pieces_keep_their_types():
    after = masked(Yielded([Text("a EMP-12"), bytearray(b"3456 b")]))
    assert [(type(item), item) for item in after] == [(Text, "a [redacted]"), (bytearray, b" b")]


def test_a_cycle_leads_to_the_copy_and_what_has_no_secret_is_shared():
    parent = Shown(SECRET)
    parent.children = ([Shown(parent), Shown(parent)],)
    parent.lock, parent.log = threading.Lock(), logging.Logger("alone")
    after = masked(parent.children)
    copied = after[0][0].value
    assert repr(after) == "([Shown(Shown([redacted])), Shown(Shown([redacted]))],)"
    assert copied.children is after and copied.lock is parent.lock and copied.log is parent.log
    assert parent.value == SECRET


def test_an_http_error_keeps_its_type_and_its_response():
    request = httpx.Request("GET", f"http://127.0.0.1/{SECRET}")
    with pytest.raises(httpx.HTTPStatusError) as raised:
        httpx.Response(404, json={"id": SECRET}, request=request).raise_for_status()
    after = masked(raised.value)
    assert type(after) is httpx.HTTPStatusError and after.response.json() == {"id": MASK}
    assert SECRET not in f"{after} {after.request.url}"


def test_only_the_object_that_cannot_be_copied_gives_way_to_its_text():
    class Closing(Shown):
        def __del__(self):
            closed.append(self.value)

    closed, member = [], enum.Enum("Staff", {"ANN": SECRET}).ANN
    after = masked(before := Shown([Composed(), Closing(SECRET), member, Shown(SECRET).__repr__]))
    assert type(after) is Shown and after.value[:3] == [MASK, "Shown([redacted])", "Staff.ANN"]
    assert SECRET not in repr(after) and before and not closed


def test_nothing_refers_to_a_copy_that_still_shows_the_secret():
    child = Plain(parent := Composed())
    parent.child = child
    after = masked([parent, child])
    assert after[0] == after[1].value == MASK


def test_a_collection_that_cannot_be_copied_gives_way_to_its_items():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        assert masked(database.execute("SELECT 1, ?", [SECRET]).fetchone()) == [1, MASK]
    assert masked({"a": SECRET}.values()) == [MASK]
    assert masked(numpy.array(["a"] * 999 + [SECRET] + ["b"] * 999))[999] == MASK


def test_an_exception_that_cannot_be_copied_gives_way_to_a_runtime_error():
    with pytest.raises(pydantic.ValidationError) as raised:
        pydantic.TypeAdapter(int).validate_python(SECRET)
    after = masked(raised.value)
    assert type(after) is RuntimeError and str(after).startswith("ValidationError: ") and MASK in str(after)


def test_a_secret_at_any_depth_is_found():
    value, error = SECRET, ValueError(SECRET)
    for _ in range(3000):
        value, cause, error = Plain(value), error, ValueError()
        error.__cause__ = cause
    value, error = masked(value), masked(error)
    while isinstance(value, Plain):
        value = value.value
    while error.__cause__:
        error = error.__cause__
    assert value == str(error) == MASK


def test_an_address_is_not_taken_for_a_secret():
    value = Plain([threading.Lock(), range(10**12), len])
    assert secrets.masked(value, Redaction(patterns=("0x[0-9a-f]+",))) is value
