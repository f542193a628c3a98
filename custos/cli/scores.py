"""`custos scores`: what a DecisionPipeline has learned."""

import argparse
import json
from pathlib import Path

from custos.errors import InvalidInput
from custos.selection.learning import report
from custos.selection.store import Store, scores_path
from custos.text import one_line


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="custos scores", description="Report or reset learned scores.")
    parser.add_argument("action", nargs="?", choices=["report", "reset"], default="report")
    parser.add_argument("tool", nargs="?", help="only this tool")
    parser.add_argument("--store", type=Path, metavar="DIR", help="the Store's folder (default: CUSTOS_HOME)")
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_intermixed_args(argv)
    path = scores_path(options.store)
    if not path.exists():
        raise InvalidInput(f"no scores in {path.parent}; change folder, set CUSTOS_HOME or pass --store")
    store = Store(path.parent)
    if options.action == "reset":
        return _reset(store, options.tool, options.json)
    learned = report(store)
    if options.tool is not None:
        for part in ("scores", "selections"):
            learned[part] = {tool: value for tool, value in learned[part].items() if tool == options.tool}
    if options.json:
        print(json.dumps(learned, indent=2))
        return 0
    print(f"{'score':>7}  {'selected':>8}  tool")
    for tool in learned["scores"] | learned["selections"]:
        score, selected = learned["scores"].get(tool, 0.0), learned["selections"].get(tool, 0)
        print(f"{score:+7.3f}  {selected:8}  {one_line(tool)}")
    print(f"outcomes: {learned['total_feedback']}, average reward: {learned['average_reward']:+.3f}")
    return 0


def _reset(store: Store, tool: str | None, as_json: bool) -> int:
    cleared = store.reset_scores(tool)
    store.reset_counts(tool)
    if tool is None:
        store.reset_rewards()
    print(json.dumps({"reset": cleared}) if as_json else f"scores reset: {cleared}")
    return 0
