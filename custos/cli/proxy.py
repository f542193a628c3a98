"""`custos proxy`: stand in front of an MCP server, or of several."""

import argparse
import asyncio
import hashlib
import logging
import os
import sys
from functools import partial
from urllib.parse import urlsplit

from custos.allocator import serve_reads_from_the_heap
from custos.gate import Gate
from custos.gate.transport import Transport
from custos.home import client_home, ensure_home, read_secret
from custos.mcp.client_process import client_session
from custos.mcp.holds import HOLD_SECONDS
from custos.mcp.http_sessions import HttpSessions
from custos.mcp.launchers import server_id
from custos.mcp.loop_gate import OnLoopTransport, run_with_transport
from custos.stored_login import server_and_key

#: Under the ten seconds in which some clients must have the handshake.
LIST_SECONDS = 8.0
IDLE_SECONDS = 900.0
MAX_PROCESSES = 100
_USAGE = """%(prog)s [options] -- COMMAND...
       %(prog)s [options] --listen HOST:PORT --upstream URL
       %(prog)s [options] --config FILE [--listen HOST:PORT]
       %(prog)s login|logout SERVER [--config FILE]"""


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.command[:1] in (["login"], ["logout"]) and "--" not in argv:
        from custos.cli import proxy_login

        return proxy_login.main([*options.command, *(["--config", options.config] if options.config else [])])
    if options.command[:1] == ["--"]:
        del options.command[0]
    if problem := _problem_with(options):
        parser.error(problem)
    logging.basicConfig(format="custos proxy: %(message)s")
    logging.getLogger("custos").setLevel(logging.INFO)

    serve_reads_from_the_heap()
    serve = partial(_serve_one, options)
    if options.config:
        from custos.mcp.gateway.config import load_servers

        serve = partial(_serve_several, options, load_servers(options.config))
        if options.listen and not options.policy:  # Each client brings its own key.
            return asyncio.run(serve(None))
    if options.policy:
        actor = options.actor_id or "agent"
        return run_with_transport(serve, OnLoopTransport(options.policy, options.ledger, None, actor, True))
    _take_stored_key()
    return run_with_transport(serve, None)


def _problem_with(options: argparse.Namespace) -> str:
    forms = [options.command, options.upstream, options.config]
    if sum(map(bool, forms)) != 1 or (not options.config and bool(options.listen) != bool(options.upstream)):
        return "give either -- COMMAND, or both --listen and --upstream, or --config"
    if not options.policy and (options.ledger or options.actor_id):
        return "--ledger and --actor-id need --policy; on a server, the key names the agent"
    if options.config and options.server_id:
        return "--server-id is for one server; with --config, the file names them"
    if options.config and options.listen and options.user and not options.policy:
        return "--user is for one client; here each client's personal key names its user"
    if any(name is not None and not 0 < len(name) <= 256 for name in (options.session, options.user)):
        return "--session and --user take a name of 1 to 256 characters"
    if not 0 <= options.hold <= 86400:
        return "--hold takes 0 to 86400 seconds"
    if not (options.list_timeout > 0 and options.idle > 0 and options.max_processes > 0):
        return "--list-timeout, --idle and --max-processes take a number above 0"
    if not options.listen and None in (sys.stdin, sys.stdout):  # The next file opened would stand in for it.
        return "standard input and output must be open"
    return ""


def _take_stored_key() -> None:
    """Without CUSTOS_KEY, use the stored key, so that no client's settings hold it."""
    url, os.environ["CUSTOS_KEY"] = server_and_key(os.environ, client_home(os.environ))
    if url:
        os.environ["CUSTOS_URL"] = url


async def _serve_one(options: argparse.Namespace, transport: Transport) -> int:
    server = options.server_id or (server_id(options.command) if options.command else _host(options.upstream))
    gate = Gate(transport, server=server).with_defaults(user=options.user)
    if options.command:
        from custos.mcp import stdio

        return await stdio.serve(
            gate.session(options.session or client_session()), options.command, options.hold
        )
    from custos.mcp import http

    sessions = HttpSessions(gate, _session_secret(local=bool(options.policy)), options.hold, options.session)
    return await http.serve(sessions, options.listen, options.upstream, options.allow_origin)


async def _serve_several(options: argparse.Namespace, servers: list, transport: Transport | None) -> int:
    from custos.mcp.gateway.backends import Pool
    from custos.mcp.gateway.client import Settings
    from custos.mcp.gateway.sessions import Agent

    agent = Agent(transport, options.hold, user=options.user) if transport else None
    if agent and not options.listen:
        from custos.mcp.gateway import stdio

        settings = Settings(Pool(servers), options.list_timeout)
        return await stdio.serve(settings, agent, options.session or client_session())
    from custos.mcp.gateway import http
    from custos.mcp.gateway.keys import Caller

    return await http.serve(
        Settings(Pool(servers, options.max_processes), options.list_timeout, is_remote=True),
        Caller(agent, _session_secret(local=True)) if agent else None,
        listen=options.listen,
        origins=options.allow_origin,
        hold_seconds=options.hold,
        idle_seconds=options.idle,
        session=options.session,
    )


def _host(url: str) -> str:
    try:
        return urlsplit(url).netloc.rpartition("@")[2] or "upstream"
    except ValueError:
        return "upstream"


def _session_secret(*, local: bool) -> bytes:
    """The same after a restart and in every copy of the proxy, so that a client can't shed its taint."""
    if local:
        return read_secret(ensure_home() / "proxy.key", create=True)
    return hashlib.sha256(b"custos proxy sessions\0" + os.environ["CUSTOS_KEY"].strip().encode()).digest()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="custos proxy",
        usage=_USAGE,
        description="Gate MCP servers' calls. Without --policy, it uses CUSTOS_KEY, or else your login.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    # A client's settings start the proxy without a shell, which would have expanded `~`.
    add(
        "--policy",
        metavar="FILE",
        type=os.path.expanduser,
        help="decide in this process, with no Custos server",
    )
    add(
        "--ledger",
        metavar="FILE",
        type=os.path.expanduser,
        help="with --policy (default: ledger.jsonl in CUSTOS_HOME)",
    )
    add("--actor-id", metavar="ID", help="with --policy: the agent's name (default: agent)")
    add("--server-id", metavar="ID", help="the upstream's name (default: its program, or its host and port)")
    add("--session", metavar="NAME", help="the session of every call (default: one for each client)")
    add("--user", metavar="ID", help="the person whom the calls are made for")
    add(
        "--hold",
        metavar="SECONDS",
        type=float,
        default=HOLD_SECONDS,
        help='wait this long for a reviewer, then answer "call again" (default: %(default)g)',
    )
    add("--listen", metavar="HOST:PORT", help="serve Streamable HTTP here")
    add("--upstream", metavar="URL", help="the Streamable HTTP endpoint to stand in front of")
    add(
        "--allow-origin",
        metavar="URL",
        action="append",
        default=[],
        help="also accept this Origin and its Host",
    )
    add("--config", metavar="FILE", help="serve all the servers of this mcpServers file as one")
    for name, kind, default, text in (
        ("--list-timeout", float, LIST_SECONDS, "with --config: seconds that a list waits for a slow server"),
        (
            "--idle",
            float,
            IDLE_SECONDS,
            "with --config and --listen: stop a server after this many idle seconds",
        ),
        ("--max-processes", int, MAX_PROCESSES, "with --config and --listen: stdio servers that may run"),
    ):
        add(name, metavar="N", type=kind, default=default, help=f"{text} (default: %(default)g)")
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the stdio server to start")
    return parser
