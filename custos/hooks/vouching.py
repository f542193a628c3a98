"""Keeps the words that vouch for a session's arguments: the developer's prompts, and trusted output."""

import functools
import threading
from pathlib import Path
from typing import Any

from custos.hooks.notes import Notes
from custos.trust.vouching import Voucher

_SERIES = ("prompt", "trusted")


class _Loaded:
    """A session's words in memory, and the notes that they came from."""

    def __init__(self) -> None:
        self.voucher, self.lock = Voucher(), threading.Lock()
        self.names: set[str] = set()


@functools.lru_cache(16)
def _loaded(folder: Path) -> _Loaded:
    return _Loaded()


def note_prompt(notes: Notes, prompt: str) -> None:
    notes.append("prompt", prompt)
    notes.trim("prompt")


def note_output(notes: Notes, output: Any, args: dict[str, Any]) -> None:
    notes.append("trusted", Voucher().without_echoes(output, args))
    notes.trim("trusted")


def vouched(notes: Notes, args: dict[str, Any]) -> list[str]:
    """Return the names of the arguments that the session's words vouch for."""
    loaded = _loaded(notes.folder)
    with loaded.lock:
        names = notes.names(*_SERIES)
        for name in names:
            if name not in loaded.names and (words := notes.get(name)):
                loaded.voucher.add(words)
        loaded.names = set(names)
    return loaded.voucher.vouched(args)
