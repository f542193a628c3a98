"""A held call's card as plain text, for a terminal. Whoever prints it must spell out hidden characters."""

from collections.abc import Iterable, Iterator
from typing import Any

from approvals import blocks, judging, layout, payloads
from approvals.models import Approval
from approvals.preview import whole_fields
from custos.text import one_line


def card(approval: Approval, held: payloads.Held) -> str:
    """Return the call's arguments and context, and then what a reviewer should weigh."""
    preview = payloads.preview(approval)
    used = judging.limits_used(approval) if preview.has_limits else []
    sections: dict[str, Iterable[str]] = {
        "Arguments": _values(held.args) if held.args else ["(none)"],
        "Context": _values(held.call.context or {}),
        "What it does": map(one_line, preview.effects),
        "Limits": (f"{one_line(each.limit)}{' (over)' * each.over}: {each}" for each in used),
        "Untrusted content that the session has read": map(one_line, preview.sources),
        "Arguments that nobody vouched for": map(one_line, preview.unvouched),
        "Change to the tool's definition": preview.definition_diff.splitlines(),
    }
    bodies = {title: "".join(f"\n  {line}" for line in lines) for title, lines in sections.items()}
    return "\n\n".join(title + body for title, body in bodies.items() if body)


def _values(values: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of each value. Those of a long text are marked, so that none can pose as a value."""
    for old, new in layout.paired(whole_fields(values)):
        if new:
            yield f"{old.name} → {new.name}:"
            compared = blocks.changed_lines(old.text, new.text)
            yield from (f"  {line}" for block in compared for line in block.shown.split("\n"))
        elif layout.is_block(old):
            yield f"{old.name}:"
            yield from (f"  │ {line}" for line in old.text.split("\n"))
        else:
            yield f"{old.name}: {layout.text_of(old)}"
