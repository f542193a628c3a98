"""Conditions on a text that may be a path, a URL or an address.

Such a condition is true where the value surely names what the operand names, and false where it surely does
not. For another spelling that may name it, the truth is a `Maybe`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Literal

from custos.links import file_url_path
from custos.policy import spellings
from custos.policy.conditions import QUANTIFIERS, Check, Condition, checks
from custos.policy.facts import Facts, Path
from custos.policy.operators import ALL_OPERATORS
from custos.policy.paths import resolve_path, resolve_prefix
from custos.policy.patterns import Matcher, glob, glob_head, is_glob, regex
from custos.policy.references import REFERS
from custos.policy.spellings import UNKNOWN_MACHINE, Machine, Readings, fold_case, literal
from custos.policy.truth import Judge, Maybe, Truth, combine

OTHER_SPELLING = Maybe("expected it to be spelt as in the rule, and it may name the same thing")
LINKED = Maybe("expected a path that no link leads out of")
READ_OTHERWISE = Maybe("expected a URL that means the same once a server has read it")
SEVERAL = Maybe("expected one plain address")

#: What an operand is, going by its form.
Form = Literal["path", "url", "address", "other"]
TextJudge = Callable[[str, Facts], Truth]

_WHOLE = {"eq": "in", "ne": "in", "in": "in", "not_in": "in", "is": "is"}
_UNANCHORED = ("suffix", "contains", "regex")
_ADDRESS = re.compile(r"[^\s@/:]*@[^\s@/:]*")
_NAMES_A_PATH = re.compile(r"(?:^|[_-])(?:path|file|dir|directory|folder|cwd)(?:_?(?:name|path))?s?$")
_HOLDS_A_FOLDER = re.compile(r"/\\?\.?\w|\w/")


def text_conditions(check: Check, subject: Path) -> "list[TextCondition]":
    """Split a check on `subject` by its operands' forms. The list is empty if spelling can't matter."""
    op = _WHOLE.get(check.op, check.op)
    if op not in ("in", "is", "prefix", "under", *_UNANCHORED) or not _may_be_spelt(subject):
        return []
    items = check.operand if isinstance(check.operand, tuple) else (check.operand,)
    by_form: dict[Form, list[str]] = {}
    for text in items:
        if isinstance(text, str):
            by_form.setdefault(_form(op, text), []).append(text)
    named_path = _is_named_for_a_path(subject)
    if op not in ("in", "is", "under") and not any(map(str.isalnum, "".join(map(str, items)))):
        return []  # `prefix: /` and `contains: ..` are about how the value is written
    words = by_form["other"] if by_form.keys() == {"other"} and op in ("in", "is") else ["/"]
    if not named_path and not re.search("[/.]", "".join(words)):
        return []
    return [TextCondition(op, tuple(texts), form, named_path) for form, texts in by_form.items()]


def reads_folders(condition: Condition) -> bool:
    """Whether `context.cwd` and `context.home` can bear on a condition."""

    def on_paths(check: Check, subject: Path) -> bool:
        if check.op in QUANTIFIERS:
            return any(on_paths(inner, subject) for inner in check.operand)
        if check.op == REFERS:
            return check.operand.op == "under" or _is_named_for_a_path(subject)
        return check.op == "under" or any(one.form == "path" for one in text_conditions(check, subject))

    return any(on_paths(check, check.path) for check in checks(condition))


def under(folder: str) -> "TextCondition":
    return _condition("under", (folder,), _form("under", folder), False)


@lru_cache(maxsize=256)
def _is_named_for_a_path(subject: Path) -> bool:
    name = next(key for key in reversed(subject) if not key.isdecimal())
    return _NAMES_A_PATH.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()) is not None


def _may_be_spelt(subject: Path) -> bool:
    if subject[0] == "effects":
        return subject[1] in ("path", "url")
    return subject[0] in ("args", "context", "user") and subject[-1] not in ("command", "cmd")


def _form(op: str, text: str) -> Form:
    if op not in _UNANCHORED and spellings.PATH.match(text):
        return "path"
    if op not in _UNANCHORED and "://" in text and spellings.URL.match(text):
        return "url"
    if op == "under":
        return "path"
    return "address" if ("@" in text if op == "regex" else _ADDRESS.fullmatch(text)) else "other"


def text_judge(conditions: "list[TextCondition]") -> TextJudge:
    if len(conditions) == 1:
        return conditions[0].judge
    return lambda value, facts: combine((condition.judge(value, facts) for condition in conditions), True)


def machine(facts: Facts) -> Machine:
    if facts.machine is None:
        facts.machine = spellings.machine_of(facts.call.context)
    return facts.machine


def readings(value: str, facts: Facts) -> Readings:
    """Return the value's readings, which are worked out once for a call."""
    if facts.readings is None:
        facts.readings = {}
    found = facts.readings.get(value)
    if found is None:
        found = facts.readings[value] = spellings.readings_of(value, machine(facts))
    return found


class TextCondition:
    """One operator with operands of one form, any of which may match."""

    def __init__(self, op: str, texts: tuple[str, ...], form: Form, named_path: bool) -> None:
        self.op, self.texts, self.form, self.named_path = op, texts, form, named_path
        self.starts_a_folder = any(text.lstrip("^*").startswith("/") for text in texts)
        self._is_absolute = all(text.startswith("/") for text in texts)

    @cached_property
    def as_written(self) -> Judge:
        return ALL_OPERATORS[self.op].build(self.texts if self.op in ("in", "is") else self.texts[0])

    def judge(self, value: str, facts: Facts) -> Truth:
        truth, placed = self.as_written(value), self
        if facts.call.context and (known := machine(facts)) != UNKNOWN_MACHINE:
            truth, placed = self._on_machine(truth, value, known)
        if truth is True:
            return self.form == "path" or self._confirm(value)
        if (
            truth is False
            and self.is_about(value, facts)
            and self._may_match(value, readings(value, facts), placed)
        ):
            return OTHER_SPELLING
        return truth

    def _on_machine(self, truth: Truth, value: str, known: Machine) -> "tuple[Truth, TextCondition]":
        """Judge again, given the client's folders and links. Also return the operands as placed there."""
        path, placed = known.absolute(value), self
        if self.form == "path" and not self._is_absolute:
            placed = self._moved(known.absolute)
        if path is None or self.form in ("url", "address"):
            return truth, placed
        if self.form == "path" and truth is not True and (path != value or placed is not self):
            truth = placed.as_written(path if path == value or "\\" in path else resolve_path(path))
        if not known.links:
            return truth, placed
        if self.form == "path":  # the rule's own folder may lie behind a link
            placed = placed._moved(lambda head: min(known.behind_links(head), default=head))
        elsewhere = known.behind_links(path)
        if not elsewhere:
            return truth is True or placed.as_written(resolve_path(path)) is True or truth, placed
        for real in elsewhere if truth is True else ():
            ways = (real,) if self.form == "path" else (real, real.removeprefix(known.cwd + "/"))
            if not any(placed.as_written(way) is True for way in ways):
                return LINKED, placed
        return truth, placed

    def _moved(self, move: Callable[[str], str | None]) -> "TextCondition":
        """Return this condition with the finished part of each operand replaced by what `move` gives."""
        texts = []
        for text in self.texts:
            head = text
            if self.op == "prefix" or (self.op == "is" and is_glob(text)):
                head = glob_head(text)[: glob_head(text).rfind("/") + 1]
            moved = move(head) if head else None
            # A folder's name is never read as a pattern.
            if moved and moved != head and not (self.op == "is" and is_glob(moved)):
                text = resolve_path(moved) + text[len(head) :]
            texts.append(text)
        return self if tuple(texts) == self.texts else _condition(self.op, tuple(texts), "path", False)

    def _confirm(self, value: str) -> Truth:
        """Check a match for what a wildcard or an open end may have swallowed."""
        if self.form == "address" and self.op in ("is", "prefix", "suffix") and value not in self.texts:
            return spellings.ONE_ADDRESS.fullmatch(value) is not None or SEVERAL
        if self.form == "url" and value not in self.texts:
            url, query = (literal(fold_case(part)) for part in spellings.tidy_url(value))
            fits = any(map(self._matches_folded, (url + query, url + "/", url.rstrip("/"))))
            return (fits and self._matches_origin(_origin(url))) or READ_OTHERWISE
        return True

    def is_about(self, value: str, facts: Facts) -> bool:
        """Whether the value is to be taken for a path, a URL or an address. If not, it has one spelling."""
        if self.form != "other":
            return self.form != "address" or "@" in value
        if self.named_path or (self.starts_a_folder and "/" in value and " " not in value):
            return True
        return spellings.is_evident(value, machine(facts))

    def _may_match(self, value: str, found: Readings, placed: "TextCondition") -> bool:
        if self.op == "regex":
            return self._regex_finds(value, found)
        # A relative operand may be meant from another folder than the tool's, but there is only one home.
        as_written = placed is self or not all(text.startswith("~") for text in self.texts)
        if as_written and any(map(self._matches_folded, found.folded)):
            return True
        if placed is not self and any(map(placed._matches_folded, found.folded)):
            return True
        return found.ending is not None and self.form == "path" and self._may_end_with(found.ending)

    def _regex_finds(self, value: str, found: Readings) -> bool:
        if self.form == "address" or _HOLDS_A_FOLDER.search(self.texts[0]):
            return any(map(self._regex_in_any_case, found.tidied))
        # The regex may be about the characters of a bare name, so no slash is added to one.
        kept = [text for text in found.tidied if "/" in value or "/" not in text]
        return any(map(self.as_written, {*kept, *map(fold_case, kept), *found.names} - {""}))

    @cached_property
    def _regex_in_any_case(self) -> Matcher:
        return regex("(?i)" + self.texts[0])

    @cached_property
    def folded_globs(self) -> tuple[str, ...]:
        """Globs, one of which matches a folded reading of any value that may name what an operand names."""
        return tuple(dict.fromkeys(found for text in self.texts for found in self._folded(text)))

    def _folded(self, text: str) -> Iterator[str]:
        op = self.op
        if self.form == "url":
            text = "".join(spellings.tidy_url(text))
        elif self.form == "address" and op in ("in", "is", "suffix"):
            text = spellings.tidy_address(text)
        elif op not in _UNANCHORED and "://" not in (text := file_url_path(text) or text):
            text = resolve_prefix(text.replace("\\", "/")) if op == "prefix" else text
            text = text if op == "prefix" and text.endswith(".") else spellings.tidy_path(text)
        text = fold_case(text) if op == "is" else literal(fold_case(text))
        if op in _UNANCHORED:
            yield f"*{text}*" if op == "contains" else f"*{text}"
            return
        end = {"prefix": "*", "under": "/*"}.get(op, "")
        text = text if op == "prefix" else text.rstrip("/")
        if self.form == "path" and not text and self.texts[0][:1] != "/":
            return  # the tool's own folder, which `_moved` places if it is known
        yield text + end
        if self.form == "url":
            if op == "is":  # any port may be the default one, which folding drops
                yield text.replace(":*/", "/", 1)
            if after_scheme := text.partition("://")[2].lstrip("*"):
                yield after_scheme + end  # many clients supply the scheme
        elif self.form != "address" and text[:1] not in "/*" and ("/" in text or op != "prefix"):
            yield "*" + f"/{spellings.without_start(text)}{end}".replace("//", "/")

    @cached_property
    def _matches_folded(self) -> Matcher:
        return _any_glob(self.folded_globs)

    @cached_property
    def _matches_origin(self) -> Matcher:
        """A wildcard in a URL's host must not run on into its path."""
        return _any_glob(_origin(text) for text in self.folded_globs if "://" in text)

    def _may_end_with(self, ending: str) -> bool:
        """Whether an operand with a known start may match some path that ends so."""
        ending = ending.rstrip("/")
        for text in self.folded_globs:
            tail = text[max(text.rfind("*"), text.rfind("?")) + 1 :]
            if text[:1] in "/~" and (tail.endswith(ending) or (tail != text and ending.endswith(tail))):
                return True
        return False


#: An operand from the call, or one that is placed on its machine, is the same for many calls.
_condition = lru_cache(maxsize=256)(TextCondition)


def _origin(url: str) -> str:
    return "/".join(url.split("/", 3)[:3]).partition(literal("?"))[0]


def _any_glob(patterns: Iterable[str]) -> Matcher:
    exact = frozenset(patterns)
    globs = [glob(pattern) for pattern in exact if is_glob(pattern)]
    if len(globs) == len(exact) == 1:
        return globs[0]
    return lambda text: text in exact or any(matches(text) for matches in globs)
