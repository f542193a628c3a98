"""`custos check`: judge calls against a policy file. Nothing runs and nothing is recorded."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from custos.call import TAINTS, Actor, Call
from custos.errors import InvalidInput
from custos.policy import Explanation, load_policy_file
from custos.policy.explaining import Explainer
from custos.policy.tool_calls import read_calls
from custos.protocol import strictjson
from custos.text import one_line

# Without `--all`: how many rules that did not match are listed under a call, and how wide.
_SHOWN, _WIDTH = 5, 115


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="custos check", description="Judge calls against a policy file.")
    parser.add_argument("--policy", required=True, metavar="FILE")
    parser.add_argument(
        "--tool-calls",
        required=True,
        metavar="JSON|@FILE",
        help="a call or a list, in Custos', cascade's or OpenAI's shape; @- reads standard input",
    )
    parser.add_argument("--actor", default="agent", help="the agent's name (default: agent)")
    parser.add_argument(
        "--taint", default="clean", choices=TAINTS, help="the session's taint (default: clean)"
    )
    parser.add_argument("--all", action="store_true", help="list every rule that was tried")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(argv)

    policy = load_policy_file(options.policy)
    calls = _read(options.tool_calls)
    explainer = Explainer(policy, most_others=None if options.all else _SHOWN)
    verdicts, entries = [], []
    for call in calls:
        explanation = explainer.explain(call, actor=Actor(options.actor), taint=options.taint)
        verdicts.append(explanation.verdict)
        entries.append(_entry(call, explanation, options.all))
    if policy.format == "cascade":
        from custos.selection import mark_selected

        chosen = mark_selected(policy, calls, verdicts)
        for entry, selected in zip(entries, chosen, strict=True):
            entry["selected"] = selected
    if options.json:
        print(json.dumps(entries, indent=2))
    else:
        _print_table(entries, options.all)
    return 0


def _read(given: str) -> list[Call]:
    if given == "@-":
        text = sys.stdin.buffer.read()
    else:
        text = Path(given[1:]).read_bytes() if given.startswith("@") else os.fsencode(given)
    try:
        # The list, the call and OpenAI's `function` stand above the arguments.
        return read_calls(strictjson.loads(text, max_depth=strictjson.MAX_DEPTH + 3))
    except InvalidInput as error:
        hint = f" (for a file, write @{given})" if os.path.isfile(given) else ""
        raise InvalidInput(one_line(f"--tool-calls: {error}{hint}")) from None


def _entry(call: Call, explanation: Explanation, everything: bool) -> dict[str, Any]:
    verdict, steps = explanation.verdict, explanation.steps
    misses = [at for at, step in enumerate(steps) if step.outcome == "no_match"]
    # Rules about other tools say the least, so they are the first to be left out.
    misses.sort(key=lambda at: steps[at].detail.startswith("it needs that tool "))
    hidden = set() if everything else set(misses[_SHOWN:])
    entry = {
        "id": call.id,
        "tool": verdict.tool,
        "decision": verdict.decision,
        "rule": verdict.rule,
        "reason": verdict.reason,
        "risk": verdict.risk,
        "args": verdict.args if verdict.rewritten else None,
        "advised": verdict.advised,
        "approval": verdict.approval,
        "steps": [step for at, step in enumerate(steps) if at not in hidden],
        "steps_left_out": len(hidden) + explanation.passed_over or None,
    }
    return msgspec.to_builtins({key: value for key, value in entry.items() if value is not None})


def _print_table(entries: list[dict[str, Any]], everything: bool) -> None:
    rows = [("#", "TOOL", "DECISION", "RULE", "REASON")]
    for number, entry in enumerate(entries, 1):
        decision = entry["decision"] + (", selected" if entry.get("selected") else "")
        rule = one_line(entry["rule"] or "(default)")
        rows.append((str(number), one_line(entry["tool"]), decision, rule, one_line(entry["reason"])))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, entry in zip(rows, [{}, *entries], strict=True):
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
        _print_steps(entry, everything)


def _print_steps(entry: dict[str, Any], everything: bool) -> None:
    for step in entry.get("steps", []):
        if step["outcome"] != "default":
            line = one_line(
                f"{step['rule'] or 'then'} ({step['outcome'].replace('_', ' ')}): {step['detail']}"
            )
            print("     " + (line if everything or len(line) <= _WIDTH else line[: _WIDTH - 3] + "..."))
    if left_out := entry.get("steps_left_out"):
        print(f"     {left_out} more did not match (--all lists them)")
