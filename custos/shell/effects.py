"""The `Effect` type: one thing that a call does, as rules and people see it."""

from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct

from custos.text import one_line

Kind = Literal[
    "read",
    "write",
    "delete",
    "run_project",
    "run_other",
    "install",
    "fetch",
    "change_remote",
    "discard",
    "change_machine",
    "unknown",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
#: What a policy's `programs` may say of a program.
PROGRAM_KINDS = (*KINDS, "none")
#: The fields that rules can read. Each is a string, and is absent where it does not apply.
FIELDS = ("kind", "path", "url", "host", "place", "label", "program", "task", "branch", "remote")
PLACES = (
    "workspace",
    "temp",
    "agent_notes",
    "installed",
    "outside",
    "loopback",
    "custos",
    "remote",
    "search",
    "registry",
)
LABELS = ("secret", "config", "gate", "vital", "release", "default_branch")
#: The keys of a call's context that the analysis reads, and that stay the same from call to call.
CONTEXT_KEYS = (
    *("workspace", "cwd", "home", "tmpdir", "branch", "default_branch", "remotes"),
    *("worktrees", "custos_url", "custos_files"),
)
REASON = "The reason: "
UNKNOWN_TOOL = "the tool is not known"

_VERBS: dict[Kind, str] = {
    "read": "reads",
    "write": "writes",
    "delete": "deletes",
    "run_project": "runs the project's code",
    "run_other": "runs code that is not the project's",
    "install": "installs a package",
    "fetch": "fetches",
    "change_remote": "changes something elsewhere",
    "discard": "discards work",
    "change_machine": "changes the machine",
    "unknown": "does something that can't be followed",
}
_LABELS = {
    "secret": "may hold secrets",
    "config": "configures git, CI, a shell, an editor or a coding agent",
    "gate": "belongs to Custos or to the hook that calls it",
    "vital": "can't be replaced",
    "release": "is named for deploying, releasing or publishing",
    "default_branch": "is the default branch",
}


class Effect(Struct, frozen=True):
    """One thing that a shell line or a coding agent's tool does."""

    kind: Kind
    #: Absolute, if the call's context allows it.
    path: str = ""
    url: str = ""
    host: str = ""
    #: Where the path or host is, such as `workspace`, `temp` or `loopback`. See docs/effects.md.
    place: str = ""
    #: What is special about the target, such as `secret` or `gate`. See docs/effects.md.
    label: str = ""
    program: str = ""
    #: The script, target or subcommand, such as `test` in `npm run test`.
    task: str = ""
    branch: str = ""
    remote: str = ""
    #: The command in the line that has this effect. It quotes the call, so it is never recorded.
    part: str = ""
    #: What could not be followed, or what else a person should know. It may quote the call too.
    detail: str = ""

    def fields(self) -> dict[str, str]:
        """Returns the fields that rules can read, without those that do not apply."""
        return {name: value for name in FIELDS if (value := getattr(self, name))}

    @property
    def sentence(self) -> str:
        """Says what the effect is, in words such as "writes /repo/out.txt". It quotes the call."""
        words = _VERBS[self.kind]
        command = self.program if self.task in ("", self.program) else f"{self.program} {self.task}"
        target = self.host or (
            f"branch {self.branch}" if self.branch else self.kind == "discard" and self.path
        )
        target = target or command
        if self.kind in ("read", "write", "delete"):
            words += f" {self.path or self.detail or 'a file'}"
        elif self.kind == "fetch":
            words += f" from {self.host}" if self.host else f" outside content ({target})"
        elif target:
            words += f" ({target})"
        if self.label in _LABELS:
            words += f", which {_LABELS[self.label]}"
        elif self.path and self.place == "outside":
            words += ", outside the workspace"
        shown = self.kind in ("read", "write", "delete") and not self.path
        return f"{words}: {self.detail}" if self.detail and not shown else words


def describe(effects: Sequence[Effect], reasons: Sequence[Effect] = ()) -> list[str]:
    """Returns a line in words for each command. Those with one of the `reasons` come first, and say so.

    The lines quote the call: show them to people and the model, and never record them.
    """
    if [effect.detail for effect in effects] == [UNKNOWN_TOOL]:
        return []
    parts: dict[tuple[bool, str], dict[str, None]] = {}
    # A long list is cut short, so what is out of the ordinary goes before what is not.
    for effect in [*reasons, *sorted(effects, key=_is_ordinary)]:
        parts.setdefault((effect in reasons, effect.part), {})[effect.sentence] = None
    lines = []
    for (is_reason, part), sentences in parts.items():
        said = "; ".join(_first([_shortened(sentence, 240) for sentence in sentences], 6))
        subject = f"`{_shortened(part, 80)}`" if part else "it"
        lines.append(f"{REASON if is_reason else ''}{subject} {said}")
    return [one_line(line[0].upper() + line[1:]) for line in _first(lines, 20)]


def _is_ordinary(effect: Effect) -> bool:
    is_local = effect.kind in ("read", "write", "run_project") and effect.place in ("workspace", "temp")
    return is_local and not effect.label


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _first(items: list[str], most: int) -> list[str]:
    return items if len(items) <= most else [*items[:most], f"and {len(items) - most} more"]
