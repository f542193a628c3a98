"""`custos apply`. It acts through the admin API, here or on another machine."""

import re
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from custos.cli.admin import Api, duration, remark, remote_answer
from custos.cli.apply_folder import read_folder
from custos.errors import InvalidInput
from custos.text import one_line

HELP = "Make the server match a folder of policies, agents and groups: all of it, or nothing."
MARKS = {"same": " ", "removed": "-", "added": "+"}


def main(argv: list[str]) -> int:
    parser = ArgumentParser("custos apply", description=HELP)
    add_arguments(parser)
    _apply(remote_answer, **vars(parser.parse_args(argv)))
    return 0


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument(
        "--dry-run", action="store_true", help="change nothing; print the diff and a preview on recent calls"
    )
    parser.add_argument(
        "--since", type=duration, default="7d", metavar="7d", help="how far back the preview looks"
    )
    parser.add_argument("--markdown", action="store_true", help="format the report for a pull request")
    parser.add_argument(
        "--prune", action="store_true", help="delete unlisted groups, and revoke unlisted agents' keys"
    )
    parser.add_argument("--show-keys", action="store_true", help="print the keys of new agents")
    parser.add_argument("--note", default="", help="why, for each changed policy's history")
    parser.set_defaults(act=_apply)


def _apply(api: Api, folder: Path, markdown: bool, since: int, **options: Any) -> None:
    if not since:
        raise InvalidInput("--since needs a period above zero, such as 24h")
    asked = {name: options[name] for name in ("dry_run", "prune", "show_keys", "note")}
    done = api("POST", "apply", **read_folder(folder), **asked, preview_seconds=since)
    report = "\n".join(map(one_line, _report(done, options["dry_run"])))
    if markdown:  # No text in a policy can close a fence that is longer than its own backticks.
        fence = "`" * max(map(len, re.findall("`+", report) + ["``"])) + "`"
        report = f"{fence}diff\n{report}\n{fence}"
    print(report)
    added = any((each["kind"], each["action"]) == ("agent", "add") for each in done["changes"])
    if added and not (options["dry_run"] or options["show_keys"]):
        remark("New agents' keys are not shown. To get one, run `custos agent key NAME --overlap 0`.")


def _report(done: dict[str, Any], dry_run: bool) -> Iterator[str]:
    for change in done["changes"]:
        yield f"{change['action']} {change['kind']} {change['name']}: {change['summary']}"
        if change["key"]:
            yield f"  key: {change['key']}"
        if dry_run and change["kind"] == "policy":
            yield from _diff(change)
            yield from _preview(change["preview"])
            yield ""
    yield from (f"warning: {warning}" for warning in done["warnings"])
    changes, tests = _count(len(done["changes"]), "change"), _count(done["tests"], "test")
    if not done["changes"]:
        yield f"{tests} passed. The server matches the folder already."
    elif dry_run:
        yield f"{tests} passed. Dry run: {changes} would be made."
    else:
        yield f"{tests} passed. Made {changes}."


def _diff(change: dict[str, Any]) -> Iterator[str]:
    if not change["diff"]:
        yield "The text is the same, apart from line ends or a byte order mark."
    for name, lines in change["diff"]:
        yield f"@@ {name or change['name']} @@"
        for kind, _, text in lines:
            yield "@@ ... @@" if kind == "gap" else MARKS[kind] + text.expandtabs()


def _preview(found: dict[str, Any] | None) -> Iterator[str]:
    if found is None:
        yield "Preview: not made, since it took too long. Use the editor's, or a shorter --since."
        return
    if not found["calls"]:
        yield "Preview: no calls were made under this policy in the period."
        return
    calls = ("the newest " if found["cut"] else "") + _count(found["calls"], "call")
    unknown = f", and {found['unknown']} can't be judged without their arguments" if found["unknown"] else ""
    shadow = " In shadow mode these decisions are only advice." if found["shadow"] else ""
    yield f"Preview: of {calls}, {found['flips']} would change{unknown}.{shadow}"
    for group in found["groups"]:
        causes = [f"{kind} {group[kind]}" for kind in ("rule", "limit") if group[kind]]
        why = "; ".join([*causes, *group["details"], *(["not certain"] if group["is_unknown"] else [])])
        flip = f"{group['tool']}: {group['before']} -> {group['after']}"
        yield f"{group['count']:>7}  {flip}" + (f" ({why})" if why else "")
    if rest := found["flips"] + found["unknown"] - sum(group["count"] for group in found["groups"]):
        yield f"{rest:>7}  other calls"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
