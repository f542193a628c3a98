"""MCP tools' definitions: the part that a model reads, and its fingerprint."""

from typing import Any

from custos.protocol.canonical import canonical, sha256

#: The parts of an MCP tool's definition that a model reads.
DEFINING_FIELDS = ("name", "title", "description", "inputSchema", "outputSchema", "annotations")
_SCHEMAS = ("inputSchema", "outputSchema")
# JSON Schema's keywords, by what they hold: a set, data whose order counts, or schemas by name.
_SETS = ("required", "enum")
_DATA = ("default", "const", "examples")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def defining_part(tool: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a tool's definition that a model reads."""
    return {field: tool[field] for field in DEFINING_FIELDS if tool.get(field) is not None}


def normalised(tool: dict[str, Any]) -> dict[str, Any]:
    """Return the defining part, with every `required` and `enum` of its schemas sorted."""
    return {
        field: _with_sorted_sets(value) if field in _SCHEMAS else value
        for field, value in defining_part(tool).items()
    }


def fingerprint(tool: dict[str, Any]) -> str:
    """Return a hash that changes with what a model reads of a tool, but not with the order of a set."""
    return sha256(canonical(normalised(tool)))


def fingerprints(tool: dict[str, Any]) -> set[str]:
    """Return the hashes that name a definition: its fingerprint, and the hash of it as it was written."""
    return {fingerprint(tool), sha256(canonical(defining_part(tool)))}


def _with_sorted_sets(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_sorted_sets(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _SETS and isinstance(value, list):
            result[keyword] = sorted(value, key=canonical)
        elif keyword in _NAMED_SCHEMAS and isinstance(value, dict):
            result[keyword] = {name: _with_sorted_sets(inner) for name, inner in value.items()}
        elif keyword not in _DATA:
            result[keyword] = _with_sorted_sets(value)
    return result
