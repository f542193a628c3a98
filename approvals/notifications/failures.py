"""Why a message could not be sent, in our own words, since others' may quote an address."""

import smtplib
import socket
import ssl
import time
from collections.abc import Iterator

import httpx
from django.utils.http import parse_http_date_safe

#: For a whole request, however slowly its answer trickles in.
DEADLINE_SECONDS = 10
_CAUSES: dict[type[BaseException], str] = {
    TimeoutError: "no answer in time",
    ConnectionRefusedError: "the connection was refused",
    socket.gaierror: "the host's name was not found",
    ssl.SSLCertVerificationError: "the server's certificate is not trusted",
    ssl.SSLError: "TLS failed",
    smtplib.SMTPAuthenticationError: "the mail server refused the user or password",
    smtplib.SMTPRecipientsRefused: "the mail server refused every address",
    smtplib.SMTPNotSupportedError: "the mail server lacks STARTTLS or sign-in (see CUSTOS_SMTP_SECURITY)",
    smtplib.SMTPServerDisconnected: "the connection was lost",
    httpx.RemoteProtocolError: "the connection ended without an HTTP answer",
    ConnectionError: "the connection was lost",
}


def cause_of(error: BaseException) -> str:
    chain = list(_chain(error))
    for kind, words in _CAUSES.items():
        if any(isinstance(each, kind) for each in chain):
            return words
    if isinstance(error, smtplib.SMTPResponseException):
        return f"the mail server answered {error.smtp_code}"
    return f"it could not be sent ({type(error).__name__})"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = (
            error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__
        )


def seconds_until(retry_after: str) -> float:
    """Read a `Retry-After` header, which holds seconds or a date. Anything else counts as none."""
    if retry_after.isascii() and retry_after.isdecimal():
        return float(retry_after)
    return max(0, (parse_http_date_safe(retry_after) or 0) - time.time())
