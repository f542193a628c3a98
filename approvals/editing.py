"""The form in which a reviewer edits arguments: a field for each, or one for the whole JSON."""

import json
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


def parse(args: dict[str, Any], form: Mapping[str, str]) -> dict[str, Any]:
    """The arguments that a filled-in `inputs(args)` stands for."""
    if "json" in form:
        edited = _json("Arguments", form["json"])
        if not isinstance(edited, dict):
            raise InvalidInput("the arguments must be a JSON object, in { }")
        return edited
    edited = {}
    for field in inputs(args, whole=False):
        if field.name not in form:
            raise InvalidInput(f"{one_line(field.label)} is missing from the form")
        text = form[field.name].replace("\r\n", "\n")
        edited[field.label] = _json(field.label, text) if field.is_json else text
    return strictjson.loads(as_json(edited, indent=-1).encode())


def _json(label: str, text: str) -> Any:
    try:
        return strictjson.loads(text.encode())
    except InvalidInput as error:
        raise InvalidInput(f"{one_line(label)}: {error}") from None
