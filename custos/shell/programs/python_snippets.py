"""Follows inline Python that only parses, prints and rewrites data, as jq and sed do."""

import ast
import builtins
from collections import Counter

from custos.shell.values import word_set

_MODULES = {
    "json": word_set("load loads dump dumps JSONDecodeError"),
    "yaml": word_set("safe_load safe_load_all safe_dump dump YAMLError"),
    "tomllib": word_set("load loads"),
    "csv": word_set("reader DictReader"),
    "ast": word_set("parse literal_eval"),
    "re": word_set(
        "search match fullmatch findall finditer sub subn split compile escape I M S DOTALL MULTILINE"
    ),
    "sys": word_set("stdin stdout stderr argv exit version version_info executable platform"),
    "collections": word_set("Counter defaultdict OrderedDict"),
    "pprint": word_set("pprint"),
    "pathlib": word_set("Path"),
}
_BUILTINS = word_set(
    "print len str int float bool list dict set tuple range enumerate zip sorted reversed sum min max abs "
    "round any all map filter next iter isinstance repr id dir input format hash chr ord exit Exception "
    "ValueError KeyError TypeError IndexError SyntaxError SystemExit FileNotFoundError"
)
_METHODS = word_set(
    "get keys values items append extend insert pop remove add update setdefault sort count index "
    "most_common join split rsplit splitlines strip lstrip rstrip startswith endswith lower upper find "
    "rfind partition ljust rjust encode decode read readline readlines write writelines close group groups "
    "start end search match findall sub read_text write_text exists"
)
_REFUSED = (ast.ClassDef, ast.Global, ast.Nonlocal, ast.Match, ast.Delete, ast.AsyncFunctionDef)


class _NotFollowed(Exception):
    pass


def snippet_files(source: str) -> list[tuple[str, str]] | None:
    """Returns the access and path of each file that the program opens, or None if it may do anything more."""
    if any("coding" in line.partition("#")[2] for line in source.split("\n")[:2]):
        return None
    try:
        nodes = list(ast.walk(ast.parse(source)))
        files = _Snippet(nodes).files()
    except (_NotFollowed, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    handles_data = files or any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
    return files if handles_data else None


def _require(condition: object) -> None:
    if not condition:
        raise _NotFollowed


class _Snippet:
    def __init__(self, nodes: list[ast.AST]) -> None:
        self.nodes = nodes
        self.parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self.bindings = Counter(name for node in nodes if (name := _bound_name(node)))
        self.attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        self.uses_paths = any(
            isinstance(node, ast.alias) and node.name in ("pathlib", "Path") for node in nodes
        )

    def files(self) -> list[tuple[str, str]]:
        found = []
        for node in self.nodes:
            _require(not isinstance(node, _REFUSED) and not (self.uses_paths and isinstance(node, ast.Div)))
            if isinstance(node, ast.Import):
                _require(all(alias.name in _MODULES and not alias.asname for alias in node.names))
            elif isinstance(node, ast.ImportFrom):
                offered = () if node.level else _MODULES.get(node.module or "", ())
                _require(all(alias.name in offered and not alias.asname for alias in node.names))
            elif isinstance(node, ast.Name | ast.Attribute):
                name = node.id if isinstance(node, ast.Name) else node.attr
                if name == "Path" or (name == "open" and isinstance(node, ast.Name)):
                    found.append(self.opened(node, name))
                elif isinstance(node, ast.Name):
                    self.check_name(node)
                else:
                    self.check_attribute(node)
        return found

    def check_name(self, node: ast.Name) -> None:
        parent = self.parents[node]
        if node.id in _MODULES:
            _require(isinstance(parent, ast.Attribute))
        elif node.id == "type":  # a file's class could open another file, so a class may only be shown
            user = self.parents.get(parent)
            is_printed = isinstance(user, ast.Call) and getattr(user.func, "id", "") == "print"
            is_shown = isinstance(user, ast.FormattedValue) or getattr(user, "attr", "") == "__name__"
            _require(
                getattr(parent, "func", None) is node
                and (is_shown or (is_printed and not self.bindings["print"]))
            )
        else:
            _require(node.id in _BUILTINS or not (hasattr(builtins, node.id) or node.id.startswith("__")))

    def check_attribute(self, node: ast.Attribute) -> None:
        owner, call = node.value, self.parents[node]
        _require(isinstance(node.ctx, ast.Load))
        if isinstance(owner, ast.Name) and owner.id in _MODULES:
            _require(node.attr in _MODULES[owner.id])
        elif node.attr == "replace":  # with one argument, it moves a file
            _require(isinstance(call, ast.Call) and call.func is node and len(call.args) > 1)
            _require(not any(isinstance(arg, ast.Starred) for arg in getattr(call, "args", [])))
        else:
            _require(node.attr in _METHODS or node.attr == "__name__")

    def opened(self, node: ast.AST, name: str) -> tuple[str, str]:
        call = self.parents[node]
        if not isinstance(call, ast.Call) or call.func is not node or not call.args:
            raise _NotFollowed
        _require(all(keyword.arg in ("encoding", "errors", "newline") for keyword in call.keywords))
        path, *modes = map(self.text, call.args)
        _require(name == "open" or not modes)
        writes = (
            "write_text" in self.attributes if name == "Path" else bool(set("wax+") & set("".join(modes)))
        )
        return "write" if writes else "read", path

    def text(self, node: ast.AST) -> str:
        """Returns a literal string, or the one that a variable is given once and for all."""
        if isinstance(node, ast.Name) and self.bindings[node.id] == 1:
            name = node.id
            binding = self.parents[next(each for each in self.nodes if _bound_name(each) == name)]
            if isinstance(binding, ast.Assign):
                node = binding.value
        if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
            raise _NotFollowed
        return node.value


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, ast.FunctionDef | ast.ExceptHandler | ast.alias) else None
