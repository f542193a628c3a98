"""Agents on the real SDK, two reviewers on the real API, and a witness of checkpoints."""

import json
import random
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

from custos import Gate
from custos.errors import CustosError
from custos.gate.websocket import deliver_outcomes
from tests.faults.history import SECRET, Attempt, Ballot, History

POLICY = """
version: 1
id: faults
default: deny
rules:
  - {id: reads, when: {tool: [read, browse]}, decision: allow}
  - {id: one-reviewer, when: {tool: [send, deploy, withdrawn]}, decision: needs_approval}
  - {id: two-reviewers, when: {tool: pay}, decision: needs_approval, approval: {quorum: 2}}
  - {id: hurried, when: {tool: ignored}, decision: needs_approval, approval: {timeout: 1s}}
"""
#: Longer than any outage here, on a busy machine too.
PATIENCE = 120
#: The harness itself keeps every process down for an upgrade, which a busy machine can draw out for minutes.
UPGRADE_PATIENCE = 600
ENDS = {
    "read": "allowed",
    "browse": "allowed",
    "wipe": "denied",
    "deploy": "claimed",
    "withdrawn": "cancelled",
}
QUICK = ["read"] * 5 + ["wipe", "browse"]
HELD = ["send"] * 4 + ["pay"] * 2 + ["withdrawn", "ignored"]


class Load:
    """Gates stay connected from one round to the next, as a long-lived agent's would."""

    def __init__(self, installation, patience):
        self.site = installation
        self.keys = [installation.agent(POLICY) for _ in range(2)]
        self.reviewers = {name: installation.token(name) for name in map(installation.user, ["reviewer"] * 2)}
        self.connect(patience)

    def connect(self, patience):
        url, (first, second), self.patience = self.site.url, self.keys, patience
        # Each agent has several connections, so in a cluster it is on both web processes at once.
        self.callers = [
            (Gate.connect(url, key, timeout=timeout, transport=transport), key, timeout == patience, tools)
            for key, timeout, transport, tools in [
                (first, patience, "websocket", QUICK),
                (first, patience, "websocket", HELD),
                (second, patience, "websocket", QUICK),
                (second, patience, "websocket", HELD),
                (first, patience, "http", QUICK + HELD),
                (second, 0.5, "websocket", QUICK),
            ]
        ]

    def close(self):
        for gate, *_ in self.callers:
            gate.close()


class Round:
    """The load around one fault. `deploy` calls are held before it and approved only after it."""

    def __init__(self, load, seed, old_sdk=False):
        self.load, self.site, self.seed = load, load.site, seed
        self.history = History()
        self._healed, self._over = threading.Event(), threading.Event()
        self._pool = ThreadPoolExecutor(16)
        self._standing, self._old_sdk = set(), old_sdk

    def __enter__(self):
        start, callers = self._pool.submit, self.load.callers
        self._agents = [start(self._keep_calling, n, *caller) for n, caller in enumerate(callers)]
        self._agents += [start(self.attempt, *callers[n][:3], "deploy", random.Random(n)) for n in (1, 4)]
        if self._old_sdk:
            self._agents.append(start(self._call_from_old_sdk, dict(self.site.client_env)))
        self._others = [start(self._review, *reviewer) for reviewer in self.load.reviewers.items()]
        self._others.append(start(self._witness))
        return self

    def __exit__(self, failure, *_):
        self._healed.set()
        try:
            if failure:
                return
            for agent in self._agents:
                agent.result(3 * PATIENCE)
            deliver_outcomes()
        finally:
            self._over.set()
        for other in self._others:
            other.result()
        self._pool.shutdown()

    @property
    def under_way(self):
        return len(self._standing) >= 2 + self._old_sdk

    def _keep_calling(self, number, gate, key, patient, tools):
        dice = random.Random(f"{self.seed} {number}")
        while not self._healed.wait(dice.uniform(0, 0.04)):
            self.attempt(gate, key, patient, dice.choice(tools), dice)

    def _begin(self, key, patient, tool, dice):
        trace = uuid.uuid4().hex
        args = {"note": f"{SECRET} {trace}", "amount": dice.randrange(1000)}
        if tool == "read" and dice.random() < 0.02:  # Another process settles these.
            args["padding"] = "x" * 2**20
        attempt = Attempt(trace, tool, args, patient, ENDS.get(tool), time.monotonic(), key=key)
        self.history.attempts.append(attempt)
        return attempt

    def _call_from_old_sdk(self, env):
        attempt = self._begin(self.load.keys[0], True, "deploy", random.Random(self.seed))
        call = [self.site.url, attempt.key, attempt.tool, attempt.args, attempt.trace, self.load.patience]
        command = [sys.executable, "-P", Path(__file__).with_name("old_agent.py")]
        done = subprocess.run(
            command,
            input=json.dumps(call),
            env=env,
            capture_output=True,
            text=True,
            timeout=2 * self.load.patience,
        )
        vars(attempt).update({"error": done.stderr} if done.returncode else json.loads(done.stdout))
        attempt.ended = time.monotonic()

    def attempt(self, gate, key, patient, tool, dice, **options):
        attempt = self._begin(key, patient, tool, dice)
        try:
            self._call(gate, key, attempt, dice.random() < 0.1, **options)
        except CustosError as error:
            attempt.error = f"{type(error).__name__}: {error}"
        attempt.ended = time.monotonic()
        return attempt

    def _call(self, gate, key, attempt, fails, **options):
        result = gate.authorize(attempt.tool, attempt.args, wait=0, trace_id=attempt.trace, **options)
        attempt.call_id, attempt.salt, attempt.decision = result.id, result.salt, result.decision
        # A clock that is set back delays an expiry by as much, so no caller waits for one for ever.
        give_up = time.monotonic() + {"withdrawn": 0, "ignored": 2}.get(attempt.tool, 2 * self.load.patience)
        while result.status == "pending" and time.monotonic() < give_up and not self._over.is_set():
            result = gate.resume(result, wait=2)
        if result.status == "pending" and not gate.cancel(result):
            result = gate.resume(result, wait=PATIENCE)
        attempt.status, attempt.token = result.status, result.token
        if not result.allowed:
            return
        attempt.runs.append((result.args, "error" if fails else "ok"))
        gate.finish(result, f"{SECRET} came of it", error=fails)
        for _ in range(2 if attempt.tool == "browse" else 0):
            attempt.taint = gate.session(attempt.trace).taint("low", f"a page on {SECRET}", suspicious=1)
        if result.status == "claimed":
            with suppress(httpx.TransportError):
                rival = self.site.api(key, "POST", f"calls/{result.id}/claim", {"claimant": "a rival"})
                attempt.claimed_twice = rival.status_code == 200

    def _review(self, name, token):
        while not self._over.wait(0.2):
            with suppress(httpx.TransportError):
                listed = self.site.api(token, "GET", "approvals")
                for card in listed.json()["items"] if listed.status_code == 200 else ():
                    self._consider(card, name, token)

    def _consider(self, card, name, token):
        if card["tool"] == "deploy" and not self._healed.is_set():
            return self._standing.add(card["trace_id"])
        if card["tool"] in ("ignored", "withdrawn") or name in card["approved_by"]:
            return None
        # The two reviewers race, and often disagree.
        wish = random.Random(f"{self.seed} {name} {card['args']['amount']}").random()
        vote = "deny" if wish < 0.2 and card["tool"] != "deploy" else "approve"
        body = {"vote": vote, "comment": f"{SECRET}, I think", "args_hash": card["args_hash"]}
        if wish > 0.75 and not card["edited"]:
            body["args"] = card["args"] | {"amount": card["args"]["amount"] + 1}
        ballot = Ballot(card["trace_id"], name, vote, body.get("args", card["args"]))
        self.history.ballots.append(ballot)
        status = self.site.api(token, "POST", f"approvals/{card['id']}/votes", body).status_code
        ballot.counted = None if status >= 500 else status == 200
        return None

    def _witness(self):
        while not self._over.wait(0.05):
            with suppress(FileNotFoundError):
                note = (self.site.home / "sealed.checkpoint").read_text()
                self.history.checkpoints.setdefault(note, time.monotonic())
