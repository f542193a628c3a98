import msgspec
import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from custos import InvalidInput
from custos.protocol import requests, strictjson
from custos.protocol.canonical import canonical

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=6)
SCALARS = st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | TEXT
FLOATS = st.floats(allow_nan=False, allow_infinity=False) | st.floats(1e-8, 1e-3) | st.floats(1e14, 1e22)
VALUES = st.recursive(
    SCALARS | FLOATS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8
)


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_canonical_bytes_are_those_of_rfc_8785_and_read_back(value):
    assert canonical(value) == rfc8785.dumps(value)
    assert canonical(strictjson.loads(canonical(value))) == canonical(value)


@pytest.mark.parametrize("number", [2**53 + 1, -(2**64), 10**30])
def test_large_integers_keep_their_digits(number):
    assert canonical(strictjson.loads(b"[%d]" % number)) == b"[%d]" % number


@pytest.mark.parametrize("padding", ["", "x" * 5000])
def test_nan_is_never_taken_for_null(padding):
    with pytest.raises(InvalidInput):
        canonical([padding, None, float("nan")])


@pytest.mark.parametrize("digits", [b"-" + b"9" * 4300, b"9" * 4301], ids=["negative", "positive"])
def test_an_integer_too_long_to_read_again_is_refused(digits):
    with pytest.raises(InvalidInput):
        strictjson.loads(b'{"n": %s}' % digits)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    "fields",
    [
        {"args": {"n": 2**70, "x": 0.1, "y": 1e300, "z": -0.0, "list": [None, "\\u0000"]}, "confidence": 1},
        {"args": None, "session": None, "vouched": None},
        {"risk": 2, "server": {"id": "s"}, "user": "kim"},
        {"user": {"id": "kim", "groups": ["a"]}, "restrict": {"decision": "deny"}},
        {"user": {"id": "kim", "verified": True}},
        {"args": {"text": "a\0b"}},
        {"args": nested(64)},
        {"args": nested(65)},
        {"definition": "md5:1"},
        {"unknown": 1},
        {"tool": ""},
    ],
)
def test_a_call_that_was_written_here_is_read_like_any_other(fields):
    def read(**options):
        try:
            return repr(requests.parse_call(msgspec.json.encode({"tool": "t", **fields}), **options))
        except InvalidInput as error:
            return error.code, str(error)

    assert read(written_here=True) == read()
