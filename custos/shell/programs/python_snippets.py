"""Follows inline Python that only handles data, as jq and sed do, or describes a module."""

import ast
import builtins
import re
import sys
import warnings
from collections import Counter
from typing import cast

from custos.shell.invocation import names_a_release
from custos.shell.values import word_set

# The parser's warnings would put pieces of a call into the log.
warnings.filterwarnings("ignore", module="<snippet>")

_MODULES = {
    "json": word_set("load loads dump dumps JSONDecodeError"),
    "yaml": word_set("safe_load safe_load_all safe_dump dump YAMLError"),
    "tomllib": word_set("load loads"),
    "csv": word_set("reader DictReader"),
    "ast": word_set("parse literal_eval"),
    "re": word_set(
        "search match fullmatch findall finditer sub subn split compile escape I M S DOTALL MULTILINE"
    ),
    "sys": word_set("stdin stdout stderr argv exit version version_info executable platform prefix maxsize"),
    "collections": word_set("Counter defaultdict OrderedDict"),
    "pprint": word_set("pprint"),
    "pathlib": word_set("Path"),
    "math": word_set("sqrt floor ceil log log2 log10 exp pow pi inf isnan isclose sin cos tan"),
    "statistics": word_set("mean median stdev quantiles"),
    "itertools": word_set("chain groupby islice product combinations permutations"),
    "textwrap": word_set("dedent indent fill shorten"),
    "time": word_set("time sleep perf_counter"),
    "hashlib": word_set("md5 sha1 sha256"),
    "base64": word_set("b64decode b64encode urlsafe_b64decode urlsafe_b64encode"),
    "datetime": word_set("datetime date timedelta timezone UTC now fromisoformat fromtimestamp"),
    "os": word_set("path getcwd"),
    "importlib.metadata": word_set("version"),
    "uuid": word_set("uuid4"),
    "inspect": frozenset(),  # see `_INSPECTING`
}
_BUILTINS = word_set(
    "print len str int float bool list dict set tuple range enumerate zip sorted reversed sum min max abs "
    "round any all map filter next iter isinstance repr id dir input format hash chr ord exit Exception "
    "ValueError KeyError TypeError IndexError SyntaxError SystemExit FileNotFoundError AssertionError "
    "OSError UnicodeDecodeError RuntimeError StopIteration ImportError bytes frozenset divmod hex bin pow"
)
_METHODS = word_set(
    "get keys values items append extend insert pop remove add update setdefault sort count index "
    "most_common join split rsplit splitlines strip lstrip rstrip startswith endswith lower upper find "
    "rfind partition ljust rjust encode decode read readline readlines write writelines close group groups "
    "start end search match findall sub read_text write_text exists "
    "title capitalize isdigit isalpha isspace isupper islower zfill removeprefix removesuffix rpartition "
    "rindex reverse clear discard union intersection difference hexdigest hex span groupdict finditer flush "
    "now today utc isoformat strftime timestamp total_seconds fromisoformat fromtimestamp basename dirname "
    "isalnum casefold center expandtabs issubset issuperset fromkeys elements popitem"
)
# All that may be asked of a module of the project or of a library, whose functions could do anything.
_DESCRIBING = word_set("__version__ __file__ __path__ __name__ __doc__ VERSION")
_INSPECTING = word_set("inspect.signature inspect.getsource inspect.getfile inspect.getdoc")
_REFUSED = (ast.ClassDef, ast.Global, ast.Nonlocal, ast.Match, ast.Delete, ast.AsyncFunctionDef)


class _NotFollowed(Exception):
    pass


def snippet_files(source: str, args: list[str]) -> list[tuple[str, str]] | None:
    """Returns the access and path of each file that the program opens, or None if it may do anything more."""
    if any("coding" in line.partition("#")[2] for line in source.split("\n")[:2]):
        return None
    try:
        tree = ast.parse(source, "<snippet>")
        tree.body = [statement for statement in tree.body if not _looks_in_project(statement)]
        nodes = list(ast.walk(tree))
        files = _Snippet(nodes, args).files()
    except (_NotFollowed, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    handles_data = files or any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
    return files if handles_data else None


def _looks_in_project(statement: ast.stmt) -> bool:
    lines = ("sys.path.insert(0, 'src')", "sys.path.insert(0, '.')")
    return isinstance(statement, ast.Expr) and ast.unparse(statement) in lines


def _require(condition: object) -> None:
    if not condition:
        raise _NotFollowed


class _Snippet:
    def __init__(self, nodes: list[ast.AST], args: list[str]) -> None:
        self.nodes = nodes
        self.args = args
        #: What is imported from outside the standard library.
        self.foreign = {
            (alias.asname or alias.name).partition(".")[0]
            for node in nodes
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
            if _is_foreign(node, alias)
        }
        self.parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self.bindings = Counter(name for node in nodes if (name := _bound_name(node)))
        self.values: dict[str, list[str]] = {}
        self.attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        self.uses_paths = any(
            isinstance(node, ast.alias) and node.name in ("pathlib", "Path") for node in nodes
        )

    def files(self) -> list[tuple[str, str]]:
        found = []
        for node in self.nodes:
            _require(not isinstance(node, _REFUSED) and not (self.uses_paths and isinstance(node, ast.Div)))
            if isinstance(node, ast.Import):
                own = [alias for alias in node.names if not _is_foreign(node, alias)]
                _require(
                    all(
                        alias.name in _MODULES and not alias.asname and "." not in alias.name for alias in own
                    )
                )
            elif isinstance(node, ast.ImportFrom):
                offered = () if node.level else _MODULES.get(node.module or "", ())
                own = [alias for alias in node.names if not _is_foreign(node, alias)]
                _require(all(alias.name in offered and not alias.asname for alias in own))
            elif isinstance(node, ast.Name | ast.Attribute) and _first_name(node) in self.foreign:
                _require(self.is_only_described(node))
            elif isinstance(node, ast.Name | ast.Attribute):
                name = node.id if isinstance(node, ast.Name) else node.attr
                if name == "Path" or (name == "open" and isinstance(node, ast.Name)):
                    found += self.opened(node, name)
                elif isinstance(node, ast.Name):
                    self.check_name(node)
                else:
                    self.check_attribute(node)
        return found

    def is_only_described(self, node: ast.AST) -> bool:
        """Says whether the program only asks for the version, names or source of what it imported."""
        user = self.parents[node]
        if isinstance(user, ast.Attribute):
            return not user.attr.startswith("__") or user.attr in _DESCRIBING or user.attr == "__init__"
        if isinstance(node, ast.Attribute) and node.attr in _DESCRIBING:
            return isinstance(node.ctx, ast.Load) and getattr(user, "func", None) is not node
        if not isinstance(user, ast.Call) or user.args != [node]:
            return False
        return self.inspects(user) or (ast.unparse(user.func) == "dir" and not self.bindings["dir"])

    def inspects(self, call: ast.AST) -> bool:
        if not isinstance(call, ast.Call) or call.keywords or len(call.args) != 1:
            return False
        is_plain = ast.unparse(call.func) in _INSPECTING and self.bindings["inspect"] == 1
        return is_plain and _first_name(call.args[0]) in self.foreign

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
            _require(node.attr in _MODULES[owner.id] or self.inspects(call))
        elif node.attr == "format":  # a field such as `{0.a}` reads any attribute
            _require(isinstance(owner, ast.Constant) and not re.search(r"\{[^{}:]*[.\[]", str(owner.value)))
        elif node.attr == "replace":  # with one argument, it moves a file
            _require(isinstance(call, ast.Call) and call.func is node and len(call.args) > 1)
            _require(not any(isinstance(arg, ast.Starred) for arg in getattr(call, "args", [])))
        else:
            _require(node.attr in _METHODS or node.attr == "__name__")

    def opened(self, node: ast.AST, name: str) -> list[tuple[str, str]]:
        call = self.parents[node]
        if not isinstance(call, ast.Call) or call.func is not node or not call.args:
            raise _NotFollowed
        _require(all(keyword.arg in ("mode", "encoding", "errors", "newline") for keyword in call.keywords))
        given = call.args[1:] + [keyword.value for keyword in call.keywords if keyword.arg == "mode"]
        paths, modes = self.texts(call.args[0]), [mode for arg in given for mode in self.texts(arg)]
        _require(name == "open" or not modes)
        writes = (
            "write_text" in self.attributes if name == "Path" else bool(set("wax+") & set("".join(modes)))
        )
        return [("write" if writes else "read", path) for path in paths]

    def texts(self, node: ast.AST, through: tuple[str, ...] = ()) -> list[str]:
        """Returns a literal string, or all that a variable of this name is ever given."""
        if isinstance(node, ast.Name) and 0 < self.bindings[node.id] <= 32 and len(through) < 3:
            if node.id not in self.values and node.id not in through:
                given = [v for each in self.nodes if _bound_name(each) == node.id for v in self.given(each)]
                found = (text for value in given for text in self.texts(value, (*through, node.id)))
                self.values[node.id] = list(dict.fromkeys(found))
            _require(node.id in self.values)
            return self.values[node.id]
        if isinstance(node, ast.Subscript) and ast.unparse(node) == "sys.argv[1]" and self.args:
            uses = [each for each in self.nodes if "argv" in (getattr(each, "attr", ""), _bound_name(each))]
            _require(len(uses) == self.bindings["sys"] == 1)  # nothing else can have changed the list
            return self.args[:1]
        if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
            raise _NotFollowed
        return [node.value]

    def given(self, target: ast.AST) -> list[ast.expr]:
        """Returns what an assignment, a loop over a literal list, or a function's callers give a name."""
        binding = self.parents[target]
        if isinstance(binding, ast.Assign):
            return [binding.value]
        if isinstance(binding, ast.For | ast.comprehension) and isinstance(
            binding.iter, ast.List | ast.Tuple
        ):
            return binding.iter.elts
        function = self.parents.get(binding)
        if not isinstance(binding, ast.arguments) or not isinstance(function, ast.FunctionDef):
            raise _NotFollowed
        _require(target in binding.args and not binding.posonlyargs and not function.decorator_list)
        at, values = [*binding.args].index(cast(ast.arg, target)), []
        for use in (each for each in self.nodes if isinstance(each, ast.Name) and each.id == function.name):
            call = self.parents[use]
            if not isinstance(call, ast.Call) or call.func is not use or len(call.args) <= at:
                raise _NotFollowed
            _require(not any(isinstance(arg, ast.Starred) for arg in call.args))
            values.append(call.args[at])
        return values


def _is_foreign(statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> bool:
    """Says whether this imports a module of the project or of a library, as its tests do."""
    module = alias.name if isinstance(statement, ast.Import) else statement.module or ""
    package = module.partition(".")[0]
    if not package or package in sys.stdlib_module_names or package in _MODULES or alias.name == "*":
        return False
    names = f"{module}.{alias.name}"
    _require("__main__" not in names and package != "custos" and not names_a_release(names))
    _require((alias.asname or alias.name) not in {*_MODULES, *_BUILTINS, "open", "Path", "type"})
    return True


def _first_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _bound_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.arg):
        return node.arg
    return node.name if isinstance(node, ast.FunctionDef | ast.ExceptHandler | ast.alias) else None
