"""Narrowing the queue and the history."""

from collections.abc import Mapping
from contextlib import suppress

from django.db.models import Q
from msgspec import Struct

from approvals import payloads, voters
from approvals.models import ApprovalQuerySet
from custos.call import RISKS
from custos.errors import InvalidInput

MAX_TEXT = 256
_SEARCHED = ("agent__name", "tool", "rule", "reason", "session", "server", "call_id", "group")


class Filters(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    q: str = ""
    agent: str = ""
    tool: str = ""
    risk: str = ""  # this one or higher
    only: int = 0  # one approval's id

    def __post_init__(self) -> None:
        if any(len(text) > MAX_TEXT or "\0" in text for text in (self.q, self.agent, self.tool)):
            raise InvalidInput(f"a filter is text of at most {MAX_TEXT} characters")
        if self.risk not in ("", *RISKS):
            raise InvalidInput(f"risk is one of {', '.join(RISKS)}")
        if not 0 <= self.only <= voters.MAX_ID:
            raise InvalidInput("no held call has this id")

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> "Filters":
        return cls(
            query.get("q", "").strip(), query.get("agent", ""), query.get("tool", ""), query.get("risk", "")
        )

    def __bool__(self) -> bool:
        return self != Filters()

    def _exact(self, rows: ApprovalQuerySet) -> ApprovalQuerySet:
        risks = RISKS[RISKS.index(self.risk) :] if self.risk else ()
        wanted = {"agent__name": self.agent, "tool": self.tool, "risk__in": risks, "pk": self.only}
        return rows.filter(**{field: value for field, value in wanted.items() if value})

    def settled(self, rows: ApprovalQuerySet) -> ApprovalQuerySet:
        """The matches among calls whose arguments are gone."""
        for word in self.q.split():
            rows = rows.filter(Q(*((f"{field}__icontains", word) for field in _SEARCHED), _connector=Q.OR))
        return self._exact(rows)

    def waiting(self, rows: ApprovalQuerySet) -> list[int]:
        """The matches among pending calls, oldest first. A search also reads the arguments on each card."""
        rows = self._exact(rows.waiting()).order_by("pk")
        words = self.q.casefold().split()
        if not words:
            return list(rows.values_list("pk", flat=True))
        found = []
        for pk, encrypted, *plain in rows.values_list("pk", "payload__preview", *_SEARCHED).iterator(500):
            with suppress(payloads.Damaged):
                plain += [
                    f"{field.name} {field.text}" for field in payloads.open_preview(pk, encrypted).fields
                ]
            text = " ".join(plain).casefold()
            if all(word in text for word in words):
                found.append(pk)
        return found
