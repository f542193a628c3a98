"""A run of faults on one installation: load, break, wait for recovery, check. Then an audit of the whole."""

import random
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from custos import Gate
from tests.faults import promises
from tests.faults.faults import FAULTS, upgrade
from tests.faults.followers import Receiver
from tests.faults.history import History
from tests.faults.installation import CHECKOUT, Installation
from tests.faults.load import PATIENCE, UPGRADE_PATIENCE, Load, Round
from tests.support.instance import eventually, unique

#: How long the ledger may take to catch up with what clients were told, once they have all been answered.
SETTLE_SECONDS = 45
#: After these, the receiver and `custos tail` must catch up at once. After the others, by the audit.
FEED_FAULTS = ("kill_pushing_worker", "kill_tail", "upgrade")
ADD_WEBHOOK = """
from approvals.notifications.actions import add_destination
add_destination("listener", kind="webhook", address=url, group=None, by=BY)
"""


@dataclass
class Report:
    fault: str
    detail: str
    calls: int
    #: From the end of the fault until every caller had its answer and all of it was sealed.
    recovery_seconds: float
    findings: list[str]


def plan(profile, count, seed, only=()):
    """Every kind in a shuffled order, again and again, each with a seed of its own."""
    dice, kinds, chosen = random.Random(seed), list(only or FAULTS[profile]), []
    while len(chosen) < count:
        chosen += dice.sample(kinds, len(kinds))
    return [(kind, dice.getrandbits(32)) for kind in chosen[:count]]


def source_at(commit, folder):
    folder.mkdir()
    source = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=source, cwd=folder, check=True)
    return folder


@contextmanager
def trial(profile, *, log=None, mount=True, commit=None):
    """With `commit`, the installation begins on that version, and the first fault must be `upgrade`."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="custos-faults-")))
        folder.chmod(0o755)  # PostgreSQL may run as another user.
        code = source_at(commit, folder / "old") if commit else CHECKOUT
        site = Installation(folder, profile, mount=mount, code=code)
        site.log = Path(log or site.log)
        webhook = stack.enter_context(Receiver())
        load = Load(stack.enter_context(site), UPGRADE_PATIENCE if commit else PATIENCE)
        site.python(ADD_WEBHOOK, url=webhook.url)
        stack.callback(load.close)
        if not commit:
            site.follow()
        yield Trial(profile, site, load, webhook)


class Trial:
    def __init__(self, profile, site, load, webhook):
        self.profile, self.site, self.load, self.webhook = profile, site, load, webhook
        self.history, self.chain = History(), promises.Chain()
        self._first_token_key = self._token_key()

    def _token_key(self):
        return (self.site.home / "keys" / "token.pub").read_text()

    def inject(self, kind, seed):
        dice, inject = random.Random(seed), {**FAULTS[self.profile], "upgrade": upgrade}[kind]
        with Round(self.load, seed, old_sdk=kind == "upgrade") as running:
            eventually(lambda: running.under_way, timeout=PATIENCE)
            time.sleep(dice.uniform(0.1, 0.4))
            detail = inject(self.site, dice, running.history)
            if not self.site.tail:
                self.site.follow()
            healed = time.monotonic()
        history = running.history
        findings = []
        if self.load.patience != PATIENCE:
            if time.monotonic() > healed + PATIENCE:
                findings.append("recovery: callers waited too long after the upgrade")
            self.load.close()
            self.load.connect(PATIENCE)
        findings += [*self._unrecovered(running), *self._settle(history)]
        self.site.control("prune", "")  # Not sooner, or an upgrade could outlast the calls that wait for it.
        recovery = time.monotonic() - healed
        self.history.extend(history)
        findings += self.chain.check(history) + self._leaks()
        tokens = [each.token for each in history.attempts[-len(self.site.webs) :]]
        findings += self.chain.check_tokens(tokens, self._token_key(), self._first_token_key)
        findings += self._feeds(at_least=len(self.chain.lines) * (kind in FEED_FAULTS))
        return Report(kind, detail, len(history.attempts), recovery, findings)

    def _unrecovered(self, running):
        """Every process must be back at work: one that is stuck could hide behind its twin."""
        site = self.site
        if ended := [process for process in site.processes if not process.alive]:
            yield from (f"recovery: {process} ended by itself" for process in ended)
            site.revive()
        if not site.tail.alive:
            yield "recovery: custos tail ended by itself"
            site.tail.start()
        for sign in [*site.controls.glob("sent-*"), *site.controls.glob("took-*")]:
            sign.unlink()
        key = self.load.keys[0]
        for web in site.webs:
            with Gate.connect(f"http://127.0.0.1:{web.port}", key, timeout=PATIENCE) as gate:
                running.attempt(gate, key, True, "read", random.Random(0), token=True)

        def at_work():
            signs = [f"{sign}-{pid}" for pid in site.worker_pids() for sign in ("sent", "took")]
            return signs and all((site.controls / sign).exists() for sign in signs)

        try:
            eventually(at_work, timeout=PATIENCE)
        except AssertionError:
            yield "recovery: a worker no longer sends or takes tasks"

    def _read_ledger(self):
        lines, found = promises.whole_ledger(self.site.lines(), self.site.archive_file)
        if lines[: len(self.chain.lines)] != self.chain.lines:
            found.append("5: records changed after they were read")
        return found + self.chain.extend(lines[len(self.chain.lines) :])

    def _settle(self, history):
        start, deadline, broken = len(self.chain.lines), time.monotonic() + SETTLE_SECONDS, []
        while True:
            [(last,)] = self.site.rows("SELECT COALESCE(MAX(id), 0) FROM ledger_waiting")
            sql = f"SELECT 1 FROM ledger_waiting WHERE id <= {last} LIMIT 1"
            while (behind := self.site.rows(sql)) and time.monotonic() < deadline:
                time.sleep(0.1)
            broken += [each for each in self._read_ledger() if each not in broken]
            found = promises.check_calls(history, self.chain.lines[start:])
            if not (found or behind) or time.monotonic() > deadline:
                return broken + found + ["recovery: sealing does not catch up"] * len(behind)
            time.sleep(0.2)

    def _feeds(self, at_least):
        site, found = self.site, []
        for name, follower in {"the receiver": site.receiver, "custos tail": site.tail}.items():
            began = nudged = time.monotonic()
            while True:
                received = follower.lines()  # Before the ledger, which then holds them all.
                if self.chain.check_feed(name, received):
                    found += self._read_ledger()
                lacking = self.chain.check_feed(name, received, at_least=at_least)
                if (
                    not lacking
                    or self.chain.check_feed(name, received)
                    or time.monotonic() > began + PATIENCE
                ):
                    break
                if follower is site.receiver and time.monotonic() > nudged + 3:
                    site.skip_feed_pause()
                    nudged = time.monotonic()
                time.sleep(0.3)
            found += lacking
        return found

    def _leaks(self):
        found = [
            f"4: a secret went to {name} in clear" for name, relay in self.site.relays.items() if relay.leaked
        ]
        found += promises.check_secrecy("a notification", b"".join(self.webhook.bodies))
        return found + promises.check_secrecy("the log", self.site.log.read_bytes())

    def audit(self):
        """The whole history against a real export, which must verify, and must not once it is damaged."""
        export = self.site.folder / unique("export")
        self.site.run("export", export, *["--archive", self.site.archives] * self.site.archives.exists())
        lines = (export / "ledger.jsonl").read_bytes().splitlines()
        whole = promises.Chain()
        found = whole.extend(lines) + whole.check(self.history)
        found += promises.check_calls(self.history, lines, whole=True)
        if lines[: len(self.chain.lines)] != self.chain.lines:
            found.append("5: records changed after they were read")
        found += self._read_ledger() + self._feeds(at_least=len(lines))
        if len(whole.gaps) > len(self.history.restores):
            found.append("5: the ledger has more gaps than there were restores")
        if not self.webhook.bodies:
            found.append("4: no notification came, so none was checked")
        for path in [*export.rglob("*"), *self.site.home.rglob("*")]:
            if path.is_file() and not path.name.startswith("."):
                found += promises.check_secrecy(path.name, path.read_bytes())
        return found + list(self._verify(export, lines))

    def _verify(self, export, lines):
        kept = shutil.copy(export / "ledger.checkpoint", self.site.folder / "kept.checkpoint")
        command = [
            "verify",
            "--ledger",
            export / "ledger.jsonl",
            "--pub",
            export / "ledger.pub",
            "--since",
            kept,
        ]
        done = self.site.run(*command, "--replay", check=False)
        self.verdict = done.stdout + done.stderr
        if done.returncode:
            yield f"5: the export does not verify: {self.verdict}"
        if self.history.restores and "gap" not in self.verdict.lower():
            yield "5: verify does not show the gap"
        at = random.Random(len(lines)).randrange(1, len(lines) - 2)
        before, (this, following), after = lines[:at], lines[at : at + 2], lines[at + 2 :]
        for damage, damaged in {
            "changed": [*before, this.replace(b'"ts":"2', b'"ts":"1'), following, *after],
            "dropped": [*before, following, *after],
            "reordered": [*before, following, this, *after],
            "cut-off": before,
        }.items():
            (export / "ledger.jsonl").write_bytes(b"\n".join([*damaged, b""]))
            if self.site.run(*command, check=False).returncode != 1:
                yield f"5: a {damage} record is not detected"
