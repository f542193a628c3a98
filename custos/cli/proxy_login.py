"""`custos proxy login` and `logout`: the gateway's sign-in to a server that needs OAuth."""

import argparse
import asyncio
from contextlib import suppress
from pathlib import Path

from custos.errors import InvalidInput
from custos.mcp.gateway import oauth
from custos.mcp.gateway.config import MOVED_FOLDER, Server, load_servers, state_folder

_USUAL_FILES = (".mcp.json", "mcp.json", ".cursor/mcp.json", ".vscode/mcp.json")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos proxy", description="Sign the gateway in to a server, or out."
    )
    parser.add_argument("action", choices=["login", "logout"])
    parser.add_argument("server", metavar="SERVER", help="its name in the file")
    parser.add_argument(
        "--config",
        metavar="FILE",
        help=f"the mcpServers file (default: one that `custos install` made, or {', '.join(_USUAL_FILES)})",
    )
    given = parser.parse_args(argv)
    server = load_servers(given.config, only=given.server)[0] if given.config else _find(given.server)
    if not server.url:
        raise InvalidInput(f"{server.name} is a stdio server, which takes its credentials from `env`")
    if given.action == "login":
        asyncio.run(oauth.login(server))
        print(f"The gateway is signed in to {server.name}.")
    else:
        how = "revoked and deleted" if asyncio.run(oauth.logout(server)) else "deleted"
        print(f"The gateway's tokens for {server.name} are {how}.")
    return 0


def _find(name: str) -> Server:
    found: dict[str, Server] = {}
    for path in (*state_folder(MOVED_FOLDER).glob("*.json"), *map(Path, _USUAL_FILES)):
        with suppress(InvalidInput):
            found |= {server.url: server for server in load_servers(path, only=name)}
    if len(found) != 1:
        raise InvalidInput(f"say which file has the server {name!r}: --config FILE")
    return found.popitem()[1]
