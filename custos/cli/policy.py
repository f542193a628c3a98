"""`custos policy`: the subcommands that need no server."""

import argparse
import json
import sys

import msgspec

from custos.policy import PolicyError, json_schema, lint, load_policy_file, run_tests, starters
from custos.text import one_line
from custos.tools.drafting import draft
from custos.tools.known import KnownTool, from_listings
from custos.tools.mistakes import mistakes


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos policy",
        description="Work on policy files.",
        epilog="With an installation there are also `custos policy publish FILE` and `custos policy list`.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    linter = commands.add_parser("lint", help="report errors, and warn of rules that can't be reached")
    linter.add_argument("files", nargs="+", metavar="FILE")
    linter.add_argument("--strict", action="store_true", help="fail on warnings too")
    linter.add_argument("--json", action="store_true", help="print the problems as JSON")
    linter.add_argument("--config", metavar="FILE", help="also check rules against these MCP servers' tools")
    linter.set_defaults(run=_lint)

    drafter = commands.add_parser("draft", help="print a first policy for the tools of MCP servers")
    drafter.add_argument("--config", required=True, metavar="FILE", help="a file with `mcpServers`")
    drafter.add_argument("--id", default="mcp-tools", help="the policy's id (default: mcp-tools)")
    drafter.set_defaults(run=_draft)

    tester = commands.add_parser("test", help="run a policy's `tests:`")
    tester.add_argument("files", nargs="+", metavar="FILE")
    tester.set_defaults(run=_test)

    starter = commands.add_parser("starter", help="print a starter policy, or list them")
    starter.add_argument("name", nargs="?", choices=list(starters()))
    starter.set_defaults(run=_starter)

    commands.add_parser("schema", help="print the JSON Schema, for editors").set_defaults(run=_schema)

    options = parser.parse_args(argv)
    return options.run(options)


def _lint(options: argparse.Namespace) -> int:
    report, failed = [], False
    tools = _tools(options.config) if options.config else []
    for file in options.files:
        with open(file, "rb"):  # a file that isn't there is bad usage, not a failed check
            pass
        try:
            policy = load_policy_file(file)
            severity, problems = "warning", lint(policy) + mistakes(policy, tools)
        except PolicyError as error:
            severity, problems = "error", error.problems
        failed |= bool(problems) and (severity == "error" or options.strict)
        report += [{"severity": severity, **msgspec.structs.asdict(problem)} for problem in problems]
        if options.json:
            continue
        for problem in problems:
            print(
                one_line(f"{problem.source}:{problem.line}:{problem.column}: {severity}: {problem.message}")
            )
            print(one_line(f"  hint: {problem.hint}"))
        if not problems:
            print(one_line(f"{file}: ok, {policy.id} {policy.hash}"))
    if options.json:
        print(json.dumps(report, indent=2))
    return int(failed)


def _test(options: argparse.Namespace) -> int:
    failed = False
    for file in options.files:
        results = run_tests(load_policy_file(file))
        failures = [result for result in results if not result.passed]
        for failure in failures:
            print(one_line(f"{file}:{failure.line}: FAILED {failure.name}: {failure.message}"))
        summary = f"{len(results) - len(failures)} passed, {len(failures)} failed" if results else "no tests"
        print(one_line(f"{file}: {summary}"))
        failed |= bool(failures)
    return int(failed)


def _tools(config: str) -> list[KnownTool]:
    """Start the servers of a config file, and return their tools."""
    from custos.mcp.gateway.inventory import list_tools

    return from_listings(list_tools(config))


def _draft(options: argparse.Namespace) -> int:
    sys.stdout.write(draft(_tools(options.config), options.id))
    return 0


def _starter(options: argparse.Namespace) -> int:
    sys.stdout.write(
        starters()[options.name] if options.name else "".join(f"{name}\n" for name in starters())
    )
    return 0


def _schema(options: argparse.Namespace) -> int:
    print(json.dumps(json_schema(), indent=2))
    return 0
