"""Changes to one of a draft's rules, limits or tests. Each is checked to change nothing else."""

from collections.abc import Callable
from typing import Any, Literal

from custos.errors import InvalidInput
from custos.policy import Policy, PolicyError, PolicyTest
from custos.policy.document import Document
from custos.protocol.canonical import sha256
from policies import splicing
from policies.drafts import Edit

Section = Literal["rules", "limits", "tests"]
Entry = dict[str, Any]


def test_key(index: int, test: PolicyTest) -> str:
    """Return what names a test in a page, so that a click on a stale row can't change another one."""
    return f"{index}-{sha256(repr(test).encode())[-8:]}"


def index_of(policy: Policy, section: Section, key: str) -> int:
    """Return where an entry stands. `key` is a rule's or a limit's id, or a `test_key`."""
    if section != "tests":
        listed = policy.rules if section == "rules" else policy.limits
        found = (int(each.place[-1]) for each in listed if each.id == key and not each.source)
    else:
        found = (index for index, test in enumerate(policy.tests) if test_key(index, test) == key)
    if (index := next(found, None)) is None:
        raise InvalidInput(f"The text no longer has this {section[:-1]}. Choose it again from the list.")
    return index


def written(edit: Edit, section: Section) -> list[Entry]:
    """Return the section's entries as plain data."""
    return _data(edit.text).get(section, [])


def insert(edit: Edit, section: Section, entry: Entry, index: int | None = None) -> Edit:
    entries = written(edit, section)
    index = len(entries) if index is None else index
    entries.insert(index, entry)
    return _spliced(edit, section, entries, lambda text: splicing.insert(text, section, entry, index))


def change(edit: Edit, section: Section, index: int, entry: Entry) -> Edit:
    entries = written(edit, section)
    old, entries[index] = entries[index], entry
    return _spliced(
        edit, section, entries, lambda text: splicing.change(text, section, index, old, entry), index
    )


def move(edit: Edit, section: Section, index: int, to: int) -> Edit:
    entries = written(edit, section)
    to = max(0, min(to, len(entries) - 1))
    entries.insert(to, entries.pop(index))
    return _spliced(edit, section, entries, lambda text: splicing.move(text, section, index, to), index)


def remove(edit: Edit, section: Section, index: int) -> Edit:
    entries = written(edit, section)
    del entries[index]
    return _spliced(edit, section, entries, lambda text: splicing.remove(text, section, index), index)


def _data(text: str) -> dict[str, Any]:
    return Document("", text.encode()).read()


def _spliced(
    edit: Edit, section: Section, entries: list[Entry], splice: Callable[[str], str], index: int | None = None
) -> Edit:
    """Return the edit with its text spliced, provided that it then says `entries` and otherwise the same."""
    data = _data(edit.text)
    expected = data | {section: entries}
    text = splice(edit.text)
    if not _says(text, expected) and index is not None:
        # The entry shares a part with others through a YAML anchor, so each gets its own copy.
        text = splice(splicing.without_aliases(edit.text, data, section, index))
    if not _says(text, expected):
        raise InvalidInput(splicing.UNUSUAL_LAYOUT)
    changed = Edit(edit.name, text, edit.base)
    try:
        _ = changed.policy
    except PolicyError as error:
        problem = error.problems[0]
        hint = f" ({problem.hint})" if problem.hint else ""
        raise InvalidInput(f"The policy would not load: {problem.message}{hint}.") from None
    return changed


def _says(text: str, expected: dict[str, Any]) -> bool:
    try:
        return splicing.is_same(_data(text), expected)
    except PolicyError:
        return False
