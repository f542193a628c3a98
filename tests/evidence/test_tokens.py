import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from custos.evidence.tokens import UNCHECKED, BadToken, UsedTokens, issue_token, verify_token
from custos.protocol.canonical import canonical, sha256
from tests.evidence.samples import KEY, OTHER_KEY

ARGS = {"path": "näme", "count": 2**63, "share": 1.0}


def token(signer=KEY, span_id="s", **options):
    return issue_token(
        signer, trace_id="t", span_id=span_id, tool="read", args_hash=sha256(canonical(ARGS)), **options
    )


def refusal(text, tool="read", args=ARGS, **options):
    try:
        verify_token(text, KEY.public_b64 + "\n", tool=tool, args=args, **options)
    except BadToken as error:
        return error.code


def test_a_token_releases_its_own_call_however_the_arguments_are_spelt():
    assert refusal(token(), args={"share": 1, "count": 2**63, "path": "näme"}) is None
    assert token(at=1000) == token(at=1000)


def test_tool_arguments_expiry_and_key_are_all_checked():
    assert refusal(token(), tool="write") == "wrong_tool"
    for other in None, {}, {**ARGS, "count": 2**63 + 1}, {"x": float("nan")}:
        assert refusal(token(), args=other) == "wrong_args"
    assert refusal(token(at=time.time() - 301)) == "expired"
    assert refusal(token(OTHER_KEY)) == "bad_signature"
    assert refusal(token(), tool=UNCHECKED, args=UNCHECKED) is None


@pytest.mark.parametrize("text", [None, 5, "", "custos:v1:", "custos:v1:é.é", "custos:v1:" + "A" * 10**6])
def test_anything_else_is_refused(text):
    assert refusal(text) in ("malformed", "bad_signature")


def test_a_token_has_one_spelling():
    text = token()
    for at, character in enumerate(text):
        assert refusal(text[:at] + chr(ord(character) + 1) + text[at + 1 :])
    assert refusal(text + "==")


def test_of_many_uses_at_once_one_passes():
    used, text = UsedTokens(), token()
    assert refusal(text, tool="write", first_use=used) == "wrong_tool"
    with ThreadPoolExecutor(8) as pool:
        assert (
            sorted(map(str, pool.map(lambda _: refusal(text, first_use=used), range(20))))
            == ["None"] + ["used"] * 19
        )
    assert refusal(token(at=time.time() + 1), first_use=used) == "used"
    assert refusal(token(span_id="another"), first_use=used) is None


def test_a_release_that_was_signed_again_after_a_rotation_counts_as_used():
    used = UsedTokens()
    assert refusal(token(), first_use=used) is None
    with pytest.raises(BadToken, match="used before"):
        verify_token(token(OTHER_KEY), OTHER_KEY.public, tool="read", args=ARGS, first_use=used)


def test_used_tokens_are_forgotten_once_they_have_expired(monkeypatch):
    used, later = UsedTokens(), time.time() + 1000
    assert refusal(token(), first_use=used) is None
    monkeypatch.setattr(time, "time", lambda: later)
    assert refusal(token(), first_use=used) is None
