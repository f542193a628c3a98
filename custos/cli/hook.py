"""`custos hook claude-code`: gate Claude Code's tools.

Claude Code runs the tool after any exit status but 2, so every failure here must end in that one.
"""

import argparse
import gc
import json
import os
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from custos.errors import CustosError
from custos.home import home_path
from custos.hooks.settings import CLIENT_HOME, GRACE_SECONDS, WAIT_SECONDS, claude_code_settings

if TYPE_CHECKING:
    from custos.gate import Gate

BLOCK = 2
#: How long an unreachable server is tried. Somebody is watching a terminal meanwhile.
RETRY_SECONDS = 5
LAST_SECONDS = 4
SIGNALS = (signal.SIGALRM, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class _Stopped(BaseException):
    """Raised wherever the hook is waiting, so that the gate withdraws its card on the way out."""


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.ledger and not options.policy:
        parser.error("--ledger needs --policy")
    if not 0 <= options.wait <= 86400:
        parser.error("--wait takes 0 to 86400 seconds")
    if options.print_settings:
        print(json.dumps(claude_code_settings(_command(options), options.wait), indent=2))
        return 0
    if sys.stdin and sys.stdin.isatty():
        parser.error("Claude Code runs this command; --print-settings shows how to set that up")
    # The process lives for a tenth of a second. Collecting garbage, now or at its exit, only adds to that.
    gc.disable()
    try:
        return _run(options)
    except BaseException:  # A signal that came while another failure was being reported.
        return BLOCK
    finally:
        gc.freeze()


def _run(options: argparse.Namespace) -> int:
    wait_until, name = time.monotonic() + options.wait, "PreToolUse"
    for number in SIGNALS:
        signal.signal(number, _stop)
    signal.setitimer(signal.ITIMER_REAL, options.wait + GRACE_SECONDS)
    try:
        from custos.hooks import claude_code

        event = claude_code.read_event(sys.stdin.buffer.read())
        name = event.hook_event_name
        # The hook starts wherever the model last changed to, and relative paths must not move with it.
        os.chdir(os.environ.get("CLAUDE_PROJECT_DIR") or ".")
        if output := claude_code.handle(event, lambda session: _gate(options, session), wait_until):
            print(json.dumps(output), flush=True)
        return 0
    except BaseException as problem:
        # Other exceptions' text may quote the arguments.
        known = isinstance(problem, (CustosError, OSError, _Stopped))
        cause = str(problem) if known else f"an internal error ({type(problem).__name__})"
        if name == "UserPromptSubmit":  # Words that are not noted only vouch for nothing.
            return _fail(f"Custos could not note this prompt: {cause}.", 1)
        if name == "PreToolUse":
            return _fail(f"Custos could not judge this call: {cause}. The tool did not run.", BLOCK)
        return _fail(f"The tool ran, but Custos could not check its output: {cause}.", BLOCK)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _fail(text: str, status: int) -> int:
    with suppress(OSError):
        os.write(2, text.encode(errors="replace") + b"\n")
    return status


def _stop(number: int, _: object) -> NoReturn:
    for each in SIGNALS:
        signal.signal(each, lambda *_: os._exit(BLOCK))
    signal.setitimer(signal.ITIMER_REAL, LAST_SECONDS)
    raise _Stopped("its deadline passed" if number == signal.SIGALRM else "the hook was stopped")


def _gate(options: argparse.Namespace, session: str) -> "Gate":
    from custos.gate import Gate

    if options.policy:
        host = options.host
        return Gate.local(
            options.policy, options.ledger, actor=host, session=session, server=host, attest=False
        )
    return Gate.connect(session=session, server=options.host, timeout=RETRY_SECONDS, transport="http")


def _command(options: argparse.Namespace) -> list[str]:
    """This command, such that it means the same in any folder and under any PATH."""
    home = home_path() if os.environ.get("CUSTOS_HOME") else os.path.expanduser(CLIENT_HOME)
    words = ["env", f"CUSTOS_HOME={home}"]
    if not options.policy and (url := os.environ.get("CUSTOS_URL")):
        words.append(f"CUSTOS_URL={url}")
    # -P: a `custos` or `json` module in the project's folder must not stand in for ours.
    words += [sys.executable, "-P", "-m", "custos", "hook", options.host]
    if options.policy:
        from custos.policy import load_policy_file

        load_policy_file(options.policy)  # Its faults are better heard now than at every call.
        words += ["--policy", os.path.abspath(options.policy)]
    if options.ledger:
        words += ["--ledger", os.path.abspath(options.ledger)]
    return words if options.wait == WAIT_SECONDS else [*words, "--wait", f"{options.wait:g}"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="custos hook",
        description="Gate Claude Code's tools. Without --policy, it uses CUSTOS_URL and CUSTOS_KEY.",
    )
    add = parser.add_argument
    add("host", choices=["claude-code"])
    add("--print-settings", action="store_true", help="print the JSON for Claude Code's settings.json")
    add("--policy", metavar="FILE", help="decide in this process, with no Custos server")
    add("--ledger", metavar="FILE", help="with --policy (default: ledger.jsonl in CUSTOS_HOME)")
    add(
        "--wait",
        metavar="SECONDS",
        type=float,
        default=WAIT_SECONDS,
        help="wait this long for a reviewer, then withdraw the call (default: %(default)g)",
    )
    return parser
