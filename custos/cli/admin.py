"""What the commands share that act through the admin API, here or on another machine.

Stdout gets only the result; remarks go to stderr.
"""

import json
import os
import re
import sys
import unicodedata
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol
from urllib.parse import quote

import httpx

from custos.errors import CustosError, InvalidInput, RequestFailed, Unavailable
from custos.text import one_line

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 24 * 3600}
TIMEOUT_SECONDS = 60


class Api(Protocol):
    def __call__(self, method: str, route: str, name: str = "", /, **fields: Any) -> Any:
        """Return an endpoint's answer. `name` fills in `<path:name>`; `fields` are the body or the query."""


def remote_api(method: str, route: str, name: str = "", /, **fields: Any) -> Any:
    """Return the JSON answer to `remote_request`, and name the server if the request may change it."""
    answer = _json_of(response := remote_request(method, route, name, **fields))
    if method != "GET":
        remark(f"Used the server at {response.url.netloc.decode()}.")
    return answer


def remote_answer(method: str, route: str, name: str = "", /, **fields: Any) -> Any:
    """Return the JSON answer to `remote_request`, for a command that says itself what it has changed."""
    return _json_of(remote_request(method, route, name, **fields))


def _json_of(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise _not_custos(response) from None


def remote_request(method: str, route: str, name: str = "", /, **fields: Any) -> httpx.Response:
    """Return the whole answer to `remote_stream`."""
    with remote_stream(method, route, name, **fields) as response:
        response.read()
    return response


@contextmanager
def remote_stream(method: str, route: str, name: str = "", /, **fields: Any) -> Iterator[httpx.Response]:
    """Ask the server at CUSTOS_URL, as the user whose token is CUSTOS_TOKEN. A refusal is raised."""
    url, token = (os.environ.get(variable, "").strip() for variable in ("CUSTOS_URL", "CUSTOS_TOKEN"))
    if not url.startswith(("http://", "https://")):
        raise InvalidInput("CUSTOS_TOKEN is set, so CUSTOS_URL must be the server's http(s):// address")
    if not re.fullmatch(r"\w+", token, re.ASCII):
        raise InvalidInput("CUSTOS_TOKEN is not a personal token")
    if "<path:name>" in route and name.strip() in ("", ".", ".."):
        raise InvalidInput(f"“{name}” can't be a name in an address")
    path = route.replace("<path:name>", quote(name, safe="", errors="replace"))
    given: dict[str, Any] = (
        {"params": fields} if method in ("GET", "DELETE") else {"content": json.dumps(fields)}
    )
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        with httpx.stream(
            method, f"{url.rstrip('/')}/api/v1/{path}", headers=headers, timeout=TIMEOUT_SECONDS, **given
        ) as response:
            if not response.is_success:
                response.read()
                raise _refusal(response)
            yield response
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Unavailable(f"no answer from CUSTOS_URL ({type(error).__name__}: {error})") from None


def _refusal(response: httpx.Response) -> CustosError:
    try:
        error = response.json()["error"]
        message, code = "\n".join(map(one_line, str(error["message"]).split("\n"))), error["code"]
    except (ValueError, KeyError, TypeError):
        return _not_custos(response)
    if response.is_server_error:
        return Unavailable(message)
    return RequestFailed(message, code=code, status=response.status_code)


def _not_custos(response: httpx.Response) -> Unavailable:
    return Unavailable(f"CUSTOS_URL answered HTTP {response.status_code}, not as Custos's API")


def run_remotely(parser: ArgumentParser, argv: list[str]) -> int:
    options = vars(parser.parse_args(argv))
    options["act"](remote_api, **options)
    return 0


def duration(text: str) -> int:
    """Parse an argument such as `12h` into seconds."""
    if text == "0":
        return 0
    if not (found := re.fullmatch(r"([0-9]{1,5})([smhd])", text)):
        raise ArgumentTypeError("expected up to five digits and s, m, h or d, such as 12h")
    return int(found[1]) * UNITS[found[2]]


def remark(text: str) -> None:
    print(one_line(text), file=sys.stderr)


def print_table(rows: list[dict[str, Any]], *, as_json: bool, empty: str) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
    elif not rows:
        remark(empty)
    else:
        lines = [[name.upper() for name in rows[0]], *([_cell(v) for v in row.values()] for row in rows)]
        widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            cells = (cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True))
            print("  ".join(cells).rstrip())


def _cell(value: Any) -> str:
    return one_line(", ".join(map(str, value)) if isinstance(value, list) else value or "") or "-"


def _width(text: str) -> int:
    """Columns in a terminal, where East Asian characters take two and combining marks none."""
    shown = (char for char in text if unicodedata.category(char) != "Mn")
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in shown)
