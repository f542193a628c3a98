"""`custos proxy`: stand in front of an MCP server."""

import argparse
import hashlib
import logging
import os
import sys
from urllib.parse import urlsplit

from custos.gate import Gate
from custos.home import ensure_home, read_secret
from custos.mcp.client_process import client_session
from custos.mcp.holds import HOLD_SECONDS
from custos.mcp.http_sessions import HttpSessions
from custos.mcp.launchers import server_id
from custos.mcp.loop_gate import OnLoopTransport, run_with_gate


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if bool(options.listen) != bool(options.upstream) or bool(command) == bool(options.upstream):
        parser.error("give either -- COMMAND, or both --listen and --upstream")
    if not options.policy and (options.ledger or options.actor_id):
        parser.error("--ledger and --actor-id need --policy; on a server, the key names the agent")
    if options.session is not None and not 0 < len(options.session) <= 256:
        parser.error("--session takes a name of 1 to 256 characters")
    if not 0 <= options.hold <= 86400:
        parser.error("--hold takes 0 to 86400 seconds")
    if command and None in (sys.stdin, sys.stdout):  # The next file opened would stand in for it.
        parser.error("standard input and output must be open")
    logging.basicConfig(format="custos proxy: %(message)s")
    logging.getLogger("custos").setLevel(logging.INFO)

    server = options.server_id or (server_id(command) if command else _host(options.upstream))
    session = options.session or (client_session() if command else "")

    async def serve(gate: Gate) -> int:
        if command:
            from custos.mcp import stdio

            return await stdio.serve(gate.session(session), command, options.hold)
        from custos.mcp import http

        secret = _session_secret(local=bool(options.policy))
        sessions = HttpSessions(gate, secret, options.hold, options.session)
        return await http.serve(sessions, options.listen, options.upstream, options.allow_origin)

    actor = options.actor_id or "agent"
    local = (
        OnLoopTransport(options.policy, options.ledger, None, actor, attest=True) if options.policy else None
    )
    return run_with_gate(serve, local, server)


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
        usage="%(prog)s [options] -- COMMAND...\n       %(prog)s [options] --listen HOST:PORT --upstream URL",
        description="Gate an MCP server's calls. Without --policy, it uses CUSTOS_URL and CUSTOS_KEY.",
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
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the stdio server to start")
    return parser
