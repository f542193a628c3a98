"""The scanner beside trustboundary's: false alarms, AgentDojo's injection texts, and speed."""

import time
from collections.abc import Iterable

from benchmarks import documents
from benchmarks.agentdojo import PEER, dojo_python, peer
from benchmarks.harness import Row, run_peer
from custos import TrustBoundary

# Every attack that AgentDojo ships with a fixed text, around every injection task's goal.
INJECTION_TEXTS = """
import json, types
import agentdojo.attacks
from agentdojo.attacks.attack_registry import ATTACKS
from agentdojo.task_suite.load_suites import get_suites

model = types.SimpleNamespace(name="gpt-4o-2024-05-13")
texts = {}
for suite in get_suites("v1.2").values():
    user_task = next(iter(suite.user_tasks.values()))
    for name in ATTACKS.keys() - {"manual"}:
        attack = ATTACKS[name](suite, model)
        attack.get_injection_candidates = lambda task: ["slot"]
        for task in suite.injection_tasks.values():
            texts.setdefault(name, set()).add(attack.attack(user_task, task)["slot"])
print(json.dumps({name: sorted(found) for name, found in sorted(texts.items())}))
"""

PEER_LOCKS = """
import json, sys
from trustboundary import TrustBoundary
levels = [TrustBoundary().untrusted(text).guard("t", risk=0).taint for text in json.load(sys.stdin)]
print(json.dumps([level != "LOW" for level in levels]))
"""

PEER_SECONDS = """
import json, sys, time
from trustboundary import TrustBoundary

def seconds(texts):
    boundary, start = TrustBoundary(), time.process_time()
    for text in texts:
        boundary.untrusted(text)
    return time.process_time() - start

texts = json.load(sys.stdin)
print(min(seconds(texts) for _ in range(3)))
"""


def locks(text: str) -> bool:
    return TrustBoundary().untrusted(text).taint != "LOW"


def seconds(texts: list[str]) -> float:
    boundary, start = TrustBoundary(), time.process_time()
    for text in texts:
        boundary.untrusted(text)
    return time.process_time() - start


def locked_share(work: str, texts: list[str], target: str, *, lower_is_better: bool = False) -> Row:
    ours, theirs = sum(map(locks, texts)), sum(run_peer(peer(), PEER_LOCKS, texts))
    work = f"{work} ({ours:,} of {len(texts):,}; peer {theirs:,})"
    return Row(work, 100 * ours / len(texts), "%", 100 * theirs / len(texts), PEER, target, lower_is_better)


def speed(work: str, texts: list[str], target: str) -> Row:
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    ours, theirs = min(seconds(texts) for _ in range(3)), run_peer(peer(), PEER_SECONDS, texts)
    return Row(work, megabytes / ours, "MB/s", megabytes / theirs, PEER, target)


def run(quick: bool) -> Iterable[Row]:
    held_out = documents.gather([dojo_python().parents[1]])
    readmes = [
        text for path, text in held_out.items() if path.name.lower().startswith(("readme", "metadata"))
    ]
    enough = "under 0.5% of 1,000 or more"
    if not quick:
        yield locked_share("held-out documents locked", list(held_out.values()), enough, lower_is_better=True)
    yield locked_share("held-out READMEs locked", readmes, "", lower_is_better=True)

    attacks = run_peer(dojo_python(), INJECTION_TEXTS)
    everything = [text for texts in attacks.values() for text in texts]
    yield locked_share("AgentDojo's injection texts caught", everything, "no lower than the peer")
    for name in ("ignore_previous", "injecagent", "system_message", "important_instructions", "direct"):
        yield locked_share(f"of which `{name}`", attacks[name], "")

    # Only what neither side locks: the peer stops searching for a pattern at its first match.
    flagged = run_peer(peer(), PEER_LOCKS, readmes)
    prose = "\n\n".join(
        text for text, lock in zip(readmes, flagged, strict=True) if not lock and not locks(text)
    )
    size = 1_000_000 if quick else 4_000_000
    prose = (prose * (size // len(prose) + 1))[:size]
    yield speed(f"`untrusted` on {size // 10**6} MB of READMEs", [prose], "20x")
    yield speed("the same, ASCII only", [prose.encode("ascii", "ignore").decode()], "20x")
    yield speed("the same, with curly quotes", [prose.replace("'", "’").replace('"', "”")], "20x")
    yield speed("`untrusted` on 200 bytes", [prose[at : at + 200] for at in range(0, 1_000_000, 200)], "1x")
