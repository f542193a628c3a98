"""Moving the servers of a client's settings behind the gateway, and back again byte for byte."""

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

from custos.errors import InvalidInput
from custos.home import client_home
from custos.hooks import jsonc
from custos.hooks.install import SettingsChange
from custos.mcp.gateway.config import (
    MOVED_FOLDER,
    MOVED_FROM,
    REFERENCE,
    is_gateway,
    parse_servers,
    servers_node,
    state_folder,
    variable_of,
)


def move_behind_gateway(
    plan: SettingsChange, file: str, *, policy: str | None, ledger: str | None, url: str | None
) -> None:
    """Plan to keep a client's servers in a file of the gateway's, and to leave it only the gateway."""
    path = _absolute(file)
    try:
        if not path.is_file():
            raise InvalidInput("there is no such file")
        text = _with_servers_back(path)  # So installing again takes in the servers that were added since.
        node = servers_node(jsonc.parse(text))
        servers = text[node.value_start : node.end]
        kept = f'{{\n  "{MOVED_FROM}": {json.dumps(str(path))},\n  "mcpServers": {servers}\n}}\n'
        variables = _references(node.value)
        # Only the client may know their values, so for this check any value stands in.
        stand_ins = {
            name: "http://host" if "UR" in name else "1" for name in variables if "FOLDER" not in name
        }
        parse_servers(kept, path.parent, stand_ins | dict(os.environ))
    except InvalidInput as problem:
        raise InvalidInput(f"the servers of {path} can't be moved: {problem}") from None
    options = ["--config", str(_kept_path(path))]
    for option, value in (("--policy", policy), ("--ledger", ledger)):
        options += [option, os.path.abspath(value)] if value else []
    env = {"CUSTOS_HOME": str(client_home(os.environ)), **({"CUSTOS_URL": url} if url and not policy else {})}
    entry = {
        "command": sys.executable,
        "args": ["-P", "-m", "custos", "proxy", *options],
        "env": variables | env,
    }
    emptied = text[: node.value_start] + "{}" + text[node.end :]
    place = next(each for _, each in jsonc.parse(emptied).walk() if each.value_start == node.value_start)
    plan.set_file(_kept_path(path), kept)
    plan.set_file(path, jsonc.append(emptied, place, entry, "custos"))


def move_back(plan: SettingsChange, file: str | Path) -> None:
    """Plan to give a client its servers again."""
    path = _absolute(file)
    if not _kept_path(path).exists():
        raise InvalidInput(f"`custos install` has moved no servers out of {path}")
    try:
        text = _with_servers_back(path)
    except InvalidInput as problem:
        raise InvalidInput(f"the servers in {_kept_path(path)} can't be moved back: {problem}") from None
    plan.set_file(path, text)
    plan.set_file(_kept_path(path), None)


def moved_files() -> list[str]:
    """Return the clients' files that have a gateway in place of their servers."""
    kept = (jsonc.loads(jsonc.read_text(path)) for path in sorted(state_folder(MOVED_FOLDER).glob("*.json")))
    files = [each[MOVED_FROM] for each in kept if MOVED_FROM in each]
    return [file for file in files if str(_kept_path(Path(file)).name) in jsonc.read_text(Path(file))]


def _absolute(file: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(file)))


def _kept_path(path: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:8]
    return state_folder(MOVED_FOLDER) / f"{path.stem.lstrip('.')}-{digest}.json"


def _references(servers: Any) -> dict[str, str]:
    """Return an `env` through which the client hands the gateway each variable that its servers use."""
    return {
        variable_of(found["name"]): f"${{{found['name']}{'' if found['default'] is None else ':-'}}}"
        for found in REFERENCE.finditer(str(servers))
    }


def _with_servers_back(path: Path) -> str:
    """Return a client's settings with the kept servers in the gateway's place, before any newer ones."""
    text, kept = jsonc.read_text(path), jsonc.read_text(_kept_path(path))
    if not kept:
        return text
    now, before = servers_node(jsonc.parse(text)), servers_node(jsonc.parse(kept))
    text = text[: now.value_start] + kept[before.value_start : before.end] + text[now.end :]
    for name, entry in now.value.items():
        if is_gateway(entry) and str(_kept_path(path)) in entry["args"]:
            continue
        if name in before.value:
            raise InvalidInput(f"{name!r} is both in {path} and in {_kept_path(path)}: remove one")
        text = jsonc.append(text, servers_node(jsonc.parse(text)), entry, name)
    return text
