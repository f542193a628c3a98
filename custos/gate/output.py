"""Preparing what a tool returned or raised for the model that will read it."""

from contextlib import suppress
from typing import Any

from custos.protocol.answers import Redaction

#: An exception that has these shows them in place of its `args`.
_MESSAGES = ("message", "strerror")


def masked(output: Any, redact: Redaction | None) -> Any:
    """Return the output with what `redact` names masked. The patterns are loaded only if it names any."""
    if redact is None:
        return output
    from custos.trust import secrets

    return secrets.masked(output, redact)


def prepare_error(error: BaseException, notice: str, redact: Redaction | None) -> None:
    """End a tool's exception with the notice of a change. If it holds a secret, raise a masked copy instead.

    Programs give its message, or its whole traceback, to the model as the call's result.
    """
    safe = masked(error, redact)
    if notice and isinstance(safe, Exception):
        _add_notice(safe, notice)
    if safe is not error:
        context = safe.__context__
        try:
            raise safe
        finally:
            safe.__context__ = context  # Raising it has put the original there.


def _add_notice(error: Exception, notice: str) -> None:
    for name in _MESSAGES:
        if isinstance(text := getattr(error, name, None), str):
            with suppress(AttributeError):
                setattr(error, name, f"{text}\n\n{notice}")
    match error.args:
        case (*first, str(text)):
            error.args = (*first, f"{text}\n\n{notice}")
        case _:
            error.args = (*error.args, notice)
    error.add_note(notice)
