"""The form in which a reviewer edits arguments: a field for each, or one for the whole JSON."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from approvals.preview import as_json
from custos.errors import InvalidInput
from custos.protocol import strictjson
from custos.text import one_line, visible

MAX_EDITABLE_BYTES = 512 * 1024
MAX_FIELDS = 40
MAX_ROWS = 14


class Input(NamedTuple):
    name: str
    label: str
    text: str
    is_json: bool

    @property
    def key(self) -> str:
        """The argument's name as the form carries it, so that an edit means the same after someone else's."""
        return json.dumps(self.label)

    @property
    def rows(self) -> int:
        return min(MAX_ROWS, self.text.count("\n") + 1 + len(self.text) // 80)


def escaped_json(value: Any) -> str:
    """JSON in which invisible characters are written as escapes: a text box would hide or drop them."""
    text = as_json(value)
    hidden = {character for character in set(text) if visible(character) != character}
    return text.translate({ord(character): json.dumps(character)[1:-1] for character in hidden}).replace(
        "\x7f", "\\u007f"
    )


def inputs(args: dict[str, Any], *, whole: bool) -> list[Input]:
    if whole or not 0 < len(args) <= MAX_FIELDS:
        return [Input("json", "Arguments", escaped_json(args), True)]
    return [
        Input(f"arg-{index}", key, value, False)
        if isinstance(value, str) and visible(value) == value
        else Input(f"arg-{index}", key, escaped_json(value), True)
        for index, (key, value) in enumerate(args.items())
    ]


def parse(form: Mapping[str, str]) -> dict[str, Any]:
    """Return the arguments that a filled-in form of `inputs` stands for."""
    if "json" in form:
        edited = _json("The arguments", form["json"])
        if not isinstance(edited, dict):
            raise InvalidInput("the arguments must be a JSON object, in { }")
        return edited
    edited = {}
    count = form.get("editing", "")
    if count not in map(str, range(1, MAX_FIELDS + 1)):
        raise InvalidInput("the form does not say how many arguments it has")
    for name in (f"arg-{index}" for index in range(int(count))):
        if name not in form or f"{name}-key" not in form:
            raise InvalidInput("an argument is missing from the form")
        key, text = str(_json("A name", form[f"{name}-key"])), form[name].replace("\r\n", "\n")
        edited[key] = _json(one_line(key), text) if f"{name}-is-json" in form else text
    return strictjson.loads(as_json(edited, indent=-1).encode())


def _json(label: str, text: str) -> Any:
    try:
        return strictjson.loads(text.encode())
    except InvalidInput as error:
        if error.code != "invalid_json":
            raise InvalidInput(f"{label}: {error}") from None
        place = re.search(r"line \d+ column \d+", str(error))
        where = f" (at {place[0]})" if place else ""
        hint = 'Write a number as 4000.5, text in "double quotes", and a list as [1, 2].'
        raise InvalidInput(f"{label} can't be read as JSON{where}. {hint}") from None
