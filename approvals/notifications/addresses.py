"""Addresses as people paste them."""

import re

import httpx
from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from approvals.notifications.models import Kind
from custos.errors import InvalidInput
from custos.text import one_line

MOST_RECIPIENTS = 20
LONGEST = 4000


def clean_address(kind: str, text: str) -> str:
    """`text` as it is stored."""
    if len(text) > LONGEST:
        raise InvalidInput(f"An address can have at most {LONGEST:,} characters.")
    if kind == Kind.SLACK_APP:
        return _channel(text.strip())
    return _mailboxes(text) if kind == Kind.EMAIL else clean_url(text.strip())


def _channel(text: str) -> str:
    if found := re.fullmatch(r"(?:https://\S+/)?([CG][A-Z0-9]{6,30})/?", text):
        return found[1]
    raise InvalidInput("Give the channel's ID, such as C0123ABCDEF. Slack shows it in the channel's details.")


def _mailboxes(text: str) -> str:
    # A display name may hold a comma, so it reaches back to the address or the semicolon before it.
    bare = re.sub(r'(?:"[^"]*"|(?<![^,;\n])[^"@<>;\n]*)\s*<([^<>]*)>', r" \1 ", text)
    found = list(dict.fromkeys(re.findall(r"[^\s,;]+", bare)))
    if not found:
        raise InvalidInput("Give at least one mail address.")
    for address in found:
        try:
            validate_email(address if one_line(address) == address else "")
        except ValidationError:
            raise InvalidInput(f"“{one_line(address)}” is not a mail address.") from None
    if len(found) > MOST_RECIPIENTS:
        raise InvalidInput(f"A destination has at most {MOST_RECIPIENTS} addresses. Use a mailing list.")
    return ", ".join(found)


def clean_url(text: str) -> str:
    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 2**16)
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable or " " in text or one_line(text) != text:
        raise InvalidInput("The address must be one URL that starts with https:// or http://.")
    return str(url)
