"""`custos check`: judge calls against a policy file. Nothing runs and nothing is recorded."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from custos.call import TAINTS, Actor, Call
from custos.cli.progress import progress_line
from custos.errors import InvalidInput
from custos.lifecycle.sequences import Sequence
from custos.policy import Explanation, Policy, Verdict, load_policy, load_policy_file
from custos.policy.deciding import decide
from custos.policy.examples import starters
from custos.policy.explaining import Explainer
from custos.policy.shell_history import summarise
from custos.policy.shell_reasons import explain_call
from custos.policy.tool_calls import read_calls
from custos.protocol import strictjson
from custos.shell.effects import REASON
from custos.shell.transcripts import transcript_calls
from custos.text import one_line

# Without `--all`: how many rules that did not match are listed under a call, and how wide.
_SHOWN, _WIDTH = 5, 115


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="custos check", description="Judge calls against a policy file.")
    parser.add_argument("--policy", metavar="FILE", help="with --transcripts, the default is coding-agent")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--transcripts",
        type=Path,
        metavar="DIR",
        help="count what the policy says to your past calls, in ~/.claude/projects or ~/.codex/sessions",
    )
    source.add_argument(
        "--tool-calls",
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

    if not options.policy and not options.transcripts:
        parser.error("--tool-calls needs --policy")
    policy = load_policy_file(options.policy) if options.policy else load_policy(starters()["coding-agent"])
    if options.transcripts:
        return _check_transcripts(policy, options)
    calls = _read(options.tool_calls)
    explainer = Explainer(policy, most_others=None if options.all else _SHOWN)
    by_session = policy.remembered or any(limit.per is None for limit in policy.limits)
    sequence = Sequence(policy, session="check" if by_session else None, carries_taint=False)
    verdicts, entries = [], []
    for call in calls:
        explanation = sequence.explain(call, explainer, actor=Actor(options.actor), taint=options.taint)
        verdicts.append(explanation.verdict)
        entries.append(_entry(call, explanation, options.all))
        if lines := explain_call(policy, call, options.taint, Actor(options.actor)):
            entries[-1]["effects"] = [
                effect.fields() | {"part": effect.part} for effect in policy.effects(call)
            ]
            entries[-1]["explanation"] = lines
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


def _check_transcripts(policy: Policy, options: argparse.Namespace) -> int:
    folder = options.transcripts.expanduser()
    if not folder.exists():
        raise InvalidInput(one_line(f"--transcripts: {folder} does not exist"))
    files = (
        sorted(path for path in folder.rglob("*.jsonl") if path.is_file()) if folder.is_dir() else [folder]
    )
    actor = Actor(options.actor)
    summary = summarise(policy, _past_verdicts(policy, files, options), actor=actor, taint=options.taint)
    if not any(summary["calls"].values()):
        raise InvalidInput(
            one_line(f"--transcripts: {folder} holds no tool calls in Claude Code's or Codex's .jsonl files")
        )
    if options.json:
        print(json.dumps(summary, indent=2))
        return 0
    for name, counts in (("calls", summary["calls"]), ("shell lines", summary["shell_lines"])):
        if total := sum(counts.values()):
            held, denied = counts["needs_approval"], counts["deny"]
            print(
                f"{total:,} {name}: {held:,} held ({held / total:.1%}), "
                f"{denied:,} denied ({denied / total:.1%})"
            )
    if summary["reasons"]:
        print("\nThe commonest reasons:")
    for cause in summary["reasons"][: None if options.all else 10]:
        print(f"{cause['count']:>7,}  " + one_line(f"{cause['rule'] or '(default)'}: {cause['reason']}"))
        print(" " * 9 + one_line(", ".join(f"{name} {count}" for name, count in cause["programs"].items())))
    return 0


def _past_verdicts(
    policy: Policy, files: list[Path], options: argparse.Namespace
) -> Iterator[tuple[Call, Verdict]]:
    """Judges the transcripts' calls. A rule's `after` sees the earlier calls of the same transcript."""
    actor, seen = Actor(options.actor), set()
    with progress_line(len(files), "transcripts") as progress:
        for number, path in enumerate(files, 1):
            sequence = Sequence(policy, session="check", carries_taint=False) if policy.remembered else None
            for call in transcript_calls(path):
                if sequence:
                    verdict = sequence.make(call, actor=actor, taint=options.taint, approved=True).verdict
                else:
                    asked = policy.ask(call, actor)
                    verdict = decide(policy, call, actor=actor, taint=options.taint, asked=asked)
                if not call.id or call.id not in seen:  # a resumed session repeats its history
                    yield call, verdict
                seen.add(call.id)
                progress(number)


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
        "limit": verdict.limit or None,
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
        for line in entry.get("explanation", []):
            print("     " + line)
        # Under a policy on effects the lines above say why, and the other rules would bury them.
        if everything or not any(line.startswith(REASON) for line in entry.get("explanation", [])):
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
