"""A scripted agent. Its calls go through the real gate; its tools only print."""

import textwrap
import threading
import time
from typing import Any

from custos.errors import CustosError
from custos.gate import Gate
from custos.text import one_line

Step = tuple[str, dict[str, Any]]

ROUTINE: list[Step] = [
    ("search_orders", {"query": "damaged in transit"}),
    ("read_file", {"path": "/workspace/refund-policy.md"}),
    ("read_file", {"path": "/workspace/.env"}),
    ("refund_order", {"order": "A-1041", "amount": 18.5, "currency": "EUR"}),
    ("drop_table", {"name": "orders"}),
]
HELD: list[Step] = [
    ("refund_order", {"order": "A-1042", "amount": 480, "currency": "EUR", "note": "Screen arrived cracked"}),
    (
        "edit_file",
        {
            "path": "/workspace/refund-policy.md",
            "old_string": "Refunds are open for 14 days.\nShipping is not refunded.",
            "new_string": "Refunds are open for 30 days.\nShipping is not refunded.",
        },
    ),
    (
        "send_email",
        {
            "to": "customer@example.com",
            "subject": "Your order A-1042",
            "body": "Hello,\n\nwe are sorry about the screen. A refund is on its way.\n\nThe support team",
        },
    ),
]
SECONDS_BEFORE_ASKING_AGAIN = 20


def play(gate: Gate) -> None:
    for step in ROUTINE:
        _ask(gate, step)
    for step in HELD:
        threading.Thread(target=_keep_asking, args=(gate, step), daemon=True).start()
        time.sleep(0.1)


def _keep_asking(gate: Gate, step: Step) -> None:
    try:
        for round_number in range(50):
            # A new session each time, or a denial would be remembered and no new card would come.
            _ask(gate.session(f"ticket-{1042 + round_number}"), step)
            time.sleep(SECONDS_BEFORE_ASKING_AGAIN)
    except CustosError as error:
        print(f"  agent stopped: {error}", flush=True)


def _ask(gate: Gate, step: Step) -> None:
    tool, args = step
    result = gate.authorize(tool, args, wait=0)
    if result.status == "pending":
        _say("held", tool, result.reason)
        result = gate.resume(result)
    if result.allowed:
        _say("ran", result.tool, result.args)
        gate.finish(result, "done")
    else:
        _say(result.status, tool, result.reason)


def _say(status: str, tool: str, detail: object) -> None:
    shown = textwrap.shorten(one_line(detail), 100, placeholder=" ...")
    print(f"  {status:<9}{tool:<15}{shown}\n", end="", flush=True)
