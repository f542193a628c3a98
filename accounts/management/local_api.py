"""Lets `custos user` and `custos agent` call the admin API's endpoints on the server's own host."""

from typing import Any

import msgspec

from accounts.agents import api as agents
from accounts.users import api as users
from custos.evidence.records import COMMAND_LINE
from custos_base.commands import ServerCommand

ENDPOINTS = {(each.method, each.route): each for each in [*agents.ENDPOINTS, *users.ENDPOINTS]}


def local_api(method: str, route: str, name: str = "", /, **fields: Any) -> Any:
    named = {"name": name} if "<path:name>" in route else {}
    return msgspec.to_builtins(ENDPOINTS[method, route].run(COMMAND_LINE, fields, fields, **named))


class ApiCommand(ServerCommand):
    def run(self, **options: Any) -> None:
        options["act"](local_api, **options)
