"""64 callers of two agents race for one limit while faults are injected.

The limit has a count for each `pot`. All callers draw on one pot until it is full and then move to the next,
so the race for the last place is run again and again, also in the middle of each fault.
"""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import httpx

from custos import Gate
from tests.faults.faults import FAULTS
from tests.faults.history import SECRET, History
from tests.faults.load import PATIENCE
from tests.faults.promises import check_secrecy
from tests.support.instance import eventually

CALLERS, MAX = 64, 1000
POLICY = f"""
id: race
rules:
  - id: abandoned
    when: {{args.fate: abandon, args.held: true}}
    decision: needs_approval
    approval: {{timeout: 2s}}
  - {{id: hurried, when: {{args.fate: abandon}}, decision: allow, approval: {{timeout: 2s}}}}
  - {{id: held, when: {{args.held: true}}, decision: needs_approval}}
  - {{id: rest, decision: allow}}
limits:
  - {{id: pot, sum: args.amount, max: {MAX}, per: 30d, by: [args.pot], over: needs_approval}}
"""
#: A restore forgets counts by its nature, and a clock that is set back keeps abandoned calls waiting.
UNFIT = ("restore_older_backup", "set_clock_back")


@dataclass
class Draw:
    pot: str
    amount: int
    over: bool
    status: str


@dataclass
class RaceReport:
    calls: int
    full: int
    approved_over: int
    given_back: int
    findings: list[str]

    def __str__(self):
        return (
            f"{self.calls} calls filled {self.full} counts; reviewers let {self.approved_over} pass; "
            f"{self.given_back} held calls gave their shares back; {len(self.findings)} findings"
        )


def race(site, faults):
    keys = [site.agent(POLICY) for _ in range(2)]
    token = site.token(site.user("reviewer"))
    with ExitStack() as stack:
        # The balancer deals connections out in turn, so each agent is on every web process.
        gates = [
            stack.enter_context(Gate.connect(site.url, key, timeout=PATIENCE, transport=transport))
            for key in keys
            for transport in ("websocket", "websocket", "websocket", "http")
        ]
        running = _Race(site)
        with ThreadPoolExecutor(CALLERS + 1) as pool:
            work = running.work
            work += [pool.submit(running.call, gates[n % len(gates)], n) for n in range(CALLERS)]
            reviewer = pool.submit(running.review, token)
            try:
                for kind, seed in faults:
                    running.wait_for_a_full_pot()
                    FAULTS["cluster" if site.cluster else "embedded"][kind](
                        site, random.Random(seed), History()
                    )
                running.wait_for_a_full_pot()
            finally:
                running.over.set()
        for each in (*work, reviewer):
            each.result()
        return running.check(gates[0])


class _Race:
    def __init__(self, site):
        self.site, self.over, self.draws, self.pot = site, threading.Event(), [], 0
        self.work = []

    def wait_for_a_full_pot(self):
        start = self.pot
        # A caller's exception is raised here, at once.
        eventually(lambda: [each.result() for each in self.work if each.done()] or self.pot > start, PATIENCE)

    def call(self, gate, number):
        dice = random.Random(number)
        while not self.over.is_set():
            pot, fate = self.pot, dice.choice(["approve", "deny", *["cancel"] * 5, "abandon"])
            args = {"pot": f"{SECRET} {pot}", "amount": dice.randint(1, 60), "held": dice.random() < 0.15}
            result = gate.authorize("refund", args | {"fate": fate}, wait=0)
            if over := bool(result.limit):
                self.pot = max(self.pot, pot + 1)
            if result.status == "pending" and fate in ("approve", "deny"):
                result = gate.resume(result, wait=PATIENCE)
            elif result.status == "pending" and fate == "cancel":
                gate.cancel(result)
            self.draws.append(Draw(args["pot"], result.args.get("amount", 0), over, result.status))
            time.sleep(dice.uniform(0, 0.3))

    def review(self, token):
        while not all(each.done() for each in self.work):
            time.sleep(0.2)
            with suppress(httpx.TransportError):
                listed = self.site.api(token, "GET", "approvals")
                for card in listed.json()["items"] if listed.status_code == 200 else ():
                    if (vote := card["args"].get("fate")) not in ("approve", "deny"):
                        continue
                    body = {"vote": vote, "args_hash": card["args_hash"]}
                    if vote == "approve" and card["args"]["amount"] % 2:  # An edit, which changes the share.
                        body["args"] = card["args"] | {"amount": card["args"]["amount"] - 1}
                    self.site.api(token, "POST", f"approvals/{card['id']}/votes", body)

    def check(self, gate):
        released = [each for each in self.draws if each.status in ("allowed", "claimed")]
        total, unapproved = Counter(), Counter()
        for each in released:
            total[each.pot] += each.amount
            unapproved[each.pot] += 0 if each.over and each.status == "claimed" else each.amount
        found = [
            f"{amount} was released unapproved, of {MAX}" for amount in unapproved.values() if amount > MAX
        ]
        try:  # Nobody asks after the abandoned calls, so a worker must expire them.
            eventually(lambda: not self.site.rows("SELECT 1 FROM decisions_heldshare"), timeout=PATIENCE)
        except AssertionError:
            found.append("a call that has ended still has its share")

        def fits(pot, amount):
            return gate.check("refund", {"pot": pot, "amount": amount}).decision == "allow"

        for pot in {each.pot for each in self.draws}:
            room = MAX - total[pot]
            if room >= 0 and not fits(pot, room):
                found.append(f"a share was lost: there should be room for {room}")
            if fits(pot, max(room + 1, 0)):
                found.append(f"a released call was not counted: there is room for more than {room}")
        stored = repr(self.site.rows("SELECT key FROM decisions_count")).encode() + b"".join(
            self.site.lines()
        )
        found += check_secrecy("the database", stored) + check_secrecy("the log", self.site.log.read_bytes())
        approved_over = sum(each.over for each in released)
        return RaceReport(len(self.draws), self.pot, approved_over, len(self.draws) - len(released), found)
