"""`custos session clear` lets the developer lift a local session's taint, after a scanner hit."""

import argparse
import getpass
import os
import sys

from custos.errors import Forbidden, NotFound
from custos.evidence.local_ledger import ledger_path
from custos.gate.local import clear_session
from custos.home import client_home
from custos.hooks.hosts import HOSTS

#: Hosts set these for the commands that their model runs, some of which do get a terminal.
_AGENT_VARIABLES = ("CLAUDECODE", "CODEX_THREAD_ID", "GEMINI_CLI", "COPILOT_CLI", "OPENCODE", "CURSOR_AGENT")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos session",
        description="Make a session of a local hook clean again. With a server, use its Sessions page.",
    )
    parser.add_argument("verb", choices=["clear"])
    parser.add_argument("host", choices=list(HOSTS))
    parser.add_argument("session", help="the session's id, from the hook's message")
    parser.add_argument("--ledger", metavar="FILE", help="the hook's --ledger, if it has one")
    given = parser.parse_args(argv)
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or any(map(os.environ.get, _AGENT_VARIABLES)):
        raise Forbidden("only a person can clear a session: run this in a terminal, outside the agent")
    os.environ["CUSTOS_HOME"] = str(client_home(os.environ))
    ledger = ledger_path(given.ledger)
    if not ledger.exists():
        raise NotFound(f"there is no ledger at {ledger}; give the hook's CUSTOS_HOME or --ledger")
    print("The model still holds what it read, and may act on it. A new session would not.")
    print("Type `clear` to trust this session again: ", end="", flush=True)
    if sys.stdin.readline().strip() != "clear":
        print("Nothing was changed.")
        return 1
    level = clear_session(given.session, ledger, actor=given.host, by=getpass.getuser())
    if level == "clean":
        raise NotFound(f"{ledger} has no tainted {HOSTS[given.host].title} session with that id")
    print(f"The session is clean again. Its taint was {level}.")
    return 0
