"""What a policy needs to know of the developer's machine to judge a call."""

import os
import pwd
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import custos
from custos.gate.remote import DEFAULT_URL
from custos.home import home_path
from custos.hooks.events import Event
from custos.hooks.hosts import HOSTS
from custos.hooks.settings import Options
from custos.shell.disk import survey


def server_url(env: Mapping[str, str]) -> str:
    return (env.get("CUSTOS_URL") or DEFAULT_URL).rstrip("/")


def call_user(options: Options) -> str | None:
    """Return whom calls are made for. On a server, a login name might be a stranger's account, or none."""
    if options.user or not options.policy:
        return options.user
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # Containers often run as a bare number.
        return None


def call_context(
    event: Event, workspace: str | None, options: Options, env: Mapping[str, str]
) -> dict[str, Any]:
    """Return the `context` of the call that `event` announces."""
    context: dict[str, Any] = {
        "workspace": workspace,
        "cwd": event.cwd,
        "home": env.get("HOME"),
        "tmpdir": env.get("TMPDIR") or tempfile.gettempdir(),
        "permission_mode": event.permission_mode,
        "custos_url": None if options.policy else server_url(env),
        "custos_files": _own_files(options, env),
        **(repository(Path(event.cwd)) if event.cwd else {}),
    }
    context = {name: value for name, value in context.items() if value is not None}
    return context | survey(event.tool, event.args, context)


def _own_files(options: Options, env: Mapping[str, str]) -> list[str]:
    """Return the files and folders by which the hook could be switched off."""
    settings = (path for host in HOSTS.values() for path in host.settings_files(env))
    paths = (home_path(), options.policy, options.ledger, os.path.dirname(custos.__file__), *settings)
    return [str(path) for path in paths if path]


def repository(folder: Path) -> dict[str, Any]:
    """Return the branches and remotes of the repository around `folder`. Running git would take too long."""
    try:
        git = next(path for parent in (folder, *folder.parents) if (path := parent / ".git").exists())
        if git.is_file():  # A work tree or a submodule.
            git = git.parent / _text(git).removeprefix("gitdir: ")
        common = git / _text(git / "commondir")
        remotes = re.findall(r'^\s*\[remote "([^"]+)"\]', _text(common / "config"), re.MULTILINE)
        remote = "origin" if "origin" in remotes or not remotes else remotes[0]
        return {
            "branch": _target(git / "HEAD", "refs/heads/"),
            "default_branch": _target(common / f"refs/remotes/{remote}/HEAD", f"refs/remotes/{remote}/"),
            "remotes": remotes,
        }
    except (StopIteration, OSError):
        return {}


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip() if path.is_file() else ""


def _target(path: Path, prefix: str) -> str | None:
    """Return the branch that a symbolic ref names. In a reftable repository, HEAD names `.invalid`."""
    start, found, name = _text(path).partition(f"ref: {prefix}")
    return name if found and not start and name != ".invalid" else None
