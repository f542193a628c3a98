"""One run of the hook: from its options and the host's JSON to what it prints and its exit status.

Hosts run the tool after most exit statuses but 2, so every failure before a tool must end in that one.
"""

import argparse
import functools
import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from custos.call import User
from custos.errors import CustosError, InvalidInput, Unavailable
from custos.hooks import masking
from custos.hooks.client import BLOCK, STDERR, STDOUT
from custos.hooks.events import Event, Kind, Reply
from custos.hooks.forks import root_session
from custos.hooks.gates import Gates
from custos.hooks.hosts import HOSTS, Host
from custos.hooks.session import Session
from custos.hooks.settings import WAIT_SECONDS, Options, runs_the_hook
from custos.hooks.terminal import printable, write_to_terminal
from custos.mcp.output import read_output
from custos.protocol import strictjson

#: What is said when an event of a kind fails, and the exit status.
_FAILURES: dict[Kind, tuple[str, int]] = {
    "before": ("Custos could not judge this call: {}. The tool did not run.", BLOCK),
    "after": ("The tool ran, but Custos could not check its output: {}.", BLOCK),
    # Words that are not noted only vouch for nothing.
    "prompt": ("Custos could not note this prompt: {}.", 1),
    "fork": ("Custos could not note that this session is a fork: {}.", BLOCK),
    "other": ("Custos could not read this event: {}.", 1),
}


class Stopped(BaseException):
    """Raised wherever the hook is waiting, so that the gate withdraws its card on the way out."""


class Process(ABC):
    """The process that the host started. It is this one, or the helper's client."""

    env: Mapping[str, str]
    cwd: str
    parent: int

    @abstractmethod
    def read(self) -> bytes:
        """Return all of its stdin."""

    @abstractmethod
    def write(self, stream: int, data: bytes) -> None:
        """Write to its stdout or stderr, at once."""

    def has_ended(self) -> bool:
        return False


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `custos hook` and `custos install` share."""
    add = parser.add_argument
    add("--policy", metavar="FILE", help="decide on this machine, with no Custos server")
    add("--ledger", metavar="FILE", help="with a local policy (default: ledger.jsonl in CUSTOS_HOME)")
    add(
        "--wait",
        metavar="SECONDS",
        type=seconds,
        default=WAIT_SECONDS,
        help="wait this long for a reviewer, then withdraw the call (default: %(default)g)",
    )
    add(
        "--user",
        metavar="NAME",
        type=_user_name,
        help="the person that calls are made for (default: your login name, or with a server nobody)",
    )
    add("--answer-prompts", action="store_true", help="let an allow also answer the host's own prompt")


def seconds(text: str) -> float:
    if not 0 <= float(text) <= 86400:
        raise argparse.ArgumentTypeError("takes 0 to 86400 seconds")
    return float(text)


def _user_name(text: str) -> str:
    try:
        return msgspec.convert({"id": text.strip()}, User).id
    except msgspec.ValidationError:
        raise argparse.ArgumentTypeError("takes an account's name or address") from None


@functools.lru_cache(64)
def parse_options(argv: tuple[str, ...]) -> Options:
    parser = argparse.ArgumentParser(
        prog="custos hook",
        description="Gate a coding agent's tools. Without --policy, it uses CUSTOS_URL and CUSTOS_KEY.",
    )
    parser.add_argument("host", choices=list(HOSTS))
    parser.add_argument(
        "--print-settings", action="store_true", help="print the host's settings for the hook"
    )
    parser.add_argument("--no-helper", action="store_true", help="handle the event in this process")
    parser.add_argument("--retry", action="store_true", help=argparse.SUPPRESS)
    add_options(parser)
    options = Options(**vars(parser.parse_args(argv)))
    if options.ledger and not options.policy:
        parser.error("--ledger needs --policy")
    return options


def run(options: Options, process: Process, gates: Gates) -> int:
    """Handle the event on the process's stdin, and return its exit status."""
    wait_until = time.monotonic() + options.wait
    kind: Kind = "before"
    try:
        data = process.read()
        given = read_output(data)
        if not isinstance(given, dict):
            raise InvalidInput("expected a hook event as a JSON object on stdin")
        host = HOSTS[options.host]
        if host.name == "claude-code" and "cursor_version" in given:  # Cursor runs Claude Code's hooks too.
            host = HOSTS["cursor"]
        kind = host.kind(given)
        if kind == "before" and options.retry:  # It may be on the ledger already, or on a card.
            raise Unavailable("its helper process gave no reply")
        if kind == "before":  # Output may be any text. What is about to run must read one way only.
            given = strictjson.loads(data, max_depth=strictjson.MAX_DEPTH + 1)
        event = host.read(given, process.env)
        if host.name != options.host and _has_own_hook(host, event, process.env):
            reply = Reply()
        else:
            reply = _handle(event, host, _anchored(options, process), process, gates, wait_until)
        _print(process, host.write(event, reply))
        return 0
    except BaseException as problem:
        text = _failure_text(kind, problem)
        with suppress(OSError):
            process.write(STDERR, text.encode(errors="replace") + b"\n")
            if kind == "before":
                _print(process, HOSTS[options.host].failure(text))
        return _FAILURES[kind][1]


def _failure_text(kind: Kind, problem: BaseException) -> str:
    known = isinstance(problem, (CustosError, OSError, Stopped))  # Others' text may quote the arguments.
    return _FAILURES[kind][0].format(problem if known else f"an internal error ({type(problem).__name__})")


def _handle(
    event: Event, host: Host, options: Options, process: Process, gates: Gates, wait_until: float
) -> Reply:
    def tell(text: str) -> None:
        """Show the developer a line while the hook still runs."""
        if line := host.progress(text):
            _print(process, line)
        else:
            write_to_terminal(process.parent, text)

    def seconds_left() -> float:
        return 0 if process.has_ended() else max(0, wait_until - time.monotonic())

    if event.kind == "other":
        return Reply()
    event.session = root_session(event)
    session = Session(event.session, host, options, process.env, lambda: gates.use(options, process.env))
    if event.kind == "before":
        reply = session.before(event, tell, seconds_left)
    elif event.kind == "after":
        reply = _after(event, host, session)
    else:
        (session.note_prompt if event.kind == "prompt" else session.note_fork)(event)
        reply = Reply()
    if reply.for_developer and not host.has_system_messages:
        tell(reply.for_developer)
        return msgspec.structs.replace(reply, for_developer="")
    return reply


def _after(event: Event, host: Host, session: Session) -> Reply:
    """Report a tool's output, and have its secrets masked even if that report fails."""
    output = session.masked(event.output)
    if output is event.output:
        return session.after(event)
    try:
        reply = session.after(event)
    except BaseException as problem:
        reply = Reply(for_developer=_failure_text("after", problem))
    if host.can_replace_output(event):
        reply.output, reply.for_model = output, f"{reply.for_model} {masking.NOTICE}".strip()
    else:
        leak = (
            f"The model has read a secret in the output of {event.tool}, which {host.title} let no hook mask."
        )
        reply.for_developer = f"{reply.for_developer}\n{printable(leak)}".strip()
    return reply


def _anchored(options: Options, process: Process) -> Options:
    """The hook starts wherever the model last changed to, and relative paths must not move with it."""
    folder = process.env.get("CLAUDE_PROJECT_DIR") or process.cwd
    policy, ledger = (
        path and os.path.join(folder, os.path.expanduser(path)) for path in (options.policy, options.ledger)
    )
    return options._replace(policy=policy, ledger=ledger)


def _has_own_hook(host: Host, event: Event, env: Mapping[str, str]) -> bool:
    """Tell whether the host's own settings run the hook for this event as well. It is handled only once."""
    try:
        entries = json.loads(host.settings_path(env).read_bytes())["hooks"][event.name]
        return any(runs_the_hook(entry["command"]) and "matcher" not in entry for entry in entries)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _print(process: Process, value: dict[str, Any]) -> None:
    if value:
        process.write(STDOUT, json.dumps(value).encode() + b"\n")
