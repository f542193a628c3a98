import pytest

from custos.errors import InvalidInput
from custos.protocol import requests, strictjson


@pytest.mark.parametrize(
    "number",
    ["1.000000000000000001", "1000.00000000000005", "9007199254740993.0", "1e-400", "1e-" + "9" * 30],
)
def test_a_number_that_a_float_cannot_hold_is_refused(number):
    with pytest.raises(InvalidInput) as refusal:
        requests.parse_call(b'{"tool":"pay","args":{"to":[{"amount":%s}]}}' % number.encode())
    assert refusal.value.code == "inexact_number"
    assert strictjson.loads(number.encode(), exact_numbers=False) == float(number)


@pytest.mark.parametrize(
    ("number", "value"),
    [
        ("19.90", 19.9),
        ("1E+3", 1000),
        ("0.30000000000000004", 0.1 + 0.2),
        ("-0.0", 0),
        ("9" * 40, 10**40 - 1),
    ],
)
def test_a_number_arrives_exactly_however_it_is_spelt(number, value):
    assert strictjson.loads(b'{"amount": %s}' % number.encode()) == {"amount": value}
