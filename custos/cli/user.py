"""`custos user`."""

from argparse import ArgumentParser
from typing import Any

from custos.cli.admin import Api, duration, print_table, remark, run_remotely
from custos.errors import InvalidInput

HELP = "Add users, and print their links and tokens."
USER = "users/<path:name>"


def main(argv: list[str]) -> int:
    parser = ArgumentParser("custos user", description=HELP)
    add_arguments(parser)
    return run_remotely(parser, argv)


def add_arguments(parser: ArgumentParser) -> None:
    verbs = parser.add_subparsers(dest="verb", required=True)
    add = verbs.add_parser("add", help="add a user and print a link for setting the password")
    add.add_argument("name")
    add.add_argument(
        "--role", action="append", default=[], help="admin, reviewer or auditor; may be repeated"
    )
    add.add_argument("--group", action="append", default=[], help="made if new; may be repeated")
    add.add_argument("--email", default="", help="for password resets and single sign-on")
    add.set_defaults(act=_add)

    token = verbs.add_parser("token", help="print a new personal token")
    token.add_argument("name")
    token.add_argument("--label", default="command line", help="its name on the tokens page")
    token.add_argument("--expires", type=duration, metavar="90d", help="default: never")
    token.add_argument(
        "--scope",
        action="append",
        default=[],
        help="limit it, as in `agents` or `policies/ID`; may be repeated",
    )
    token.set_defaults(act=_token)

    link = verbs.add_parser("link", help="print a new link for setting the password")
    link.add_argument("name")
    link.add_argument("--remove-second-factor", action="store_true", help="for a lost authenticator")
    link.set_defaults(act=_link)

    deactivate = verbs.add_parser("deactivate", help="sign a user out, and take away roles and tokens")
    deactivate.add_argument("name")
    deactivate.set_defaults(act=_deactivate)

    erase = verbs.add_parser("erase", help="erase a person's profile, address and comments, for good")
    erase.add_argument("name")
    erase.add_argument("--yes", action="store_true", help="confirm it, since it can't be undone")
    erase.set_defaults(act=_erase)

    listing = verbs.add_parser("list", help="list the users")
    listing.add_argument("--json", action="store_true")
    listing.set_defaults(act=_list)


def _add(api: Api, name: str, role: list[str], group: list[str], email: str, **_: Any) -> None:
    _hand_over(api("POST", "users", name=name, roles=role, groups=group, email=email))


def _link(api: Api, name: str, remove_second_factor: bool, **_: Any) -> None:
    _hand_over(api("POST", f"{USER}/link", name, remove_second_factor=remove_second_factor))


def _token(api: Api, name: str, label: str, expires: int | None, scope: list[str], **_: Any) -> None:
    if expires == 0:
        raise InvalidInput("--expires must be longer than 0.")
    print(api("POST", f"{USER}/tokens", name, name=label, lifetime=expires, scopes=scope)["token"])


def _deactivate(api: Api, name: str, **_: Any) -> None:
    remark(f"{api('PATCH', USER, name, active=False)['name']} is deactivated.")


def _erase(api: Api, name: str, yes: bool, **_: Any) -> None:
    if not yes:
        raise InvalidInput("Erasing can't be undone, and ends the account for good. Add --yes to go on.")
    remark(f"{api('POST', f'{USER}/erase', name)['name']} is erased. The ledger keeps the name.")


def _list(api: Api, json: bool, **_: Any) -> None:
    empty = "No users yet. Add one: custos user add NAME --role admin"
    print_table(api("GET", "users")["items"], as_json=json, empty=empty)


def _hand_over(user: dict[str, Any]) -> None:
    remark(f"Give this link to {user['name']}. It works once, within {user['link_days']} days.")
    print(user["link"])
