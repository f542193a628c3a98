"""A tool as its server describes it. Nothing in a definition is trusted to have its proper shape."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class KnownTool(Struct):
    server: str
    definition: dict[str, Any]

    @property
    def name(self) -> str:
        return self.definition["name"]

    @property
    def schema(self) -> dict[str, Any]:
        return _mapping(self.definition.get("inputSchema"))

    @property
    def arguments(self) -> dict[str, Any]:
        """Return each argument's schema, by name."""
        return _mapping(self.schema.get("properties"))

    def hint(self, name: str) -> bool:
        """Return one of the server's annotations, or what MCP assumes where it is missing."""
        claimed = _mapping(self.definition.get("annotations")).get(f"{name}Hint")
        return claimed if isinstance(claimed, bool) else name in ("destructive", "openWorld")

    @property
    def claims(self) -> list[str]:
        """Return the annotations in words."""
        if not _mapping(self.definition.get("annotations")):
            return []
        changes = "destructive" if self.hint("destructive") else "only adds"
        return ["read-only" if self.hint("readOnly") else changes, *["open world"] * self.hint("openWorld")]


def from_listings(listings: Mapping[str, Iterable[dict[str, Any]]]) -> list[KnownTool]:
    """Return the tools that each named server lists."""
    return [
        KnownTool(server, tool)
        for server, tools in listings.items()
        for tool in tools
        if isinstance(tool.get("name"), str)
    ]


def alternatives(schema: Any, root: dict[str, Any], depth: int = 0) -> list[dict[str, Any]]:
    """Return the plain schemas that a value may meet. An empty one stands for anything."""
    schema = _mapping(schema)
    if depth > 8 or "allOf" in schema:
        return [{}]
    if isinstance(pointer := schema.get("$ref"), str):
        target: Any = root
        for key in pointer.split("/")[1:]:
            target = _mapping(target).get(key)
        return alternatives(target, root, depth + 1)
    if isinstance(parts := schema.get("anyOf") or schema.get("oneOf"), list):
        return [each for part in parts[:16] for each in alternatives(part, root, depth + 2)]
    return [schema]


def types_of(schemas: list[dict[str, Any]]) -> set[str] | None:
    """Return the JSON types that these schemas admit, less null, or None if they admit any."""
    found: set[str] = set()
    for schema in schemas:
        names = schema.get("type")
        if not (names := names if isinstance(names, list) else [names] * isinstance(names, str)):
            return None
        found.update("number" if name == "integer" else str(name) for name in names)
    return found - {"null"} or None
