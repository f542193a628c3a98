"""The other ways to write a path, a URL or a mail address.

A folded text has lost the differences that some disk or server ignores, such as letter case. Two texts that
fold alike may name one thing.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from custos.links import MAX_PATH, file_url_path, follow
from custos.policy.hosts import normal_host
from custos.policy.paths import is_elsewhere, is_plain, resolve_path

# Browsers skip leading blanks, and after a web scheme take any number of slashes.
URL = re.compile(r"[\0- ]*+(?:(https?|wss?|ftp):[/\\]*+|([a-z][a-z0-9+.*-]++)://)", re.IGNORECASE)
PATH = re.compile(r"/|~[\w.-]*+(?:/|\Z)|\.\.?(?:[/\\]|\Z)|[a-z]:[/\\]|file:/", re.IGNORECASE)
ONE_ADDRESS = re.compile(r'[^\s@,;:<>()"\\]++@[^\s@,;:<>()"\\]++')

_ORDINARY = re.compile(r"(?:/[\w -][\w .-]*+)++", re.ASCII)
_URL_PARTS = re.compile(r"([^/?#]*+)([^?#]*+)([^#]*+)")
_DEFAULT_PORTS = {"http": "80", "https": "443", "ws": "80", "wss": "443", "ftp": "21"}
_BETWEEN_ADDRESSES = re.compile(r"[\s,;:<>()]+")


class Machine(Struct, frozen=True, gc=False):
    """What a call's context says of the machine that the tool runs on. An unknown folder is empty."""

    cwd: str
    home: str
    links: dict[str, Any]

    def absolute(self, path: str) -> str | None:
        """Return the path from the root, with its dots still in it, or None if that is not known."""
        if path.startswith("/"):
            return path
        if path.startswith("~"):
            return self.home + path[1:] if self.home and path[1:2] in ("", "/") else None
        return f"{self.cwd}/{path}" if self.cwd and path and not is_elsewhere(path) else None

    def behind_links(self, path: str) -> set[str]:
        """Return the other places to which links may take an absolute path."""
        if not self.links:
            return set()
        resolved = resolve_path(path)
        ways = (way for way in (path, resolved) if len(way) <= 2 * MAX_PATH)  # no disk follows a longer one
        slash = "/" if resolved.endswith("/") else ""
        return {follow(way, self.links.get).rstrip("/") + slash or "/" for way in ways} - {resolved}


UNKNOWN_MACHINE = Machine("", "", {})


def machine_of(context: dict[str, Any] | None) -> Machine:
    if not context:
        return UNKNOWN_MACHINE
    cwd, home, links = (context.get(key) for key in ("cwd", "home", "links"))
    links = links if isinstance(links, dict) else {}
    cwd, home = (_folder(cwd), _folder(home))
    return Machine(follow(cwd, links.get) if cwd and links else cwd, home.rstrip("/") or home, links)


def _folder(text: Any) -> str:
    return text if isinstance(text, str) and text.startswith("/") and len(text) <= MAX_PATH else ""


def fold_case(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def tidy_path(path: str) -> str:
    """Return a path or a `file:` URL with forward slashes, and with its dots resolved."""
    path = (file_url_path(path) or path).replace("\\", "/")
    return resolve_path("/" + path if path[1:3] == ":/" else path)


def tidy_url(url: str) -> tuple[str, str]:
    """Return a URL up to its path, and its query, as a server would understand them."""
    url = url.translate(str.maketrans("\\", "/", "\t\r\n")).rstrip()
    start = URL.match(url)
    parts = start and _URL_PARTS.match(url, start.end())
    if not start or not parts:
        return url, ""
    scheme, host, port = (start[1] or start[2]).lower(), parts[1].rpartition("@")[2], ""
    if ":" in host and not host.endswith("]"):
        host, _, port = host.rpartition(":")
        port = "" if port.lstrip("0") in ("", _DEFAULT_PORTS.get(scheme)) else ":" + port.lstrip("0")
    host = unquote(host)
    path = resolve_path(unquote(parts[2]).replace("\\", "/"))
    return f"{scheme}://{normal_host(host) or host}{port}{path}", unquote(parts[3])


def tidy_address(address: str) -> str:
    name, _, domain = address.replace('"', "").rpartition("@")
    return f"{name}@{normal_host(domain) or domain}"


def path_readings(value: str, machine: Machine) -> Iterator[str]:
    """Yield each path that the value may stand for, with and without a slash at its end."""
    paths = {value} if is_plain(value) and ":" not in value else {resolve_path(value), tidy_path(value)}
    for written in {value, *paths}:
        if (absolute := machine.absolute(file_url_path(written) or written)) is not None:
            paths |= {resolve_path(absolute), *machine.behind_links(absolute)}
    for path in paths:
        yield (bare := path.rstrip("/"))
        yield bare + "/"
        if not bare.startswith(("/", "~")):
            yield f"./{bare}"
            yield f"./{bare}/"


def url_readings(value: str) -> Iterator[str]:
    """Yield each URL that the value may stand for: also without its query, and with a slash at its end."""
    url, query = tidy_url(value)
    for base in (url.rstrip("/"), url.rstrip("/") + "/"):
        yield base
        yield base + query


def address_readings(value: str) -> Iterator[str]:
    """Yield each address in the value, also without its `+tag`."""
    for word in set(_BETWEEN_ADDRESSES.split(value)):
        if "@" in word:
            yield (address := tidy_address(word))
            name, _, domain = address.rpartition("@")
            yield f"{name.partition('+')[0]}@{domain}"


class Readings(Struct, frozen=True, gc=False):
    """All that a value may stand for, as a path, a URL or addresses."""

    tidied: set[str]
    #: The same, folded, and with `literal` applied.
    folded: set[str]
    #: The last part of each, as it is and folded.
    names: tuple[str, ...]
    #: For a relative path from an unknown folder, what its absolute path ends with, folded.
    ending: str | None


def literal(text: str) -> str:
    """Return the text with stand-ins for `*` and `?`, so that a glob can hold it."""
    return text.replace("*", "\uf02a").replace("?", "\uf03f")


def is_evident(value: str, machine: Machine) -> bool:
    """Whether only a path or a URL would be written so, or the client has found a link by this name."""
    if URL.match(value):
        return True
    if "\n" in value and "/.." not in value:
        return False
    if PATH.match(value) or value.endswith("/"):
        return True
    return bool(machine.links and machine.behind_links(machine.absolute(value) or "/"))


def ordinary_lines(value: str) -> str | None:
    """Return an ordinary path's readings on a machine without links, one to a line. None for other values."""
    if not _ORDINARY.fullmatch(value):
        return None
    lines = f"{value}\n{value}/\n{value.rpartition('/')[2]}"
    return lines if value.islower() else f"{lines}\n{lines.lower()}"


def readings_of(value: str, machine: Machine) -> Readings:
    if not machine.links and _ORDINARY.fullmatch(value):
        folded, name = value.lower(), value.rpartition("/")[2]
        return Readings({value, value + "/"}, {folded, folded + "/"}, (name, name.lower()), None)
    tidied, ending = set() if ".." in value or "%2" in value else {value}, None
    is_url = URL.match(value) is not None and file_url_path(value) is None
    if is_url:
        tidied.update(url_readings(value))
    if not is_url or ".." in value:  # a tool may take a URL for a relative path
        tidied.update(path_readings(value, machine))
        if machine.absolute(value) is None and not (path := tidy_path(value)).startswith(("/", "~")):
            ending = "/" if is_url else literal(fold_case("/" + without_start(path)))
    if "@" in value:
        tidied.update(address_readings(value))
    names = tuple({text.rpartition("/")[2] for text in tidied} - {""})
    names += tuple(map(fold_case, names))
    return Readings(tidied, {literal(fold_case(text)) for text in tidied}, names, ending)


def without_start(tidied: str) -> str:
    """Return a relative path without the `~` and `..` that say where it starts."""
    return re.sub(r"\A(?:~[^/]*+/?)?(?:\.\.(?:/|\Z))*+", "", tidied)
