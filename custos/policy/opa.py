"""Decisions from an OPA server's Data API."""

import os
import time
from functools import cache
from typing import Any

import msgspec

from custos.call import Decision, Text
from custos.policy.facts import Facts, as_input
from custos.policy.model import Ruling

_MAX_ANSWER_BYTES = 2**20


class _Result(msgspec.Struct):
    allow: bool | None = None
    decision: Decision | None = None
    rule: Text = ""
    reason: Text = ""


class _Answer(msgspec.Struct):
    result: bool | _Result | None = None


@cache
def _client() -> Any:
    import httpx

    # Arguments go to the policy's URL and nowhere else: through no proxy, and after no redirect.
    return httpx.Client(transport=httpx.HTTPTransport(), trust_env=False)


class Opa:
    def __init__(self, url: str, timeout: float = 2) -> None:
        self.url, self.timeout = url, timeout

    def __call__(self, facts: Facts) -> Ruling:
        status, body = self._post(msgspec.json.encode({"input": as_input(facts)}))
        if status != 200:
            return Ruling("deny", "", f"OPA answered with status {status}")
        result = msgspec.json.decode(body, type=_Answer).result
        if isinstance(result, bool):
            result = _Result(allow=result)
        if result is None or (result.allow is None and result.decision is None):
            return Ruling("deny", "", "OPA's decision is undefined")
        decision = result.decision or "allow"
        if result.allow is False and decision == "allow":
            decision = "deny"
        return Ruling(decision, result.rule[:256], result.reason or f"{decision} by OPA")

    def _post(self, content: bytes) -> tuple[int, bytes]:
        headers = {"Content-Type": "application/json"}
        if token := os.environ.get("CUSTOS_OPA_TOKEN"):
            headers["Authorization"] = f"Bearer {token}"
        client, body = _client(), b""
        deadline = time.monotonic() + self.timeout
        # Otherwise a built-in that fails is merely undefined, and a rule that denies does not fire.
        url = self.url + ("&" if "?" in self.url else "?") + "strict-builtin-errors=true"
        with client.stream("POST", url, content=content, headers=headers, timeout=self.timeout) as answer:
            for chunk in answer.iter_bytes():
                body += chunk
                if time.monotonic() > deadline or len(body) > _MAX_ANSWER_BYTES:
                    raise TimeoutError
        return answer.status_code, body
