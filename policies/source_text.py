"""A policy's bytes, and the text that a browser shows and sends back."""


def from_browser(text: str) -> str:
    """Browsers send every line end as CRLF, whatever the text had."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def as_text(source: bytes) -> str:
    return from_browser(source.decode("utf-8-sig"))
