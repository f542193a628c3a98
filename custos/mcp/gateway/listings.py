"""The four lists that a server offers, and reading one through all its pages."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from custos.mcp.gateway.connection import ServerDown
from custos.mcp.messages import NO_SUCH_METHOD, Message, members, part

MAX_ITEMS, MAX_PAGES = 10_000, 1000


class Listing(NamedTuple):
    method: str
    capability: str
    #: The result's field that holds the items, and the item's field that names it.
    field: str
    key: str


TOOLS = Listing("tools/list", "tools", "tools", "name")
PROMPTS = Listing("prompts/list", "prompts", "prompts", "name")
RESOURCES = Listing("resources/list", "resources", "resources", "uri")
TEMPLATES = Listing("resources/templates/list", "resources", "resourceTemplates", "uriTemplate")
LISTINGS = {each.method: each for each in (TOOLS, PROMPTS, RESOURCES, TEMPLATES)}


async def read_all(listing: Listing, ask: Callable[[dict[str, Any]], Awaitable[Message]]) -> list[Message]:
    """Return a list's items, each once. `ask` takes a page's params and returns the server's reply."""
    items: dict[str, Message] = {}
    cursors: set[str] = set()
    params: dict[str, Any] = {}
    while len(items) < MAX_ITEMS and len(cursors) < MAX_PAGES:
        reply = await ask(params)
        if reply.get("error") is not None:
            if params.get("cursor") == "" or part(reply, "error").get("code") == NO_SUCH_METHOD:
                break
            raise ServerDown(f"gave an error for {listing.method}")
        page = part(reply, "result")
        items |= {i[listing.key]: i for i in members(page.get(listing.field)) if _is_usable(i, listing)}
        # An empty cursor is a cursor too. A server that means "no more" by it sends it again.
        if not isinstance(cursor := page.get("nextCursor"), str) or cursor in cursors:
            break
        cursors.add(cursor)
        params = {"cursor": cursor}
    return list(items.values())


def _is_usable(item: Message, listing: Listing) -> bool:
    """Clients reject a whole list for one item without these, which would cost every server its tools."""
    if not (isinstance(item.get(listing.key), str) and isinstance(item.get("name"), str)):
        return False
    if listing is TOOLS and "type" not in part(item, "inputSchema"):
        item["inputSchema"] = part(item, "inputSchema") | {"type": "object"}
    return True
