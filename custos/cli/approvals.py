"""`custos approvals`: list, show, approve and deny held calls from a terminal, with a reviewer's token."""

import json
import os
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterator
from typing import Any

from custos.cli.admin import Api, print_table, remark, run_remotely
from custos.errors import Conflict, InvalidInput, NotFound
from custos.text import one_line, visible

LISTED = ("id", "agent", "user", "tool", "rule", "risk", "approved_by", "expires_at")
Item = dict[str, Any]


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="custos approvals",
        description="Decide held calls on the server at CUSTOS_URL, as the user whose token is CUSTOS_TOKEN.",
    )
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    listing = verbs.add_parser("list", help="list the calls that wait for you, oldest first")
    showing = verbs.add_parser("show", help="show one call as its card does")
    listing.set_defaults(act=_list)
    showing.set_defaults(act=_show)
    showing.add_argument("id", type=_id)
    for verb in listing, showing:
        verb.add_argument("--json", action="store_true", dest="as_json", help="print JSON")
    for vote in "approve", "deny":
        verb = verbs.add_parser(vote, help=f"{vote} a call")
        verb.set_defaults(act=_vote, vote=vote)
        verb.add_argument("id", type=_id)
        verb.add_argument("--comment", help="text for the agent")
        verb.add_argument("--args-hash", help="as `show` printed it; needed to approve an edited call")
    return run_remotely(parser, argv)


def _id(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19 and int(text) > 0):
        raise ArgumentTypeError("expected a number from the ID column of `custos approvals list`")
    return int(text)


def _page(api: Api, **query: int) -> dict[str, Any]:
    if not os.environ.get("CUSTOS_TOKEN", "").strip():
        raise InvalidInput("set CUSTOS_TOKEN to your personal token, and CUSTOS_URL to the server's address")
    page: dict[str, Any] = api("GET", "approvals", **query)
    return page


def _waiting(api: Api) -> Iterator[Item]:
    page = _page(api)
    yield from page["items"]
    while page["next"] and page["items"]:
        page = _page(api, after=page["items"][-1]["id"])
        yield from page["items"]


def _item(api: Api, id: int, **query: int) -> Item:
    item: Item
    for item in _page(api, after=id - 1, limit=1, **query)["items"]:
        if item["id"] == id:
            return item
    raise NotFound(f"no call with the id {id} is waiting for you")


def _list(api: Api, *, as_json: bool, **_: Any) -> None:
    rows = [{name: item[name] for name in LISTED} for item in _waiting(api)]
    print_table(rows, as_json=as_json, empty="Nothing is waiting for you.")


def _show(api: Api, *, id: int, as_json: bool, **_: Any) -> None:
    if as_json:
        print(json.dumps(_item(api, id), indent=2))
        return
    item = _item(api, id, text=1)
    if item["text"] is None and item["args"] is not None:
        raise Conflict("this call can't be shown: it has just changed, or what is stored of it is damaged")
    for name, value in item.items():
        if value and name not in ("args", "context", "text"):
            print(f"{name:<13}{one_line(', '.join(value) if isinstance(value, list) else value)}")
    if item["text"] is None:
        remark("What is stored of this call is damaged, so it can only be denied.")
    else:
        print(f"\n{visible(item['text'])}")


def _vote(api: Api, *, id: int, vote: str, comment: str | None, args_hash: str | None, **_: Any) -> None:
    item = _item(api, id)
    if vote == "approve" and item["edited"] and not args_hash:
        raise Conflict(
            f"a reviewer has edited this call: read `custos approvals show {id}`, then give --args-hash"
        )
    ballot = {"vote": vote, "comment": comment, "args_hash": args_hash or item["args_hash"]}
    answer = api("POST", f"approvals/{id}/votes", **ballot)
    print(answer["status"])
    if answer["status"] == "pending":
        remark(
            f"Your vote is saved. The call has {len(answer['approved_by'])} of {answer['quorum']} approvals."
        )
