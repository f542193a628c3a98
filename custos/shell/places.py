"""Says where a path or a host is (its `place`), and what is special about it (its `label`).

Labels restrict, so they ignore letter case. Places permit, so they do not.
"""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from custos.defaults import DEFAULT_PORT
from custos.links import follow
from custos.shell import file_names
from custos.shell.values import ANY, DEEP, NUMBER, STAR, UNKNOWN_HOME, glob_matches, has_marker, has_wildcard

_TEMP = re.compile(r"(?:/private)?(?:/tmp|/var/tmp|/var/folders/[^/]+/[^/]+/T)(?:/|$)")
_AGENT_NOTES = re.compile(
    r"/\.claude/(?:plans|todos|tasks|agent-memory|projects/[^/]+/memory)(?:/|$)"
    r"|/\.(?:cursor|opencode|local/share/opencode)/plans(?:/|$)|/\.codex/memories(?:/|$)"
    r"|/\.gemini/tmp/[^/]+/(?:[^/]+/)?(?:plans|memory)(?:/|$)|/\.copilot/session-state/[^/]+/plan\.md$"
)
_INSTALLED_IN_HOME = re.compile(
    r"/(?:go/(?:pkg|bin)|\.cargo/(?:registry|git/checkouts|bin)|\.rustup/toolchains|\.m2/repository"
    r"|\.gradle/caches|\.nuget/packages|\.(?:pyenv|rbenv|nvm)/(?:versions|shims)|\.asdf/(?:installs|shims)"
    r"|\.gem/ruby|\.bun/(?:bin|install)|\.pub-cache/hosted|\.local/(?:bin|lib|share/(?:mise/(?:installs|shims)"
    r"|uv/(?:python|tools)|(?:pnpm/store|virtualenvs|fnm/node-versions)))|\.sdkman/candidates|\.volta/(?:bin|tools)"
    r"|\.rvm/(?:gems|rubies)|\.dotnet/(?:sdk|shared|packs|tools|dotnet)|\.deno/bin|\.gradle/(?:wrapper|jdks)"
    r"|\.ivy2/cache|\.hex/packages|\.virtualenvs|sdk/go[0-9.]+|Library/(?:Android/sdk|pnpm/store)"
    r"|(?:\.cache|Library/Caches)/(?:pypoetry/virtualenvs|ms-playwright|[Cc]oursier/v1)"
    r"|(?:(?:ana|mini)conda3?|miniforge3?|micromamba|\.conda)/(?:envs/[^/]+/)?(?:bin|lib|include)"
    r"|\.config/git/ignore|\.gitignore_global|\.(?:claude/CLAUDE|codex/AGENTS|gemini/GEMINI)\.md"
    r"|\.(?:claude|codex|agents|gemini|cursor|copilot|config/opencode)"
    r"/(?:skills|plugins/(?:cache|marketplaces)|commands|agents|rules|prompts|output-styles)"
    r"|\.claude/projects/[^/]+/[^/]+/tool-results)(?:/|$)"
)
_INSTALLED = re.compile(
    r"/(?:s?bin|lib|usr/(?:local/)?(?:s?bin|lib|lib64|include|share|go|Cellar)|nix/store"
    r"|Library/(?:Java/JavaVirtualMachines|Developer/CommandLineTools|Frameworks)|System/Library/Frameworks"
    r"|Applications/(?:Xcode|Android Studio|IntelliJ)[^/]*\.app"
    r"|usr/libexec|usr/local/(?:opt|cuda|cargo/(?:bin|registry)|rustup/toolchains)"
    r"|opt/conda/(?:bin|lib|include)|go/pkg/mod|.*/(?:site-packages|dist-packages|node_modules)"
    r"|opt/homebrew/(?:bin|lib|include|share|opt|Cellar)|etc/os-release|proc/(?:cpu|mem)info)(?:/|$)"
)
_SYSTEM = re.compile(
    r"/(?:(?:private/)?(?:etc|var)|usr|s?bin|lib\w*|boot|dev|opt|srv|root|mnt|home|users|system|library|volumes"
    r"|applications|usr/(?:s?bin|lib|local)|var/lib|(?:home|users)/[^/]+)?",
    re.IGNORECASE,
)
_DISK = re.compile(r"/dev/(?:[shv]d[a-z]|xvd|nvme|r?disk|mmcblk|mapper/|md[0-9]|mem$)")
_URL = re.compile(
    r"(?:([A-Za-z][A-Za-z0-9+.-]*)://)?(\[[0-9A-Fa-f:]+\]|[A-Za-z0-9_.-]+)(?::([0-9]{1,5}))?(?:[/?#]|\Z)"
)
_LOOPBACK = re.compile(r"localhost|127(?:\.(?:0|[1-9][0-9]{0,2})){3}|0\.0\.0\.0|\[::1\]")
# The usual ports of Docker, etcd, Kubernetes, Vault, Consul, Custos and debuggers, where a GET may do harm.
_CONTROL_PORTS = frozenset({2375, 2376, 2379, 6443, 8200, 8500, DEFAULT_PORT, 9222, 9229, 10250})


def is_under(path: str, folder: str) -> bool:
    return bool(folder) and (path == folder or path.startswith(folder.rstrip("/") + "/"))


def normalised(path: str) -> str:
    path = posixpath.normpath(path)
    return path[1:] if path.startswith("//") else path


class Places:
    """What a call's context says of the machine. A value of the wrong type counts as not sent."""

    def __init__(self, context: Mapping[str, Any]) -> None:
        self._context = context
        self.workspace = self._folder("workspace")
        self.home = self._folder("home") or UNKNOWN_HOME
        self.cwd = self._folder("cwd") or self.workspace or ANY
        self.tmpdir = self._folder("tmpdir")
        self.branch = self._text("branch")
        self.default_branches = {"main", "master", self._text("default_branch").lower() or "main"}
        self.remotes = self._texts("remotes") if "remotes" in context else ["origin", "upstream"]
        self.secret_files = self._texts("secret_files")
        self.secrets_in_diffs = self._texts("secrets_in_diffs")
        self.worktrees = [normalised(path) for path in self._texts("worktrees") if path.startswith("/")]
        self.existing_paths = self._texts("existing_paths")
        self.custos_files = [path.lower().rstrip("/") for path in self._texts("custos_files")]
        links = context.get("links")
        self.links: Mapping[str, Any] = links if isinstance(links, Mapping) else {}

    def as_named(self, path: str) -> str:
        """Returns a real path as the context names it, where the workspace or home lies behind a link."""
        for folder in (self.workspace, self.home, self.tmpdir):
            if (
                self.links
                and folder
                and is_under(path, real := follow(folder, self.links.get))
                and real != "/"
            ):
                return folder + path[len(real) :]
        return path

    def _text(self, key: str) -> str:
        value = self._context.get(key)
        return value if isinstance(value, str) else ""

    def _texts(self, key: str) -> list[str]:
        value = self._context.get(key)
        return [item for item in value if isinstance(item, str)] if isinstance(value, list | tuple) else []

    def _folder(self, key: str) -> str:
        path = self._text(key)
        return normalised(path) if path.startswith("/") else ""

    def root(self, path: str) -> str:
        """Returns the workspace or the git work tree of it that holds the path, or ""."""
        if not self.worktrees:
            return self.workspace if is_under(path, self.workspace) else ""
        roots = [root for root in (self.workspace, *self.worktrees) if is_under(path, root)]
        return max(roots, key=len, default="")

    def place(self, path: str) -> str:
        """Returns the place of an absolute, normalised path."""
        in_home = path[len(self.home) :] if is_under(path, self.home) else ""
        if _AGENT_NOTES.match(in_home):
            return "agent_notes"
        if self.root(path):
            return "workspace"
        # A home folder inside /tmp, as in a container, is still a home folder.
        if (_TEMP.match(path) or is_under(path, self.tmpdir)) and not is_under(path, self.home):
            return "temp"
        return "installed" if _INSTALLED.match(path) or _INSTALLED_IN_HOME.match(in_home) else "outside"

    def label(self, path: str, place: str, access: str) -> str:
        """Returns the label of a path that is listed, read, written, deleted or made as a folder."""
        if access == "list":
            return ""
        lower = path.lower()
        name = lower[len(self.root(path).rstrip("/")) :] if place == "workspace" else lower
        if file_names.is_custos_file(name) or any(is_under(lower, own) for own in self.custos_files):
            return "gate"
        if access == "read":
            return "secret" if file_names.is_secret(name) else ""
        if (access == "delete" and self.is_vital(path)) or _DISK.match(lower):
            return "vital"
        if access == "delete" and any(is_under(own, lower) for own in self.custos_files):
            return "gate"
        if place != "agent_notes" and (label := file_names.settings_label(name, access)):
            return "" if (access, label) == ("make_folder", "config") else label
        if has_wildcard(path) and self._may_name_settings(path):
            return "config"
        return "secret" if file_names.is_secret(name) else ""

    def is_secret(self, path: str) -> bool:
        return bool(self.label(path, "workspace" if self.root(path) else "", "read"))

    def is_vital(self, path: str) -> bool:
        """Says whether deleting the path takes the system, a home folder, the workspace or its history."""
        folder, _, last = path.rpartition("/")
        if last in (STAR, "." + STAR, DEEP):
            return self.is_vital(folder or "/")
        if _SYSTEM.fullmatch(path):
            return True
        lower, workspace = path.lower(), self.workspace.lower()
        root = self.root(path).lower() or workspace
        if lower.removeprefix(root) in ("/.git", "/.git/objects", "/.git/refs"):
            return True
        return is_under(workspace, lower) or is_under(self.home.lower(), lower)

    def _may_name_settings(self, pattern: str) -> bool:
        if not (root := self.root(pattern)):
            return glob_matches(pattern + DEEP, self.workspace) or any(
                glob_matches(pattern, own) for own in self.custos_files
            )
        inside = pattern[len(root) :]
        hidden_too = DEEP in inside or inside.startswith("/.")
        return any(
            glob_matches(inside, sample)
            for sample in file_names.SETTINGS_SAMPLES
            if hidden_too or not sample.startswith("/.")
        ) or any(glob_matches(pattern, own) for own in self.custos_files)

    def address(self, url: str) -> tuple[str, str]:
        """Returns a URL's host and place. Both are empty if clients could read the URL in different ways."""
        found = None if "\\" in url else _URL.match(url)
        if not found or (found[1] or "http").lower() not in ("http", "https"):
            return "", ""
        host, port = _host_and_port(found)
        is_loopback = bool(_LOOPBACK.fullmatch(host))
        if own := _URL.match(self._text("custos_url")):
            own_host, own_port = _host_and_port(own)
            if port == own_port and (host == own_host or (is_loopback and _LOOPBACK.fullmatch(own_host))):
                return host, "custos"
        return host, "loopback" if is_loopback and port not in _CONTROL_PORTS else "outside"


def _host_and_port(url: re.Match[str]) -> tuple[str, int]:
    return url[2].lower().removesuffix("."), int(url[3] or (443 if (url[1] or "").lower() == "https" else 80))


def joined(cwd: str, word: str) -> str | None:
    """Returns the absolute path that a word names, with its `..` kept. None means that it may be anywhere."""
    path = word if word.startswith("/") else f"{cwd}/{word}"
    if not has_marker(path):
        return path
    if word.startswith(NUMBER + "/") or ".." in path.partition(DEEP)[2].replace(NUMBER, "").split("/"):
        return None
    for segment in path.split("/")[:-1]:
        if segment[:1] in (".", NUMBER) and has_marker(segment) and glob_matches(segment, ".."):
            return None
    return path
