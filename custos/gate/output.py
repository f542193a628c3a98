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
    """Mask the message of a tool's exception, and end it with the notice of a change.

    Programs give that message to the model as the call's result. Where it can't be masked in place,
    this raises a `RuntimeError` with the masked text.
    """
    if not isinstance(error, Exception) or not (notice or redact):
        return
    ending = f"\n\n{notice}" if notice else ""
    for name in (*_MESSAGES, "filename"):
        if isinstance(text := getattr(error, name, None), str):
            with suppress(AttributeError):
                setattr(error, name, masked(text, redact) + ending * (name in _MESSAGES))
    match args := masked(error.args, redact):
        case (*first, str(text)):
            error.args = (*first, text + ending)
        case _:
            error.args = (*args, notice) if notice else args
    if redact and (safe := masked(text := str(error).replace(ending, ""), redact)) != text:
        raise RuntimeError(f"{type(error).__name__}: {safe}{ending}") from None
    if notice:
        error.add_note(notice)
