"""The syntax tree of a line of bash."""

from msgspec import Struct


class Unparsed(Exception):
    """The line is not bash, or uses syntax that the parser does not follow."""


class Text(Struct):
    text: str
    quoted: bool


class Parameter(Struct):
    """`$name`, or `${name:-argument}` with any other operator."""

    name: str
    quoted: bool
    operator: str = ""
    argument: "Word" = []


class Substitution(Struct):
    """`$(body)` or backticks; or, if `is_file`, `<(body)` or `>(body)`."""

    body: "Node"
    quoted: bool
    is_file: bool = False


class Arithmetic(Struct):
    expression: "Word"


Word = list[Text | Parameter | Substitution | Arithmetic]


class Redirect(Struct):
    """A redirection. The target of a here-document is its body."""

    descriptor: str
    operator: str
    target: Word


class Assignment(Struct):
    name: str
    values: list[Word]
    #: `name+=value`.
    appends: bool
    #: `name=(a b)`.
    is_array: bool


class Simple(Struct):
    assignments: list[Assignment]
    words: list[Word]
    redirects: list[Redirect]
    source: str


class Pipeline(Struct):
    commands: list["Node"]
    negated: bool


class AndOr(Struct):
    first: "Node"
    rest: list[tuple[str, "Node"]]


class Block(Struct):
    statements: list["Node"]


class Subshell(Struct):
    """`(body)`, or `body &`."""

    body: "Node"


class Redirected(Struct):
    body: "Node"
    redirects: list[Redirect]
    source: str


class If(Struct):
    condition: "Node"
    then: "Node"
    otherwise: "Node"


class While(Struct):
    """`while`, `until`, or `for ((…))`."""

    condition: "Node"
    body: "Node"


class For(Struct):
    name: str
    words: list[Word]
    body: "Node"
    source: str


class Case(Struct):
    words: list[Word]
    branches: list["Node"]
    source: str


class Test(Struct):
    """`[[ words ]]`, or `(( … ))` as one arithmetic word."""

    words: list[Word]
    source: str


class Function(Struct):
    name: str
    body: "Node"


Node = Simple | Pipeline | AndOr | Block | Subshell | Redirected | If | While | For | Case | Test | Function


def bare_text(word: Word) -> str:
    """Returns the text of a word that has no quotes or expansions, and "" for any other."""
    part = word[0] if len(word) == 1 else None
    return part.text if isinstance(part, Text) and not part.quoted else ""
