"""The JSON Schema of a policy file, for editors."""

from copy import deepcopy
from typing import Any

from custos.policy import cascade, conditions
from custos.policy.format import POLICY


def json_schema() -> dict[str, Any]:
    """It accepts all that the loader does. The loader checks more, such as regexes and duplicate ids."""
    return deepcopy(
        {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": "Custos policy",
            "anyOf": [POLICY.schema, cascade.POLICY.schema],
            "$defs": conditions.definitions() | cascade.DEFINITIONS,
        }
    )
