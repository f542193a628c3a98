from datetime import timedelta
from typing import Any

from django.core.management import CommandParser

from accounts import actions, links
from accounts.lookups import user_named
from accounts.management.verbs import VerbCommand, duration
from accounts.models import ROLES, User
from custos.errors import InvalidInput
from custos.evidence.records import COMMAND_LINE
from custos_base.db import write


class Command(VerbCommand):
    help = "Add users, and print their links and tokens."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        add = verbs.add_parser("add", help="add a user and print a link for setting the password")
        add.add_argument("name")
        add.add_argument("--role", action="append", choices=ROLES, required=True, help="may be repeated")
        add.add_argument("--group", action="append", default=[], help="made if new; may be repeated")
        add.add_argument("--email", default="", help="where password resets are mailed")

        token = verbs.add_parser("token", help="print a new personal token")
        token.add_argument("name")
        token.add_argument("--label", default="command line", help="its name on the tokens page")
        token.add_argument("--expires", type=duration, metavar="90d", help="default: never")

        link = verbs.add_parser("link", help="print a new link for setting the password")
        link.add_argument("name")
        link.add_argument("--remove-second-factor", action="store_true", help="for a lost authenticator")

        verbs.add_parser("list", help="list the users").add_argument("--json", action="store_true")

    def do_add(self, name: str, role: list[str], group: list[str], email: str, **_: Any) -> None:
        with write():
            user = actions.add_user(name, roles=role, groups=group, email=email, by=COMMAND_LINE)
            link = links.password_link(user, by=COMMAND_LINE)
        self._hand_over(user, link)

    def do_link(self, name: str, remove_second_factor: bool, **_: Any) -> None:
        user = user_named(name)
        if remove_second_factor:
            actions.remove_second_factor(user, by=COMMAND_LINE)
        self._hand_over(user, links.password_link(user, by=COMMAND_LINE))

    def do_token(self, name: str, label: str, expires: timedelta | None, **_: Any) -> None:
        if expires == timedelta(0):
            raise InvalidInput("--expires must be longer than 0.")
        self.stdout.write(
            actions.issue_user_token(user_named(name), name=label, lifetime=expires, by=COMMAND_LINE)
        )

    def do_list(self, json: bool, **_: Any) -> None:
        rows = [
            {
                "name": user.username,
                "roles": user.roles,
                "groups": [group.name for group in user.review_groups.all()],
                "email": user.email,
                "state": "active" if user.is_active else "deactivated",
            }
            for user in User.objects.order_by("folded_name").prefetch_related("review_groups")
        ]
        self.table(rows, as_json=json, empty="No users yet. Add one: custos user add NAME --role admin")

    def _hand_over(self, user: User, link: str) -> None:
        self.remark(f"Give this link to {user}. It works once, within {links.HANDED_OVER.days} days.")
        self.stdout.write(link)
