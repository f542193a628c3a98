"""The `custos` command. Only server commands import Django."""

import io
import os
import sys
from collections.abc import Callable
from importlib import import_module

from custos import __version__
from custos.errors import CustosError, InvalidInput, RequestFailed
from custos.home import has_server_state, home_path

USAGE = """\
usage: custos COMMAND [options]        (custos COMMAND --help for more)

Run
  demo            try Custos on a throwaway instance
  serve           start the dashboard and the agent API
  worker          start a worker (cluster profile)
  approvals       list, show, approve and deny held calls
Set up
  user            add users, print their tokens
  agent           add agents, manage their keys
  policy          publish, lint and test policies
  apply           make the server match a folder of policies, agents and groups
  check           judge calls against a policy file
Gate an agent
  login           sign in, and get a personal agent key
  logout          revoke that key
  install         gate the coding agents on this machine
  uninstall       undo that
  session         clear a local session after a scanner hit
  proxy           stand in front of an MCP server
  hook            judge one event of a coding agent, or print its settings
  scores          report or reset a pipeline's learned scores
Audit
  export          write the ledger to a folder
  verify          verify a ledger
  coverage        show when the gate was watching
  bundle          write a signed archive of the ledger
  verify-bundle   verify such an archive
  receipt         write the evidence for one call
  verify-receipt  verify such a receipt
  report          write records as HTML, JSON or CSV
  tail            print the ledger's records as they are sealed
  witness         keep a server's checkpoints and detect a fork
  audit           verify the local ledger
Operate
  doctor          look for common misconfiguration
  backup          write the database and keys to one file
  restore         restore such a file, or go on past a gap (--accept-gap)
  archive         move old ledger records to signed files
  rotate-key      replace the key that signs the ledger or tokens, or the secret
  keys            wrap the key files with Vault, unwrap them, or draw a next key
"""
COMMANDS = {line.split()[0] for line in USAGE.splitlines() if line.startswith("  ")}
LIBRARY = {"check", "proxy", "hook", "scores", "verify-bundle", "verify-receipt", "witness", "audit"}
LIBRARY |= {"install", "uninstall", "session", "approvals", "login", "logout"}
#: With CUSTOS_TOKEN, these act on the server at CUSTOS_URL.
REMOTE = {"agent", "user", "apply", "tail", "export", "bundle", "receipt"}
#: These start a server, so they can't act on the wrong one.
STARTING = {"demo", "serve", "worker"}


def needs_server(command: str, rest: list[str]) -> bool:
    if command == "policy":
        return rest[:1] in (["publish"], ["list"], ["replay"])
    if command in REMOTE:
        return not os.environ.get("CUSTOS_TOKEN")
    if command in ("verify", "coverage"):
        return has_server_state() and not names_a_ledger(rest)
    return command not in LIBRARY


def names_a_ledger(rest: list[str]) -> bool:
    return any(word.partition("=")[0] == "--ledger" for word in rest)


def acts_on_an_installation(command: str, rest: list[str]) -> bool:
    return command not in STARTING and not {"-h", "--help"} & set(rest)


def refuse_if_token_is_empty(command: str, rest: list[str]) -> None:
    """Refuse to fall back on this machine's installation, as CI gives a missing secret as empty text."""
    is_empty = os.environ.get("CUSTOS_TOKEN") == ""
    if is_empty and needs_server(command, rest) and acts_on_an_installation(command, rest):
        raise InvalidInput(
            "CUSTOS_TOKEN is empty. Give it a personal token to act on the server at CUSTOS_URL. "
            "To act on this machine's installation, unset CUSTOS_TOKEN."
        )


def refuse_if_only_local(command: str, rest: list[str]) -> None:
    """Refuse a command that would act on this machine's installation, while the user names another."""
    if not acts_on_an_installation(command, rest):
        return
    if command in ("verify", "coverage") and not names_a_ledger(rest):
        advice = f"Run `custos export DIR`, then `custos {command} --ledger DIR`"
    elif needs_server(command, rest):
        advice = "Use the Ledger page" if command == "report" else "Run it on that server's machine"
    else:
        return
    raise InvalidInput(
        f"CUSTOS_TOKEN is set, but this command can't act on the server at CUSTOS_URL. {advice}. "
        "To act on this machine's installation, unset CUSTOS_TOKEN."
    )


def warn_if_url_is_unused(command: str, rest: list[str]) -> None:
    """Say which installation a command acts on, while CUSTOS_URL names a server and there is no token.

    It is not refused, since an operator's shell may have CUSTOS_URL for the agents that it starts.
    """
    is_local = not names_a_ledger(rest) if command in ("verify", "coverage") else needs_server(command, rest)
    if is_local and acts_on_an_installation(command, rest):
        why = ", since CUSTOS_TOKEN is not set" if command in REMOTE else ""
        print(f"custos: this acts on {home_path()}, not on the server at CUSTOS_URL{why}", file=sys.stderr)


def run(command: str, rest: list[str]) -> int:
    if command in ("-h", "--help", "help", "--version"):
        print(f"custos {__version__}" if command == "--version" else USAGE)
        return 0
    if command not in COMMANDS:
        print(f"custos: unknown command {command!r}\n\n{USAGE}", file=sys.stderr)
        return 2
    module = command.replace("-", "_")
    if os.environ.get("CUSTOS_TOKEN"):
        if command == "policy" and rest[:1] in (["publish"], ["list"]):
            return import_module("custos.cli.stored_policies").main(rest)
        refuse_if_only_local(command, rest)
    elif os.environ.get("CUSTOS_URL"):
        refuse_if_token_is_empty(command, rest)
        warn_if_url_is_unused(command, rest)
    if needs_server(command, rest):
        return import_module("custos_site.cli").manage(["custos", module, *rest])
    return import_module(f"custos.cli.{module}").main(rest)


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may be in any script, whatever the locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    command, *rest = sys.argv[1:] or ["--help"]
    return exit_status(lambda: run(command, rest))


def exit_status(command: Callable[[], int]) -> int:
    """Run a command, and turn its failure into a message and a status."""
    status = 0
    try:
        try:
            status = command()
        finally:
            print(end="", flush=True)
    except BrokenPipeError:  # The reader, such as `head`, has left. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return status or 141
    except (CustosError, OSError) as error:
        print(f"custos: {error}", file=sys.stderr)
        return status or (2 if isinstance(error, (RequestFailed, OSError)) else 1)
    except KeyboardInterrupt:
        return 130
    return status
