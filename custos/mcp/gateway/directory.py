"""The merged lists that a client sees, and finding the server behind each name and URI in them."""

import asyncio
from collections.abc import Iterable
from typing import Any

from custos.mcp.gateway.listings import RESOURCES, TEMPLATES, Listing
from custos.mcp.gateway.route import Route
from custos.mcp.messages import INVALID_PARAMS, Message, members, part
from custos.mcp.recent import Recent

#: Many clients read only the first page, so it is a large one.
PAGE_ITEMS = 1000
#: How long a list is kept for its later pages, so that the servers are not asked again for each.
PAGING_SECONDS = 10
NO_SUCH_RESOURCE = -32002
#: With a server's prefix, this goes before a URI that an earlier server of the file lists too.
ALIAS = "custos://"


class BadRequest(Exception):
    """A request that can go to no server."""

    def __init__(self, text: str, code: int = INVALID_PARAMS) -> None:
        super().__init__(text)
        self.code = code


class Directory:
    """One client's view of all servers."""

    def __init__(self, routes: list[Route], patience: float) -> None:
        self._routes, self._patience = routes, patience
        self._prefixes = tuple(route.prefix for route in routes)
        #: For resources and for templates, the server that was first to list each.
        self._owners: dict[Listing, dict[str, Route]] = {RESOURCES: {}, TEMPLATES: {}}
        self._linked: Recent[Route] = Recent(1000, seconds=86400)
        self._unfinished: dict[Listing, list[Message]] = {}

    async def page(self, listing: Listing, cursor: Any) -> dict[str, Any]:
        """Return the result of a list request. A cursor is an offset, so any copy of the gateway takes it."""
        if cursor and not (isinstance(cursor, str) and cursor.isdecimal() and len(cursor) < 10):
            raise BadRequest("this cursor is not from the gateway")
        start, begun = int(cursor or 0), self._unfinished.pop(listing, None)
        items, end = begun if begun and start else await self._merged(listing), start + PAGE_ITEMS
        if end >= len(items):
            return {listing.field: items[start:]}
        self._unfinished[listing] = items
        if items is not begun:
            asyncio.get_running_loop().call_later(PAGING_SECONDS, self._unfinished.pop, listing, None)
        return {listing.field: items[start:end], "nextCursor": str(end)}

    async def _merged(self, listing: Listing) -> list[Message]:
        lists = await asyncio.gather(*(route.lists.get(listing, self._patience) for route in self._routes))
        merged, owners = [], dict[str, Route]()
        for route, items in zip(self._routes, lists, strict=True):
            for item in items:
                name = item[listing.key]
                if listing not in self._owners:
                    name = route.prefix + name
                elif name.startswith(ALIAS) or owners.setdefault(name, route) is not route:
                    name = f"{ALIAS}{route.prefix}/{name}"
                merged.append(item | {listing.key: name})
        if listing in self._owners:
            self._owners[listing] = owners
        return merged

    def named(self, name: Any, kind: str) -> tuple[Route, str]:
        """Return the server of a tool, prompt or task, and the name that it has there."""
        if not isinstance(name, str):
            raise BadRequest(f"the {kind}'s name must be text")
        for route in self._routes:
            if name.startswith(route.prefix) and name != route.prefix:
                return route, name.removeprefix(route.prefix)
        if len(self._routes) == 1:
            return self._routes[0], name
        raise BadRequest(f"no such {kind}: names start with one of {', '.join(self._prefixes)}")

    async def located(self, uri: Any) -> tuple[Route, str]:
        """Return the server of a resource, and the URI that it has there. No other server learns of it."""
        if not isinstance(uri, str):
            raise BadRequest("`uri` must be text")
        for route in self._routes:
            if uri.startswith(alias := f"{ALIAS}{route.prefix}/"):
                return route, uri.removeprefix(alias)
        if len(self._routes) == 1:
            return self._routes[0], uri
        if owner := self._owners[RESOURCES].get(uri) or self._linked.get(uri) or self._by_template(uri):
            return owner, uri
        await asyncio.gather(self._merged(RESOURCES), self._merged(TEMPLATES))
        if owner := self._owners[RESOURCES].get(uri) or self._by_template(uri) or self._by_scheme(uri):
            return owner, uri
        raise BadRequest("no server lists this resource", NO_SUCH_RESOURCE)

    def note_links(self, route: Route, result: Any) -> None:
        """Remember whose the resources are that a tool's result names, since they need not be listed."""
        for item in members(result.get("content") if isinstance(result, dict) else None):
            if isinstance(uri := item.get("uri") or part(item, "resource").get("uri"), str):
                self._linked.put(uri, self._linked.get(uri) or route)

    def _by_template(self, uri: str) -> Route | None:
        templates = self._owners[TEMPLATES]
        fitting = [each for each in templates if _fits(each, uri)]
        # The longest fixed start is the most specific.
        return templates[max(fitting, key=lambda each: len(each.partition("{")[0]))] if fitting else None

    def _by_scheme(self, uri: str) -> Route | None:
        scheme = uri.partition(":")[0] + ":"
        listed = (pair for owners in self._owners.values() for pair in owners.items())
        offering = (
            r for r in self._routes if r.backend.connection and r.backend.connection.offers("resources")
        )
        return _only(route for name, route in listed if name.startswith(scheme)) or _only(offering)


def _only(routes: Iterable[Route]) -> Route | None:
    return found.pop() if len(found := set(routes)) == 1 else None


def _fits(template: str, uri: str) -> bool:
    """Tell whether a URI has a template's fixed parts, in their order."""
    first, *rest = template.split("{")
    if not uri.startswith(first):
        return False
    at = len(first)
    for fixed in (piece.partition("}")[2] for piece in rest):
        if (at := uri.find(fixed, at)) < 0:
            return False
        at += len(fixed)
    return True
