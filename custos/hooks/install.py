"""Works out how the hosts' settings change when the hook is installed or removed, and makes the change."""

import difflib
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from custos.errors import Conflict, InvalidInput
from custos.home import write_durably
from custos.hooks import jsonc
from custos.hooks.hosts import HOSTS, Host
from custos.hooks.settings import Command, runs_the_hook

_EMPTY = re.compile(r"[{\[]\s*[}\]]")
#: What is left of a file that only installing made.
_BLANK = re.compile(r'\s*(\{\s*("version": 1\s*)?\})?\s*')
#: Stands, in the record, for a file that held only space.
_NO_JSON = "(file)"


def hosts_on_this_machine() -> list[Host]:
    return [
        host
        for host in HOSTS.values()
        if shutil.which(host.program) or host.settings_folder(os.environ).is_dir()
    ]


class SettingsChange:
    """The files that are to change, each with its old and its new text. None stands for no file."""

    def __init__(self, home: Path) -> None:
        self.changes: dict[Path, tuple[str | None, str | None]] = {}
        self._record_path = home / "installed.json"
        #: For each file that the user already had, the text of the objects and arrays that were empty in it.
        #: Uninstalling leaves these as they were, and removes what only installing made.
        self._record: dict[str, dict[str, str]] = json.loads(jsonc.read_text(self._record_path) or "{}")

    def set_hook(self, host: Host, command: Command | None) -> None:
        """Plan to install the hook in place of any earlier one, or without `command` to remove it."""
        path = host.settings_path(os.environ)
        before = jsonc.read_text(path)
        is_installed = runs_the_hook(before)
        if not is_installed and command is None:
            return
        try:
            if host.owns_file:
                if before and not is_installed:
                    raise InvalidInput("it is not a file that Custos wrote")
                after = host.settings_text(command) if command else ""
            else:
                after = _without_hook(before, self._record.get(str(path), {})) if is_installed else before
                after = _with_hook(after, host.settings(command)) if command else after
        except InvalidInput as problem:
            raise InvalidInput(f"{path} can't be changed: {problem}") from None
        for file, text in {path: after, **host.other_files(path, before, after)}.items():
            if not is_installed:
                self._record.pop(str(file), None)
                if file.exists():
                    is_merged = file == path and not host.owns_file
                    self._record[str(file)] = _empty_containers(before) if is_merged else {}
            was = self._record.get(str(file))
            if _BLANK.fullmatch(text) and (was is None or _NO_JSON in was):
                self.set_file(file, None if was is None else was[_NO_JSON])
            else:
                self.set_file(file, text)

    def set_file(self, path: Path, text: str | None) -> None:
        if text != (old := _current(path)):
            self.changes[path] = (old, text)

    def diff(self) -> str:
        """Show the change with no lines around it, since settings may hold secrets."""
        lines: list[str] = []
        for path, (old, new) in self.changes.items():
            names = [str(path) if text is not None else "/dev/null" for text in (old, new)]
            old_lines, new_lines = (old or "").splitlines(), (new or "").splitlines()
            lines += difflib.unified_diff(old_lines, new_lines, names[0], names[1], n=0, lineterm="")
        return "\n".join(lines)

    def apply(self) -> None:
        for path, (old, _) in self.changes.items():
            if _current(path) != old:
                raise Conflict(f"{path} has just been changed by something else; run this again")
        self._record_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_durably(self._record_path, json.dumps(self._record).encode())
        for path, (old, new) in self.changes.items():
            target = path.resolve()  # Settings are often links into a repository of dotfiles.
            if new is None:
                target.unlink()
                continue
            mode = 0o600 if old is None else target.stat().st_mode & 0o777
            target.parent.mkdir(parents=True, exist_ok=True)
            write_durably(target, new.encode())
            target.chmod(mode)


def _current(path: Path) -> str | None:
    return jsonc.read_text(path) if path.exists() else None


def _empty_containers(text: str) -> dict[str, str]:
    if not text.strip():
        return {_NO_JSON: text}
    nodes = jsonc.parse(text).walk()
    texts = {"/".join(path): text[node.value_start : node.end] for path, node in nodes}
    return {path: part for path, part in texts.items() if _EMPTY.fullmatch(part)}


def _with_hook(text: str, settings: dict[str, Any]) -> str:
    text = text if text.strip() else "{}\n"
    root = jsonc.parse(text)
    if not isinstance(root.value, dict):
        raise InvalidInput("expected a JSON object")
    switches = root.value.get("hooksConfig")
    if root.value.get("disableAllHooks") or (isinstance(switches, dict) and switches.get("enabled") is False):
        raise InvalidInput("it switches all hooks off, so the hook would not run")
    for key, value in settings.items():
        if key not in root.value:
            text = jsonc.append(text, jsonc.parse(text), {} if key == "hooks" else value, key)
    for event, [entry] in settings["hooks"].items():
        hooks = jsonc.parse(text).member("hooks")
        if hooks is None or not isinstance(hooks.value, dict):
            raise InvalidInput("expected `hooks` to be an object")
        entries = hooks.member(event)
        if entries and not isinstance(entries.value, list):
            raise InvalidInput(f"expected `hooks.{event}` to be an array")
        text = jsonc.append(text, entries, entry) if entries else jsonc.append(text, hooks, [entry], event)
    return text


def _without_hook(text: str, were_empty: dict[str, str]) -> str:
    """Remove the hook's entries, and the containers that installing had made for them."""
    while True:
        root = jsonc.parse(text)
        hooks = root.member("hooks")
        if hooks is None or not (chain := _find_entry(hooks)):
            return text
        chain = [root, *chain]

        def path_of(depth: int, chain: list[jsonc.Node] = chain) -> str:
            return "/".join(str(node.key) for node in chain[1 : depth + 1])

        # Go up for as long as the entry is all that its container holds.
        depth = len(chain) - 1
        while (
            depth > 1
            and _holds_only(text, chain[depth - 1], chain[depth])
            and path_of(depth - 1) not in were_empty
        ):
            depth -= 1
        parent, child = chain[depth - 1], chain[depth]
        if path_of(depth - 1) in were_empty and _holds_only(text, parent, child):
            text = text[: parent.value_start] + were_empty[path_of(depth - 1)] + text[parent.end :]
        else:
            text = jsonc.remove(text, parent, child)


def _find_entry(node: jsonc.Node) -> list[jsonc.Node]:
    """Return the nodes from `node` down to the first entry that runs the hook."""
    if isinstance(node.value, dict) and runs_the_hook(str(node.value.get("command"))):
        return [node]
    return next(([node, *chain] for child in node.children if (chain := _find_entry(child))), [])


def _holds_only(text: str, parent: jsonc.Node, child: jsonc.Node) -> bool:
    if parent.key is None and child.key == "hooks" and parent.value_start != text.index("{"):
        return True  # A group of hooks is nothing without them, whatever its matcher.
    return bool(_EMPTY.fullmatch(text[parent.value_start : child.start] + text[child.end : parent.end]))
