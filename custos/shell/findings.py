"""Collects the effects of one call, and resolves their paths and hosts."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from custos.links import follow
from custos.shell import file_names
from custos.shell.effects import Effect, Kind
from custos.shell.places import Places, is_under, joined, normalised
from custos.shell.syntax import Unparsed
from custos.shell.values import (
    ANY,
    DEEP,
    LISTED,
    STAR,
    UNKNOWN_HOME,
    glob_matches,
    has_unknown,
    has_wildcard,
    shown,
)

_STREAMS = re.compile(r"/dev/(?:null|std(?:in|out|err)|fd/[0-9]+|u?random|zero)")
# A glob or xargs would hand such a name on as an option or as two paths, and `basename` as `..`.
_MISLEADING_NAME = re.compile(r"\s(?:/|-|\.\.)|\n|/(?:-|\.\.)[^/]*$")
_FILE_ENDING = re.compile(
    r"\.(?:json|xml|ya?ml|txt|md|html|lock|db|sqlite3?|zip|gz|png|py|tsx?|go|java|rb|cs)$"
)
_MAX_STEPS = 20_000
_KINDS: dict[str, Kind] = {"list": "read", "read": "read", "write": "write", "delete": "delete"}
_KINDS["make_folder"] = "write"


class Search(Struct, frozen=True):
    """Files that a call reads without naming each: all under `root`, which may be a glob."""

    root: str
    #: Only lines that match one of these are shown. Without any, every line may be.
    patterns: Sequence[str] = ()
    #: Only files whose names match one of these are read.
    names: Sequence[str] = ()
    skips_ignored: bool = False

    def reaches(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        if self.names and not any(glob_matches(glob.rpartition("/")[2], name) for glob in self.names):
            return False
        if has_wildcard(self.root):
            return glob_matches(self.root, path) or glob_matches(f"{self.root}/{DEEP}", path)
        return is_under(path, self.root)

    def may_enter(self, link: str) -> bool:
        """Says whether the search may read this link, or pass through it."""
        as_deep = "/".join(self.root.split("/")[: link.count("/") + 1])
        return self.reaches(link) or (DEEP not in as_deep and glob_matches(as_deep, link))


class Diff(Struct, frozen=True):
    """A git command that shows the lines of files that it does not name."""

    cwd: str
    #: Such as `diff` or `stash show`.
    command: str
    #: Each with its value attached.
    options: tuple[str, ...]
    #: With `--` where the line has it.
    operands: tuple[str, ...]
    #: What the line may have done to the repository by then.
    after: Literal["", "commit", "anything"]


class EffectList:
    """What has been found so far in one call."""

    def __init__(self, places: Places, programs: Mapping[str, str]) -> None:
        self.places = places
        self.own_programs = programs
        self.effects: dict[Effect, None] = {}
        #: The command being looked at, and its program.
        self.part = self.program = ""
        #: Each command that may run, also behind wrappers and without the options before its subcommand.
        self.commands: list[Sequence[str]] = []
        #: The paths and searches whose meaning depends on the disk.
        self.paths: set[str] = set()
        self.searches: list[Search] = []
        self.diffs: list[Diff] = []
        #: Words that are paths if they exist, and otherwise something else, such as a branch.
        self.names_or_paths: set[str] = set()
        #: Links that the line itself makes.
        self.new_links: list[str] = []
        #: The last command that may have checked out another branch.
        self.last_switch = ""
        self._budget = _MAX_STEPS

    def spend(self, steps: int) -> None:
        """Counts work, and gives up on a line that loops or wrappers make too long to follow."""
        self._budget -= steps
        if self._budget < 0:
            raise Unparsed

    def add(self, kind: Kind, **fields: str) -> None:
        fields = {name: shown(value) for name, value in fields.items()}
        self.effects[Effect(kind, **{"program": self.program, "part": self.part, **fields})] = None

    def unknown(self, detail: str) -> None:
        self.add("unknown", detail=detail)

    def resolve(self, cwd: str, word: str) -> list[str]:
        """Returns the path that a word names, and then those it leads to. None are known if it is empty."""
        word = word.removesuffix(LISTED)
        path = joined(cwd, word)
        if path is None or has_unknown(path):
            return []
        self.paths.add(path)
        found = [normalised(path)]
        for link in self.new_links:
            if is_under(found[0], link) or f"/{link.rpartition('/')[2]}/" in path or has_wildcard(path):
                return []
        if links := self.places.links:
            found += [follow(path, links.get), follow(found[0], links.get)]
            if has_wildcard(path):
                found += [follow(link, links.get) for link in self._links_under(found)]
            found = list(dict.fromkeys(map(self.places.as_named, found)))
        return found

    def _links_under(self, roots: list[str]) -> list[str]:
        searches = [Search(root) for root in roots]
        return [link for link in self.places.links if any(search.may_enter(link) for search in searches)]

    def moved(self, cwd: str, sources: Sequence[str], target: str) -> None:
        """Notes that folders are moved or copied, with any links that they hold."""
        if self._links_under([path for source in sources for path in self.resolve(cwd, source)]):
            self.new_links += self.resolve(cwd, target)

    def exists(self, cwd: str, word: str) -> bool:
        """Says whether the context lists this path as one that exists."""
        paths = self.resolve(cwd, word)[:1]
        self.names_or_paths.update(paths)
        return any(path in self.places.existing_paths for path in paths)

    def can_enter(self, folder: str) -> bool:
        """Says whether the context lists this folder, and the line can't have removed it since."""
        self.names_or_paths.add(folder + "/.")
        return folder + "/." in self.places.existing_paths and self.has_only_read()

    def has_only_read(self) -> bool:
        return all(effect.kind == "read" for effect in self.effects)

    def file(self, access: str, cwd: str, word: str, *, whole_folder: bool = False) -> None:
        """Notes that a file is listed, read, written or deleted."""
        if not word or _STREAMS.fullmatch(word):
            return
        kind, paths = _KINDS[access], self.resolve(cwd, word)
        if not paths:
            label = self.places.label("/" + word, "", "read" if access == "read" else "list")
            path = word if cwd == ANY and not has_unknown(word) else ""
            self.add(
                kind, path=path, label=label, detail="" if path else "a path that is not known in advance"
            )
        for path in paths:
            if path.startswith(("/dev/tcp/", "/dev/udp/")):
                self.add("change_remote", host=path.split("/")[3], place="outside")
                continue
            place = self.places.place(path)
            label = self.places.label(path, place, access)
            self.add(kind, path=_tilde(path), place=place, label=label)
            if access == "read" and has_wildcard(path):
                self._reach(Search(path))
            elif kind == "write" and place != "agent_notes" and _MISLEADING_NAME.search(path):
                self.unknown("a later command could take this name for an option or for two paths")
            elif access == "delete" and whole_folder and not label:
                self._delete_many(path, place)

    def _delete_many(self, path: str, place: str) -> None:
        if place == "workspace":
            is_one_file = not has_wildcard(path) and _FILE_ENDING.search(path)
            is_loss = not (
                is_one_file or file_names.is_generated(path[len(self.places.root(path)) :].lower())
            )
        else:
            # Of a temporary folder, only all that it holds is a loss: other programs keep files there.
            folder = re.sub(f"(?:/[{STAR}{DEEP}]+)+$", "", path)
            is_loss = place != "temp" or self.places.place(folder.rpartition("/")[0] or "/") != "temp"
        if is_loss and place != "outside":
            self.add("discard", path=_tilde(path), place=place, detail="it deletes many files at once")

    def search(
        self,
        cwd: str,
        word: str,
        patterns: Sequence[str] = (),
        names: Sequence[str] = (),
        *,
        skips_ignored: bool = False,
    ) -> None:
        """Notes that the files under a path are read. `Search` explains the arguments."""
        paths = self.resolve(cwd, word)
        if not paths or _STREAMS.fullmatch(word):
            self.file("read", cwd, word)
            return
        for path in paths:
            place = self.places.place(path)
            self.add("read", path=_tilde(path), place=place, label=self.places.label(path, place, "read"))
            self._reach(Search(path, tuple(patterns), tuple(names), skips_ignored and not names))
            for name in names:
                if has_unknown(name) or file_names.is_secret("/" + name.lower()):
                    self.add("read", path=_tilde(f"{path}/{DEEP}/{name}"), place=place, label="secret")

    def _reach(self, search: Search) -> None:
        self.searches.append(search)
        for path in filter(search.reaches, map(self.places.as_named, self.places.secret_files)):
            self.add("read", path=path, place=self.places.place(path), label="secret")

    def diff(self, diff: Diff) -> None:
        """Notes that git shows changes, and so the lines of any secret among the changed files."""
        self.diffs.append(diff)
        for path in map(self.places.as_named, self.places.secrets_in_diffs):
            self.add("read", path=path, place=self.places.place(path), label="secret")

    def request(self, kind: Kind, url: str) -> None:
        """Notes a request to a URL."""
        host, place = self.places.address(url)
        if not host:
            self.unknown("the address is not a plain HTTP URL")
        elif place != "loopback" and has_unknown(url):
            self.unknown("the URL holds text that is not known in advance")
        label = "gate" if place == "custos" else ""
        self.add(kind, url=url, host=host, place=place or "outside", label=label)


def _tilde(path: str) -> str:
    return path[1:] if is_under(path, UNKNOWN_HOME) else path
