"""Each target, without atheris: on its seeds, and on a few seeded changes to them."""

import random
import re

import pytest

from tests.fuzz.mutations import change_json, mend_tar
from tests.fuzz.registry import targets


@pytest.mark.parametrize("name", targets())
def test_a_target_holds_on_its_seeds_and_near_them(name):
    run, dice = targets()[name], random.Random(1)

    def change_bytes(data):
        at = dice.randrange(len(data))
        return data[:at] + dice.randbytes(dice.randrange(2)) + data[at + 1 :]

    assert run.seeds
    for seed in run.seeds:
        run(seed)
        for _ in range(15):
            run(change_json(seed, dice, change_bytes) or mend_tar(change_bytes(seed)))


@pytest.mark.parametrize("name", ["signed_records", "call_bodies", "stream_lines", "receipt_files"])
@pytest.mark.parametrize("number", [10**400, 2**64, 2**62, -(2**64)], ids=["1e400", "2^64", "2^62", "-2^64"])
def test_any_number_in_a_seed_may_be_huge(name, number):
    run = targets()[name]
    places = [(seed, found) for seed in run.seeds for found in re.finditer(rb'(?<=":) ?\d+(?=[,}])', seed)]
    assert places
    for seed, found in places:
        run(b"%s%d%s" % (seed[: found.start()], number, seed[found.end() :]))
