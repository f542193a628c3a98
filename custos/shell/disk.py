"""Looks at the disk to learn where a call's links lead, and which secrets its searches and diffs reach."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from custos.links import machine_context
from custos.shell.findings import EffectList, Search
from custos.shell.places import Places, is_under
from custos.shell.tools import analyse
from custos.shell.values import DEEP, NUMBER, glob_matches, has_marker, has_wildcard, shown, word_set

# What git, package managers and compilers keep here is not the developer's secret, and is slow to walk.
_SKIPPED = word_set(
    ".git node_modules site-packages __pycache__ .mypy_cache .next .turbo .fingerprint incremental Pods"
)
_MAX_ENTRIES = 300_000
_MAX_BYTES = 2**20
_MAX_DIFFS = 32


def survey(tool: str, args: Mapping[str, Any], context: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those keys of the call's context that only the disk can give, if they are not empty."""
    worktrees = _worktrees(Places(context))
    findings = analyse(tool, args, {**context, "worktrees": worktrees}, None)
    places = findings.places
    paths = {places.workspace, places.home, places.tmpdir, *findings.paths}
    searches = dict.fromkeys(map(Search, filter(has_wildcard, findings.paths)), False)
    searches |= dict.fromkeys(findings.searches, True)
    secrets: set[str] = set()
    for search, shows_content in searches.items():
        if places.place(search.root) not in ("workspace", "temp", "agent_notes"):
            continue  # a policy holds this by its place, or allows all that is there
        entries = list(_walk(search.root))
        if not search.patterns:  # a search for text passes links by; a glob or a copy does not
            links = (entry.path for entry in entries if entry.is_symlink())
            paths.update(filter(search.may_enter, links))
        if shows_content:
            secrets.update(_secrets(findings, search, entries))
    found = {"links": machine_context({}, cwd="/", paths=paths).get("links"), "secret_files": sorted(secrets)}
    found["existing_paths"] = sorted(filter(os.path.lexists, findings.names_or_paths))
    found |= {"worktrees": worktrees, "secrets_in_diffs": sorted(_secrets_in_diffs(findings))}
    return {key: value for key, value in found.items() if value}


def _worktrees(places: Places) -> list[str]:
    """Returns the other work trees of the repository whose top the workspace is."""
    if not places.workspace:
        return []
    git = f"{places.workspace}/.git"
    if os.path.isfile(git):
        own = _named_in(git)
        git = _named_in(f"{own}/commondir") if own else ""
    try:
        entries = [f"{git}/worktrees/{name}" for name in os.listdir(f"{git}/worktrees")] if git else []
    except (OSError, ValueError):
        return []
    # A work tree's own `.git` names its entry in turn. A folder that has since taken its place does not.
    marks = [mark for entry in entries if (mark := _named_in(f"{entry}/gitdir")) and _is_same(mark, entry)]
    roots = {os.path.dirname(mark) for mark in (git, *marks) if mark.endswith("/.git")}
    home = os.path.realpath(places.home)
    own_names = {places.workspace, os.path.realpath(places.workspace)}
    return sorted(root for root in roots - own_names if not is_under(home, os.path.realpath(root)))


def _is_same(mark: str, entry: str) -> bool:
    return os.path.realpath(_named_in(mark) or "/") == os.path.realpath(entry)


def _named_in(file: str) -> str:
    """Returns the path that one of git's one-line files holds, or ""."""
    try:
        with open(file, "rb") as stream:
            text = os.fsdecode(stream.read(4096)).strip().removeprefix("gitdir: ")
    except (OSError, ValueError):
        return ""
    return os.path.normpath(os.path.join(os.path.dirname(file), text)) if text and "\0" not in text else ""


def _secrets_in_diffs(findings: EffectList) -> set[str]:
    places = findings.places
    secrets: set[str] = set()
    diffs = [
        diff for diff in dict.fromkeys(findings.diffs) if places.place(diff.cwd) in ("workspace", "temp")
    ]
    for count, diff in enumerate(diffs):
        from custos.shell.diffs import files_shown

        files = None if count >= _MAX_DIFFS or has_marker(diff.cwd.replace(NUMBER, "")) else files_shown(diff)
        if files is None:
            return {shown(diff.cwd)}  # it can't be told, so it may show any
        secrets.update(filter(places.is_secret, map(places.as_named, set(files))))
    return secrets


def _walk(root: str) -> Iterator[os.DirEntry[str]]:
    """Yields what is under a folder, or what a glob may pass on its way."""
    segments = root.split("/")
    literal = next((at for at, segment in enumerate(segments) if has_marker(segment)), len(segments))
    pending, count = [("/".join(segments[:literal]) or "/", segments[literal:])], 0
    while pending and count <= _MAX_ENTRIES:
        folder, ahead = pending.pop()
        is_deep = not ahead or DEEP in ahead[0]
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if is_deep or _glob_takes(ahead[0], entry.name)]
        except (OSError, ValueError):
            continue
        count += len(entries)
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=not is_deep) and not (is_deep and entry.name in _SKIPPED):
                pending.append((entry.path, [] if is_deep else ahead[1:]))


def _glob_takes(pattern: str, name: str) -> bool:
    return (pattern.startswith(".") or not name.startswith(".")) and glob_matches(pattern, name)


def _secrets(findings: EffectList, search: Search, entries: Sequence[os.DirEntry[str]]) -> list[str]:
    places = findings.places
    if len(entries) > _MAX_ENTRIES:
        return [search.root]  # too large to tell, so it may hold any
    files = [entry.path for entry in entries if not entry.is_dir()]
    files = [path for path in files if places.is_secret(path) and search.reaches(path)]
    files = [path for path in files if _may_show_lines(path, search.patterns)]
    if files and search.skips_ignored and places.root(search.root) and not has_marker(search.root):
        files = _not_ignored(files, search.root)
    return files


def _may_show_lines(path: str, patterns: Sequence[str]) -> bool:
    if not patterns or not os.path.isfile(path):
        return True
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError:
        return False
    if len(content) > _MAX_BYTES or b"\0" in content:
        return True
    text = content.decode(errors="replace").casefold()
    return any(all(run in text for run in runs) for pattern in patterns for runs in required_texts(pattern))


def required_texts(pattern: str) -> list[list[str]]:
    """Returns lists of texts. Whatever the pattern matches holds all texts of one list, in lower case.

    It reads the pattern as fixed text, as a basic and as an extended expression, and never runs it.
    """
    if (
        has_marker(pattern)
        or len(pattern) > 2000
        or re.search(r"\(\?|\\[xupPQcNo0-9]|\[[^\]]*[\\\[]|\[\^?\]", pattern)
    ):
        return [[]]
    lists = []
    for line in pattern.casefold().split("\n"):
        line = re.sub(r"\[[^\]]*\]", ".", line)
        basic = re.sub(r"\\([(){}|?+])|\\.|[(){}|?+]", lambda found: found[1] or ".", line)
        lists += [_runs(choice) for reading in (line, basic) for choice in _choices(reading)]
    return lists + [[line] for line in pattern.casefold().split("\n")]


def _choices(expression: str) -> list[str]:
    """Returns an expression's alternatives, with its groups written out."""
    pending = [re.sub(r"\\.", ".", expression)]
    done: list[str] = []
    while pending:
        if len(pending) + len(done) > 256:
            return [""]
        text = pending.pop()
        if group := re.search(r"\(([^()]*)\)([?*{]?)", text):
            items = [""] if group[2] else group[1].split("|")
            pending += [f"{text[: group.start()]}.{item}.{group[2]}{text[group.end() :]}" for item in items]
        else:
            done += text.split("|")
    return done


def _runs(choice: str) -> list[str]:
    return re.findall(r"[^.^$+()\[\]{}*?\\]+", re.sub(r".?\+*(?:[?*]|\{[^}]*\})", ".", choice))


def _not_ignored(files: list[str], root: str) -> list[str]:
    """Drops what git ignores, unless the search starts in an ignored folder."""
    import subprocess

    command = ["git", "-c", "core.fsmonitor=false", "-C", root, "check-ignore", "-z", "--stdin"]
    try:
        done = subprocess.run(
            command, input=os.fsencode("\0".join([root, *files])), capture_output=True, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return files
    ignored = set(os.fsdecode(done.stdout).split("\0"))
    return files if root in ignored else [path for path in files if path not in ignored]
