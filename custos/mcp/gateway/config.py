"""Reading the `mcpServers` file, as Claude, Cursor, VS Code and Gemini CLI write it."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, field

from custos.errors import InvalidInput
from custos.home import client_home
from custos.hooks import jsonc
from custos.mcp.upstream import without_key

#: Stands between a server's name and its tool's, in what clients see.
SEPARATOR = "__"
#: Where `custos install` keeps the servers that it has moved out of a client's file.
MOVED_FOLDER = "mcp-servers"
#: The key under which such a file names the client's, which its relative paths go by.
MOVED_FROM = "movedFrom"
REFERENCE = re.compile(r"\$\{(?P<name>(?:env:|input:)?[\w./-]+?)(?::-(?P<default>[^}]*))?\}")
_URL_KEYS = ("url", "serverUrl", "httpUrl")
#: Keys that only tell a client how to show a server, or how much to trust it. The policy decides that here.
_IGNORED = frozenset(
    {"name", "title", "description", "comment", "icon", "gallery", "version", "dev", "source", "timeout"}
    | {"trust", "autoApprove", "alwaysAllow", "alwaysLoad", "disabled", "enabled"}
)
_SPELLINGS = {
    "transport": "type",
    "auth": "oauth",
    "CLIENT_ID": "clientId",
    "CLIENT_SECRET": "clientSecret",
    **dict.fromkeys(_URL_KEYS, "url"),
}
_HTTP_TYPES = ("", "http", "streamable-http", "streamableHttp", "streamable_http", "sse")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+: [^\0\r\n]*", re.ASCII)
_NO_SERVERS = "expected an object `mcpServers` (or `servers`) with a server in it"


class OAuthSettings(Struct, rename="camel"):
    """A client that was registered by hand, for an authorization server that registers none itself."""

    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    scopes: list[str] | str | None = None
    callback_port: int = 0


class Server(Struct, rename="camel", forbid_unknown_fields=True):
    """One server of the file, with its variables filled in."""

    name: str
    type: str = ""
    command: str = ""
    args: list[str] = []
    #: Once the file is read, the process's whole environment.
    env: dict[str, str] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuthSettings = field(default_factory=OAuthSettings)
    #: All clients use one process, or one MCP session, and so see each other's state in it.
    shared: bool = False

    @property
    def prefix(self) -> str:
        """What goes before its tools' names. Models' APIs take only these characters."""
        return re.sub(r"[^A-Za-z0-9_-]", "-", self.name) + SEPARATOR

    def __repr__(self) -> str:
        return f"<Server {self.name}>"  # The rest may hold credentials.


def state_folder(name: str) -> Path:
    """Return a private folder of the gateway's, which is the same from any working directory."""
    return client_home(os.environ) / name


def load_servers(path: str | Path, *, only: str | None = None) -> list[Server]:
    """Return the servers that a file names, or `only` one of them. Raises `InvalidInput`."""
    path = Path(path).expanduser().absolute()
    try:
        text = path.read_bytes().decode()
    except OSError as problem:
        raise InvalidInput(f"can't read {path}: {problem.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8 text") from None
    try:
        return parse_servers(text, path.parent, os.environ, only=only)
    except InvalidInput as problem:
        raise InvalidInput(f"{path}: {problem}") from None


def parse_servers(
    text: str, folder: Path, environ: Mapping[str, str], *, only: str | None = None
) -> list[Server]:
    """Return the enabled servers in the text of a file in `folder`."""
    entries = servers_node(root := jsonc.parse(text))
    if isinstance(origin := root.value.get(MOVED_FROM), str):
        folder = Path(origin).parent
    project = folder.parent if folder.name in (".vscode", ".cursor", ".gemini") else folder
    built_in = {"USER_HOME": str(Path.home()), "WORKSPACE_FOLDER": str(project), "PATH_SEPARATOR": os.sep}
    variables = {**built_in, "WORKSPACE_FOLDER_BASENAME": project.name, **environ}
    # A credential that the file gives to one server must not reach the others through the environment.
    private = _credentials(entries.value)
    inherited = {k: v for k, v in without_key(environ) if k not in private and not k.startswith("CUSTOS_")}
    servers: list[Server] = []
    for entry in entries.children:
        name = entry.key or ""
        try:
            if only in (None, name) and _is_served(entry.value):
                servers.append(_server(name, _filled(entry.value, variables), project, inherited))
        except (InvalidInput, msgspec.ValidationError) as problem:
            raise InvalidInput(f"the server {name!r}: {str(problem).replace('`$.', '`')}") from None
    for first in servers:
        if clash := next((s for s in servers if s is not first and s.prefix.startswith(first.prefix)), None):
            raise InvalidInput(f"tools of {first.name!r} and {clash.name!r} could get one name: rename one")
    if not servers and (gateway := next(filter(is_gateway, entries.value.values()), None)):
        moved = "".join(map(str, gateway["args"][gateway["args"].index("--config") + 1 :][:1]))
        raise InvalidInput(f"its servers are behind the gateway, so give the gateway's file: {moved}")
    if not servers:
        raise InvalidInput(f"it has no enabled server {only!r}" if only else _NO_SERVERS)
    return servers


def servers_node(root: jsonc.Node) -> jsonc.Node:
    """Return the object that holds a file's servers."""
    places = (("mcpServers",), ("servers",), ("mcp", "servers"))
    found = [node for path, node in root.walk() if path in places and isinstance(node.value, dict)]
    if len(found := [node for node in found if node.value]) != 1:
        raise InvalidInput("it lists servers in two places; keep one" if found else _NO_SERVERS)
    return found[0]


def is_gateway(entry: Any) -> bool:
    """Tell whether an entry starts a gateway. In its own file it would start itself without end."""
    args = entry.get("args") if isinstance(entry, dict) else None
    return isinstance(args, list) and "proxy" in args and "--config" in args and "custos" in str(entry)


def variable_of(name: str) -> str:
    """Return the environment variable that a reference such as `${input:api-key}` is read from."""
    if name.startswith("input:"):
        return re.sub(r"\W", "_", name).upper()
    if name in ("userHome", "workspaceFolder", "workspaceFolderBasename", "pathSeparator", "/"):
        return re.sub(r"(?=[A-Z])", "_", "pathSeparator" if name == "/" else name).upper()
    return name.removeprefix("env:")


def _credentials(entries: Any) -> set[str]:
    """Return the variables that the file refers to, less those that every program needs."""
    names = {variable_of(found["name"]) for found in REFERENCE.finditer(str(entries))}
    return names - {"HOME", "PATH", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", "PWD"}


def _is_served(entry: Any) -> bool:
    if not isinstance(entry, dict):
        raise InvalidInput("expected an object with `command` or `url`")
    if not all(isinstance(entry.get(key, False), bool | None) for key in ("disabled", "enabled")):
        raise InvalidInput("`disabled` and `enabled` take true or false")
    return not (entry.get("disabled") or entry.get("enabled") is False or is_gateway(entry))


def _filled(entry: dict[str, Any], variables: Mapping[str, str]) -> dict[str, Any]:
    """Return an entry in one spelling, with the value of each reference in its place."""

    def value_of(found: re.Match[str]) -> str:
        name = variable_of(found["name"])
        value = variables.get(name)
        if found["default"] is not None:
            return value or found["default"]
        if value is None:
            raise InvalidInput(f"it uses {found[0]}, but the variable {name} is not set")
        return value

    fields = _respelled({key: value for key, value in entry.items() if key not in _IGNORED})
    if fields.get("tools") == ["*"]:
        del fields["tools"]
    if isinstance(fields.get("oauth"), dict):
        fields["oauth"] = _respelled(fields["oauth"])
    for key in ("args", "env", "headers"):  # People write a port or a switch without quotes.
        if key in fields:
            fields[key] = _mapped(fields[key], _as_text)
    return _mapped(fields, lambda leaf: REFERENCE.sub(value_of, leaf) if isinstance(leaf, str) else leaf)


def _respelled(fields: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in fields.items() if value not in (None, [], {}, "")}
    return {_SPELLINGS.get(k, k): v for k, v in given.items() if not k.startswith(("_", "$", "//"))}


def _as_text(leaf: Any) -> Any:
    return msgspec.json.encode(leaf).decode() if isinstance(leaf, int | float) else leaf


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items() if item is not None}
    return [_mapped(item, change) for item in value] if isinstance(value, list) else change(value)


def _server(name: str, fields: dict[str, Any], project: Path, inherited: dict[str, str]) -> Server:
    if not (0 < len(name) <= 256 and name.isprintable()):
        raise InvalidInput("a name takes 1 to 256 printable characters")
    if any(key.lower().endswith("tools") for key in fields):
        raise InvalidInput("the gateway takes no list of tools here: deny tools in the policy instead")
    server = msgspec.convert(fields | {"name": name}, Server)
    if bool(server.command) == bool(server.url):
        raise InvalidInput("give either `command` or `url`")
    if server.type not in (_HTTP_TYPES if server.url else ("", "stdio", "local")):
        raise InvalidInput(f"`type` must be {'http or sse' if server.url else 'stdio'}")
    if server.url:
        _check_address(server)
        return server
    server.cwd = server.cwd and str(project / os.path.expanduser(server.cwd))
    server.command = os.path.expanduser(server.command)
    if " " in server.command and not server.args and not Path(server.cwd, server.command).exists():
        try:  # Cursor takes a whole command line here.
            server.command, *server.args = shlex.split(server.command)
        except ValueError:
            raise InvalidInput("`command` is blank, or has a quote that is not closed") from None
    from_file = _env_file(project / os.path.expanduser(server.env_file)) if server.env_file else {}
    server.env = inherited | from_file | server.env
    return server


def _check_address(server: Server) -> None:
    try:
        url = urlsplit(server.url)
        is_usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise InvalidInput("`url` must start with http:// or https://")
    server.headers = {name: value.strip() for name, value in server.headers.items()}
    for name, value in server.headers.items():
        if not _HEADER.fullmatch(f"{name}: {value}"):
            raise InvalidInput(f"the header {name!r} holds characters that HTTP does not allow")


def _env_file(path: Path) -> dict[str, str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError):
        raise InvalidInput(f"can't read its `envFile`, {path}, as UTF-8 text") from None
    line = r"""(?m)^[ \t]*(?:export )?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(.*?))[ \t]*(?:[ \t]#.*)?$"""
    return {name: "".join(value) for name, *value in re.findall(line, text)}
