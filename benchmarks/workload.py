"""The policy of 100 rules and the varied calls that every whole-gate benchmark uses."""

import json
import random
from typing import Any

RULES = 100
Step = tuple[str, dict[str, Any]]


def rules() -> list[dict[str, Any]]:
    """In the part of the language that custos-mcp reads too. One rule in ten denies."""
    conditions: list[dict[str, Any]] = [
        {},
        {"args.path": {"prefix": "/workspace/"}},
        {"args.amount": {"lt": 1000}},
        {"args.region": {"in": ["eu", "uk", "us"]}},
    ]
    return [
        {
            "id": f"r{n}",
            "when": {"tool": f"tool_{n}", **conditions[n % 4]},
            "decision": "allow" if n % 10 else "deny",
        }
        for n in range(RULES)
    ]


def policy_text() -> str:
    return json.dumps({"version": 1, "id": "benchmark", "default": "deny", "rules": rules()}, indent=1)


def calls(count: int, seed: int = 1) -> list[Step]:
    draw = random.Random(seed)
    return [
        (
            f"tool_{draw.randrange(RULES)}",
            {
                "path": f"/workspace/src/module_{draw.randrange(10**6)}.py",
                "amount": draw.randrange(1050),
                "region": draw.choice(["eu", "uk", "us"]),
                "note": "n" * draw.randrange(120),
            },
        )
        for _ in range(count)
    ]


def tool(**args: Any) -> dict[str, Any]:
    return {"read": args["path"]}
