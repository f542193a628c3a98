"""Symbolic links: a client lists those on the way to a call's paths, and the policy follows that list.

The list is `context.links`. It maps each link's own absolute path, with its folder already resolved, to the
real path that it leads to: `{"/work/out": "/etc"}`.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

MAX_PATH = 4096
MAX_NAME = 3 * 255


def machine_context(
    args: Any, *, cwd: str | None = None, home: str | None = None, paths: Iterable[str] = ()
) -> dict[str, Any]:
    """Return `cwd`, `home` and, if there are any, `links`, for a call to a tool on this machine.

    Every string in `args` is tried as a path. `paths` names more, such as those inside a shell line.
    """
    # The process's own folder is a real path, so no name on the way to it is a link.
    resolved = "" if cwd else os.getcwd() + "/"
    cwd, home = cwd or resolved[:-1], home or os.path.expanduser("~")
    links: dict[str, str] = {}
    seen: set[str] = set()

    def target(path: str) -> str | None:
        if path not in seen and not resolved.startswith(path + "/"):
            seen.add(path)
            if os.path.islink(path):
                links[path] = os.path.realpath(path)
        return links.get(path)

    for text in {*_strings(args), *paths}:
        for path in _absolute(text, cwd, home):
            follow(path, target)
            if ".." in path:  # some tools cancel `..` before they ask the disk
                follow(os.path.normpath(path), target)
    return {"cwd": cwd, "home": home, **({"links": links} if links else {})}


def follow(path: str, target: Callable[[str], Any]) -> str:
    """Return where an absolute path leads. `target` gives a link's real path, as `context.links.get` does."""
    reached = ""
    for name in path.split("/"):
        if name == "..":
            reached = reached.rpartition("/")[0]
        elif name not in ("", "."):
            reached += "/" + name
            if isinstance(real := target(reached), str) and len(real) <= MAX_PATH:
                reached = real.rstrip("/")
    return reached or "/"


def file_url_path(text: str) -> str | None:
    """Return the path that a `file:` URL names, on whichever host, or None for any other text."""
    if text[:6].lower() != "file:/":
        return None
    from urllib.parse import unquote

    path = text[5:].partition("#")[0].partition("?")[0]
    return unquote("/" + path[2:].partition("/")[2] if path.startswith("//") else path)


def _absolute(text: str, cwd: str, home: str) -> Iterator[str]:
    yield os.path.join(cwd, text)
    if text.partition("/")[0] == "~":
        yield home + text[1:]
    elif (path := file_url_path(text)) is not None:
        yield path


def _strings(args: Any) -> Iterator[str]:
    pending = [args]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, str):
            # Some tools shorten a path that is padded with dots before the disk could refuse it.
            text = value if len(value) <= MAX_PATH else os.path.normpath(value)
            # One name that is longer than any file system allows, even decomposed, is no file.
            if 0 < len(text) <= (MAX_PATH if "/" in text else MAX_NAME):
                yield text
