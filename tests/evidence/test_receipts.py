"""The command's verifier and the browser's page must agree."""

import json

import msgspec
import pytest

from custos.errors import InvalidInput
from custos.evidence.receipts import CHECKER, SIGNED_RECEIPTS, Receipt, describe, verify_receipt
from custos.evidence.sealing import ROOT_EVERY
from tests.evidence.samples import (
    ASKED,
    EDITED,
    FORMAT_1,
    KEY,
    NEXT_KEY,
    OTHER_KEY,
    Ledger,
    busy_ledger,
    decision,
    edited_payment,
    outcome,
    reads,
    review,
    vote,
)

ODD = {
    "\U0001f600": [1.0, 1e21, 1e-7, -0.0, 2**70],
    "\ufb33": 'a"\\\n\u2028: 1',
    "__proto__": {"": None},
    "10": True,
    "9": 0,
}
LEDGER = (
    busy_ledger()
    .rotate(NEXT_KEY)
    .add(decision("odd", "read", ODD), decision("held", "pay", ASKED), *reads(20, "x"))
)
PAYMENT = LEDGER.receipt("payment")

CLAIMS = [
    ("payment", EDITED, "released", "that were released to run"),
    ("payment", ASKED, "requested", "others were released"),
    ("payment", {}, "other", "not this call's"),
    ("capped", {"limit": 100}, "released", "that were released to run"),
    ("capped", {"limit": 999}, "requested", "others were released"),
    ("held", ASKED, "not_released", "shows no release"),
    ("no", {}, "not_released", "shows no release"),
    ("odd", ODD, "released", "that were released to run"),
    ("odd", {**ODD, "\U0001f600": [1.0, 1e21, 1e-7, -0.0, 2**70 + 1]}, "other", "not this call's"),
]


REJECTED = Ledger(
    decision("r", "pay", ASKED) | {SIGNED_RECEIPTS: 2},
    vote("r", "alice", ASKED),
    review("r", "vote", "rejected", ASKED, reviewer="dan", vote="deny"),
).receipt("r")
RELEASED = (FORMAT_1 / "receipt.json").read_bytes()


def answered_late(**terms):
    """The user says yes at the host's prompt after the hold has expired."""
    return Ledger(
        decision("u", "pay", ASKED) | {"approval": {"quorum": 1, **terms}},
        review("u", "expire", "expired", ASKED),
        review("u", "vote", "approved", ASKED, vote="approve", reported_by="client"),
        review("u", "claim", "claimed", ASKED),
    ).receipt("u")


def changed(data, change):
    receipt = json.loads(data)
    change(receipt)
    return json.dumps(receipt).encode()


def doctored(change):
    """Signed again, so that the checks behind the receipt's own signature are reached."""
    receipt = msgspec.json.decode(changed(PAYMENT, change), type=Receipt)
    receipt.sig = NEXT_KEY.sign_as_text(receipt.signed_text())
    return msgspec.json.encode(receipt)


def as_an_older_receipt(receipt):
    del receipt["sig"], receipt["complete_until"], receipt["records"][-1]
    receipt["v"] = 1


def reworded(receipt):
    receipt["records"][1]["line"] = receipt["records"][1]["line"].replace("alice", "alica")


FORGERIES = {
    "the rejection cut off": changed(REJECTED, lambda r: r["records"].pop()),
    "cut and passed off as an older receipt": changed(REJECTED, as_an_older_receipt),
    "another salt": changed(PAYMENT, lambda r: r.update(salt="00" * 16)),
    "a later time": changed(PAYMENT, lambda r: r.update(complete_until="2099-01-01T00:00:00.000Z")),
    "a time added to an older receipt": changed(RELEASED, lambda r: r.update(complete_until="2099")),
    "a reviewer's call answered by its client": answered_late(),
    "a reworded record": doctored(reworded),
    "a wrong proof": doctored(lambda r: r["records"][0]["proof"].reverse()),
    "a vote left out": doctored(lambda r: r["records"].pop(3)),
    "the edit left out": doctored(lambda r: r["records"].pop(2)),
    "the decision left out": doctored(lambda r: r["records"].pop(0)),
    "a record twice": doctored(lambda r: r["records"].insert(3, r["records"][3])),
    "no records": doctored(lambda r: r["records"].clear()),
    "another call's record": doctored(
        lambda r: r["records"].append(json.loads(LEDGER.receipt("x-1"))["records"][1])
    ),
    "no policy": doctored(lambda r: r["policies"].clear()),
    "another policy": doctored(lambda r: r["policies"].update(dict.fromkeys(r["policies"], "YQ=="))),
    "another checkpoint": doctored(lambda r: r.update(checkpoint=busy_ledger().checkpoint)),
    "the retired key's checkpoint": doctored(lambda r: r.update(checkpoint=LEDGER.head.checkpoint(KEY))),
    "no rotation": doctored(lambda r: r["rotations"].clear()),
    "a second run": Ledger(*edited_payment(), outcome("payment")).receipt("payment"),
}


@pytest.mark.parametrize("key", [KEY, NEXT_KEY])
def test_a_receipt_tells_its_calls_story_under_either_key(key):
    report = verify_receipt(PAYMENT, trusted_key=key.public)
    assert (report.ok, report.status, report.approvers, report.outcome) == (
        True,
        "claimed",
        ["bob", "carol"],
        "ok",
    )
    assert (report.policy["rule"], len(report.records), report.key_source) == ("payments", 7, "auditor")


def test_a_receipt_is_small_and_shows_no_other_call_and_no_argument():
    assert len(PAYMENT) < 12_000
    assert not any(text in PAYMENT for text in (b"read-", b"capped", "Zoë".encode()))


def test_another_ledgers_receipt_fails_against_the_auditors_key():
    assert verify_receipt(PAYMENT, trusted_key=OTHER_KEY.public).problem.code == "wrong_key"


@pytest.mark.parametrize("call_id, args, standing, _", CLAIMS)
def test_claimed_arguments_pass_only_if_they_were_released(call_id, args, standing, _):
    report = verify_receipt(LEDGER.receipt(call_id), args=args)
    assert (report.args, report.ok) == (standing, standing == "released")


@pytest.mark.parametrize("name", FORGERIES)
def test_a_doctored_receipt_fails(name):
    assert not verify_receipt(FORGERIES[name]).ok


def test_a_receipt_survives_an_editor():
    assert verify_receipt(b"\xef\xbb\xbf" + PAYMENT.replace(b"\n", b"\r\n")).ok


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"{}", PAYMENT[:-9], changed(PAYMENT, lambda r: r.update(v=3))], ids=range(5)
)
def test_what_is_no_receipt_is_bad_input(data):
    with pytest.raises(InvalidInput, match="not a Custos receipt"):
        verify_receipt(data)


@pytest.fixture(scope="module")
def page(browser):
    with browser.new_context(offline=True) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.goto(CHECKER.as_uri())
        yield page
    assert faults == []


def verdicts(page, receipt, key="", args=""):
    """What the page says, as (tone, text) pairs."""
    page.fill("#key", key)
    page.fill("#args", args)
    page.set_input_files(
        "#receipt", {"name": "receipt.json", "mimeType": "application/json", "buffer": receipt}
    )
    page.wait_for_selector("#verdict p")
    return [(line.get_attribute("class"), line.inner_text()) for line in page.locator("#verdict p").all()]


def test_the_page_verifies_from_a_file_and_says_whose_key_it_used(page):
    for key, tone in (
        (KEY.public_b64, "good"),
        (NEXT_KEY.fingerprint, "good"),
        (OTHER_KEY.public_b64, "bad"),
        ("", "warn"),
    ):
        assert verdicts(page, PAYMENT, key)[0][0] == tone
    assert "approved by bob, carol" in page.inner_text("#details")


def test_both_accept_a_record_that_states_a_root(page):
    receipt = Ledger(*reads(ROOT_EVERY // 2)).receipt(f"read-{ROOT_EVERY // 2 - 1}")
    assert b"prev_root" in receipt and verify_receipt(receipt).ok
    assert verdicts(page, receipt, KEY.public_b64)[0][0] == "good"


WORDINGS = [
    (REJECTED, True, "rejected by dan; votes in favour: alice"),
    (answered_late(by="user"), True, "approved by (the user), as the client reported"),
    (RELEASED, False, "can't show that no record was taken out"),
    (LEDGER.receipt("held", complete_until=None), False, "pending, as far as this receipt goes"),
]


def test_the_command_and_the_page_say_who_decided_and_what_a_receipt_cannot_show(page):
    for receipt, whole, words in WORDINGS:
        report = verify_receipt(receipt, trusted_key=KEY.public)
        printed = "\n".join(describe(report))
        assert report.ok and words in printed and ("PERHAPS INCOMPLETE" not in printed) == whole
        assert verdicts(page, receipt, KEY.public_b64)[0][0] == ("good" if whole else "warn")
        assert words in page.inner_text("main")


def test_the_page_judges_claimed_arguments_alike(page):
    for call_id, args, standing, words in CLAIMS:
        tone, text = verdicts(page, LEDGER.receipt(call_id), args=json.dumps(args, indent=1))[1]
        assert words in text and (tone == "good") == (standing == "released")
    assert "duplicate" in verdicts(page, PAYMENT, args='{"amount": 1, "amount": 500, "to": "Zoë"}')[1][1]


def test_the_page_refuses_the_same_forgeries(page):
    for name, receipt in {**FORGERIES, "junk": b"\xff\0", "null": b"null"}.items():
        assert [tone for tone, _ in verdicts(page, receipt, KEY.public_b64)] == ["bad"], name
        assert page.is_hidden("#details")


def test_the_page_shows_an_agents_text_as_text(page):
    verdicts(page, Ledger(decision("a", "<img src=x>\u202e")).receipt("a"))
    assert "<img src=x>⟨U+202E⟩" in page.inner_text("#details")
    assert page.locator("img").count() == 0
