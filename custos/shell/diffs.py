"""Asks git which files a `git diff`, `git show` or `git log -p` would show the lines of."""

import os
import re
import subprocess
import time

from custos.shell.findings import Diff
from custos.shell.values import has_unknown, shown

# Only these of the line's options are handed to git: they choose commits and files, and run nothing.
_CHOOSING = re.compile(
    r"-[nSG].+|-m|--(?:cached|staged|merge-base|all|branches|remotes|tags|no-merges|merges|first-parent|follow"
    r"|reverse|(?:grep|author|since|until|after|before|skip|max-count|diff-filter)=.+)",
    re.DOTALL,
)
_FORMATTING = re.compile(
    r"-(?:[pubwWMRs]|U?[0-9]*|n[0-9]+)|--(?:patch|oneline|graph|decorate|(?:no-)?color[\w-]*|word-diff|unified"
    r"|(?:num|short)?stat|summary|format|pretty|date|abbrev[\w-]*|ignore-(?:all-space|space-change|blank-lines)"
    r"|no-(?:ext-diff|prefix|renames)|function-context|exit-code|check|minimal|patience|histogram)(?:=.*)?",
    re.DOTALL,
)
_NAMES = ("--name-only", "-z", "--no-renames", "--no-relative", "--no-ext-diff", "--no-textconv")
_SECONDS = 3.0


def files_shown(diff: Diff) -> list[str] | None:
    """Returns the paths of the files that the command may show, or None if git does not say in time."""
    git = _Git(diff.cwd)
    try:
        top = git.run("rev-parse", "--show-toplevel")
        if top is None:
            return []
        names = _names(git, diff)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return [os.path.join(top.removesuffix("\n"), name.strip("\n")) for name in names.split("\0") if name]


def _names(git: "_Git", diff: Diff) -> str:
    choosing = [option for option in diff.options if _CHOOSING.fullmatch(option)]
    is_known = not any(map(has_unknown, [*diff.operands, *choosing])) and all(
        option in choosing or _FORMATTING.fullmatch(option) for option in diff.options
    )
    operands = [shown(operand) for operand in diff.operands]
    if diff.command == "show":  # a bare hash may be that of a file's content
        operands = [re.sub(r"^[0-9a-fA-F]{4,}$", r"\g<0>^{commit}", operand) for operand in operands]
    names = None
    if is_known and diff.command in ("diff", "show", "log", "stash show"):
        quiet = ("--format=", "--no-show-signature") * (diff.command in ("show", "log"))
        names = git.run(*diff.command.split(), *_NAMES, *quiet, *choosing, *operands)
    if names is None or diff.after == "anything":
        names = (names or "") + (git.run("ls-files", "-z", "--full-name", ":/") or "")
        if not is_known and diff.command != "diff":
            names += git.run("log", "--all", "--diff-filter=D", "--format=", *_NAMES) or ""
    if diff.after:
        names += git.run("ls-files", "-zmo", "--exclude-standard", "--full-name", ":/") or ""
        names += git.run("diff", "--cached", *_NAMES) or ""
    return names


class _Git:
    """Runs git's reading commands in one folder, within one time limit."""

    def __init__(self, folder: str) -> None:
        settings = ("-c", "core.fsmonitor=false", "-c", "safe.bareRepository=explicit")
        self.start = ["git", *settings, "--no-optional-locks", "-C", folder]
        self.deadline = time.monotonic() + _SECONDS

    def run(self, *args: str) -> str | None:
        done = subprocess.run(
            [*self.start, *args],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=self.deadline - time.monotonic(),
            env=os.environ | {"GIT_NO_LAZY_FETCH": "1"},
        )
        return None if done.returncode else os.fsdecode(done.stdout)
