"""`custos witness`: keep a server's checkpoints on another machine, and fail on a fork or a rollback."""

import argparse
import math
import os
import sys
import time
from functools import partial
from pathlib import Path

import httpx

from custos.cli.verify import trusted_key
from custos.errors import InvalidInput, Unavailable
from custos.evidence.records import timestamp
from custos.evidence.report import count, describe_key
from custos.evidence.signing import BadEvidence
from custos.evidence.witness import witness
from custos.home import ensure_home
from custos.text import one_line

MAX_ANSWER_BYTES = 4 * 2**20
TIMEOUT_SECONDS = 30
#: With --every, a server that gives no usable answer this many times in a row is a failure too.
MAX_MISSES = 10


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="custos witness", description="Keep a server's checkpoints. Exits 1 on a fork or a rollback."
    )
    parser.add_argument("url", nargs="?", default=os.environ.get("CUSTOS_URL"), help="default: CUSTOS_URL")
    parser.add_argument("--dir", type=Path, help="where to keep them (default: CUSTOS_HOME/witness)")
    parser.add_argument("--pub", metavar="FILE", help="the ledger's public key (default: the first one seen)")
    parser.add_argument("--every", type=float, metavar="SECONDS", help="keep looking (default: look once)")
    options = parser.parse_args(argv)
    if not (options.url or "").startswith(("http://", "https://")):
        parser.error("give the server's address, such as https://custos.example.com, or set CUSTOS_URL")
    if options.every is not None and not 0 < options.every < math.inf:
        parser.error("--every takes a number of seconds above 0")
    key, misses = trusted_key(options), 0
    folder = options.dir or ensure_home() / "witness"
    with httpx.Client(timeout=TIMEOUT_SECONDS) as client:
        while True:
            try:
                _look(partial(_fetch, client, options.url.rstrip("/")), folder, key)
                misses = 0
            except BadEvidence as error:
                print(f"ALARM  {one_line(error)}", file=sys.stderr)
                return 1
            except Unavailable as error:
                print(f"{timestamp()}  NO ANSWER  {one_line(error)}", file=sys.stderr)
                if options.every is None or (misses := misses + 1) >= MAX_MISSES:
                    return 1
            if options.every is None:
                return 0
            time.sleep(options.every)


def _look(fetch: partial[bytes], folder: Path, key: bytes | None) -> None:
    seen = witness(fetch, folder, trusted_key=key)
    if seen.previous_size is None:
        news = "first sighting; key " + describe_key(seen.first_key, "auditor" if key else "export", "server")
    else:
        news = (
            "unchanged" if seen.previous_size == seen.checkpoint.size else f"extends {seen.previous_size:,}"
        )
    print(f"{timestamp()}  OK  {count(seen.checkpoint.size, 'record')}, {news}", flush=True)


def _fetch(client: httpx.Client, url: str, path: str) -> bytes:
    body, deadline = b"", time.monotonic() + TIMEOUT_SECONDS
    try:
        with client.stream("GET", url + path, headers={"Accept-Encoding": "identity"}) as response:
            if response.status_code != 200:
                raise Unavailable(f"the server answered {response.status_code} to {path}")
            for chunk in response.iter_raw():
                body += chunk
                if len(body) > MAX_ANSWER_BYTES or time.monotonic() > deadline:
                    raise Unavailable(f"the answer to {path} is too long or too slow")
    except httpx.InvalidURL as error:
        raise InvalidInput(f"the server's address is not valid: {error}") from None
    except httpx.HTTPError as error:
        raise Unavailable(f"the server can't be reached: {error}") from None
    return body
