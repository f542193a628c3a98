"""`custos install` adds the hook to the settings of the coding agents on this machine."""

import argparse
import os
import sys

from custos.errors import InvalidInput
from custos.evidence.local_ledger import ledger_path
from custos.gate import Gate
from custos.home import client_home, ensure_home, write_durably
from custos.hooks.context import server_url
from custos.hooks.gates import RETRY_SECONDS
from custos.hooks.hosts import HOSTS, Host
from custos.hooks.install import SettingsChange, hosts_on_this_machine
from custos.hooks.invocation import add_options
from custos.hooks.settings import Options, hook_command
from custos.mcp.gateway.install import move_behind_gateway
from custos.policy import load_policy_file, starters
from custos.stored_login import KEY_FILE, LOGIN_FILE, server_and_key, stored_login


def main(argv: list[str]) -> int:
    parser = host_parser(
        "install",
        "Gate the coding agents on this machine: by the server of `custos login`, or the one that "
        "CUSTOS_URL and CUSTOS_KEY name, or without one by the coding-agent starter.",
    )
    add_options(parser)
    given = parser.parse_args(argv)
    hosts = given.hosts or ([] if given.mcp else hosts_on_this_machine())
    if not (hosts or given.mcp):
        raise InvalidInput(f"no coding agent was found here; name one of {', '.join(HOSTS)}")
    home = client_home(os.environ)
    os.environ["CUSTOS_HOME"] = str(home)
    url, key = os.environ.get("CUSTOS_URL"), os.environ.get("CUSTOS_KEY")
    login = None if given.policy else stored_login(home)
    is_personal = login is not None and login.is_for(server_url(os.environ) if key else url)
    if is_personal and key:
        raise InvalidInput("the hook would use your personal key: unset CUSTOS_KEY, or run `custos logout`")
    if login and is_personal:
        url = os.environ["CUSTOS_URL"] = login.url
    uses_server = bool(url or key) and not given.policy
    if not uses_server and not given.policy and (home / KEY_FILE).exists():
        raise InvalidInput(
            "the hook here uses a server: set CUSTOS_URL to keep that, or first run `custos uninstall`"
        )
    policy = None if uses_server else given.policy or str(home / "policy.yaml")
    needs_starter = policy is not None and not given.policy and not os.path.exists(policy)
    if uses_server:
        if given.ledger:
            parser.error("--ledger is for a local policy, but CUSTOS_URL or CUSTOS_KEY names a server")
        # With a wrong address or key, the hook would block every call.
        with Gate.connect(*server_and_key(os.environ, home), timeout=RETRY_SECONDS, transport="http") as gate:
            gate.check("custos install")
    elif policy and not needs_starter:
        load_policy_file(policy)

    plan = SettingsChange(home)
    for host in hosts:
        options = Options(host.name, policy, given.ledger, given.wait, given.answer_prompts, given.user)
        plan.set_hook(host, hook_command(options, server_url(os.environ)))
    for file in given.mcp:
        move_behind_gateway(plan, file, policy=policy, ledger=given.ledger, url=server_url(os.environ))
    if not confirm(plan, given):
        return 0 if given.dry_run else 1
    ensure_home()
    if needs_starter:
        write_durably(home / "policy.yaml", starters()["coding-agent"].encode())
    if uses_server and key:
        write_durably(home / KEY_FILE, key.encode())
    plan.apply()
    gated = [*(host.title for host in hosts), *(f"the MCP servers of {file}" for file in given.mcp)]
    print(f"Custos gates {', '.join(gated)}. Restart any that is running.")
    if policy:
        print(f"Policy: {policy}\nLedger: {ledger_path(given.ledger)}")
    else:
        print(f"The agent's key is kept in {home / (LOGIN_FILE if is_personal else KEY_FILE)}.")
    return 0


def host_parser(command: str, description: str) -> argparse.ArgumentParser:
    """Return a parser with the options that installing and uninstalling share."""
    parser = argparse.ArgumentParser(prog=f"custos {command}", description=description)
    add = parser.add_argument
    add(
        "hosts",
        nargs="*",
        type=_host,
        metavar="HOST",
        help=f"{', '.join(HOSTS)} (default: all that are found)",
    )
    add(
        "--mcp",
        metavar="FILE",
        action="append",
        default=[],
        help="move the MCP servers of this client's file behind the gateway, or back",
    )
    add("-y", "--yes", action="store_true", help="make the change without asking")
    add("--dry-run", action="store_true", help="only show the change")
    return parser


def _host(name: str) -> Host:
    if name not in HOSTS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(HOSTS)}")
    return HOSTS[name]


def confirm(plan: SettingsChange, given: argparse.Namespace) -> bool:
    """Show the change, and return whether to make it."""
    print(plan.diff() or "The hosts' settings need no change.")
    if given.dry_run or given.yes or not plan.changes:
        return not given.dry_run
    if not sys.stdin.isatty():
        raise InvalidInput("nothing was changed: there is no terminal to ask on, so add --yes")
    print("Make this change? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() in ("y", "yes"):
        return True
    print("Nothing was changed.")
    return False
