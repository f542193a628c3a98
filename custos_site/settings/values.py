"""Reading environment variables, so that a bad one stops the start and is named."""

import os
from collections.abc import Collection

from custos.errors import InvalidInput


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def number(name: str, default: int, least: int, most: int) -> int:
    given = text(name, str(default))
    if not (given.isdecimal() and len(given) < 10 and least <= int(given) <= most):
        raise InvalidInput(f"{name} must be a whole number from {least} to {most}")
    return int(given)


def choice(name: str, default: str, choices: Collection[str]) -> str:
    if (given := text(name, default).lower()) not in choices:
        raise InvalidInput(f"{name} must be one of: {', '.join(choices)}")
    return given
