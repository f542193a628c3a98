"""What each host's part provides: reading its events, writing its replies, and its settings."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from custos.errors import InvalidInput
from custos.hooks.events import Event, Kind, Reply
from custos.hooks.settings import Command

Json = dict[str, Any]
Env = Mapping[str, str]


class Host(ABC):
    """One coding agent."""

    name: str
    title: str
    #: The program's name on PATH.
    program: str
    #: Its folder in the user's home, the variable that moves that, and the hook's file in it.
    folder: str
    folder_variable = ""
    file: str
    #: True if the hook has the file to itself. Otherwise its entries are merged into the user's.
    owns_file = False
    #: True if a reply can hold a message that only the developer sees.
    has_system_messages = False
    #: The kind of each event by its name. Any other may precede a tool, and is blocked.
    kinds: Mapping[str, Kind]
    #: A regex for the tools whose output is what a model wrote, and so must vouch for nothing.
    echoing_tools: str
    #: Regexes for the paths at which the host saves tools' output, and for the tools that return it later.
    saved_output_paths: str
    saved_output_tools = ""

    def kind(self, given: Json) -> Kind:
        name = given.get("hook_event_name")
        if not isinstance(name, str) or name not in self.kinds:
            raise InvalidInput(f"expected one of {self.title}'s hook events, not {str(name)[:80]!r}")
        return self.kinds[name]

    def read(self, given: Json, env: Env) -> Event:
        """Turn the host's JSON into an event."""
        fields = {"kind": self.kind(given), "name": given.get("hook_event_name"), **self.fields(given, env)}
        try:
            return msgspec.convert(present(fields), Event)
        except msgspec.ValidationError as problem:
            raise InvalidInput(f"expected one of {self.title}'s hook events: {problem}") from None

    def fields(self, given: Json, env: Env) -> Json:
        """Return the event's fields. These are the ones that most hosts name as Claude Code does."""
        return {
            "session": given.get("session_id"),
            "tool": given.get("tool_name"),
            "args": given.get("tool_input"),
            "call": given.get("tool_use_id"),
            "output": given.get("tool_response"),
            "prompt": given.get("prompt"),
            "transcript": given.get("transcript_path"),
            "cwd": given.get("cwd") or None,
            "permission_mode": given.get("permission_mode"),
        }

    @abstractmethod
    def write(self, event: Event, reply: Reply) -> Json:
        """Turn a reply into the host's JSON. Nothing is printed for an empty one."""

    def copied_ids(self, event: Event, env: Env) -> set[str]:
        """For a host that announces no forks, return the ids that came into the conversation from others."""
        return set()

    def own_ids(self, transcript: str | None) -> set[str]:
        """Return the ids, besides its session's, by which a copy of this conversation can be known."""
        return set()

    def can_replace_output(self, event: Event) -> bool:
        """Tell whether the reply to this event can change what the model reads of the tool's output."""
        return not event.failed

    def progress(self, text: str) -> Json | None:
        """Return a line that the host shows while the hook still runs, if it has such lines."""
        return None

    def failure(self, text: str) -> Json:
        """Return what to print beside the blocking exit status, if the host does not pass stderr on."""
        return {}

    def settings(self, command: Command) -> Json:
        """Return the JSON that installs the hook."""
        raise NotImplementedError

    def settings_text(self, command: Command) -> str:
        return json.dumps(self.settings(command), indent=2) + "\n"

    def settings_folder(self, env: Env) -> Path:
        return Path(env.get(self.folder_variable) or Path(env.get("HOME") or Path.home(), self.folder))

    def settings_path(self, env: Env) -> Path:
        return Path(os.path.abspath(self.settings_folder(env) / self.file))

    def settings_files(self, env: Env) -> list[Path]:
        """Return every file that installing writes."""
        return [self.settings_path(env)]

    def other_files(self, path: Path, before: str, after: str) -> dict[Path, str]:
        """Return the new text of the files that must follow a change to the hook's file."""
        return {}


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def transcript_lines(path: str | Path | None, *words: bytes) -> Iterator[Json]:
    """Yield a transcript's records that hold one of `words`. It may be missing or half written."""
    with suppress(FileNotFoundError), open(path or "", "rb") as lines:
        for line in lines:
            if any(word in line for word in words):
                with suppress(ValueError):
                    yield json.loads(line)


def as_object(args: Any) -> Any:
    """Return arguments that a host may give as JSON text, or as bare text such as a patch."""
    if not isinstance(args, str):
        return args
    from custos.protocol import strictjson

    return strictjson.loads(args.encode()) if args.lstrip().startswith("{") else {"input": args}
