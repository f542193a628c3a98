"""Lets commands such as `custos user` call the admin API's endpoints on the server's own host."""

from typing import Any

import msgspec
from django.urls import get_resolver

from accounts.api import ENDPOINTS
from custos.evidence.records import COMMAND_LINE
from custos_base.commands import ServerCommand


def local_api(method: str, route: str, name: str = "", /, **fields: Any) -> Any:
    get_resolver().url_patterns  # noqa: B018  Loading the routes declares the endpoints.
    [found] = (each for each in ENDPOINTS if (each.method, each.route) == (method, route))
    named = {"name": name} if "<path:name>" in route else {}
    return msgspec.to_builtins(found.run(COMMAND_LINE, fields, fields, **named))


class ApiCommand(ServerCommand):
    def run(self, **options: Any) -> None:
        options["act"](local_api, **options)
