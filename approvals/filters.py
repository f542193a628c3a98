"""Narrowing the queue and the history."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from urllib.parse import urlencode

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from msgspec import Struct

from approvals import payloads, voters
from approvals.models import Approval, ApprovalQuerySet
from approvals.preview import Field, whole_fields
from custos.call import RISKS
from custos.errors import Conflict, InvalidInput
from custos_base import encryption

MAX_TEXT = 256
_SEARCHED = ("agent__name", "tool", "rule", "reason", "session", "server", "call_id", "group", "user")
_IN_ADDRESS = ("agent", "tool", "risk", "user", "outcome")
_SEARCH = "approvals search"


class Filters(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    q: str = ""
    agent: str = ""
    tool: str = ""
    user: str = ""
    risk: str = ""  # this one or higher
    only: int = 0  # one approval's id

    def __post_init__(self) -> None:
        if any(len(text) > MAX_TEXT or "\0" in text for text in (self.q, self.agent, self.tool, self.user)):
            raise InvalidInput(f"a filter is text of at most {MAX_TEXT} characters")
        if self.risk not in ("", *RISKS):
            raise InvalidInput(f"risk is one of {', '.join(RISKS)}")
        if not 0 <= self.only <= voters.MAX_ID:
            raise InvalidInput("no held call has this id")

    @classmethod
    def from_address(cls, request: HttpRequest) -> "Filters":
        """Read what `redirect_to_results` put in the address."""
        agent, tool, user, risk = (request.GET.get(name, "") for name in ("agent", "tool", "user", "risk"))
        try:
            token = urlsafe_b64decode(request.GET.get("search", ""))
            words = encryption.decrypt_current(token, context=_SEARCH).decode() if token else ""
        except (ValueError, encryption.Damaged):
            raise InvalidInput("The search in this address can't be read. Search again.") from None
        return cls(words, agent, tool, user, risk)

    def __bool__(self) -> bool:
        return self != Filters()

    def _exact(self, rows: ApprovalQuerySet) -> ApprovalQuerySet:
        risks = RISKS[RISKS.index(self.risk) :] if self.risk else ()
        wanted = {
            "agent__name": self.agent,
            "tool": self.tool,
            "user": self.user,
            "risk__in": risks,
            "pk": self.only,
        }
        return rows.filter(**{field: value for field, value in wanted.items() if value})

    def settled(self, rows: ApprovalQuerySet) -> ApprovalQuerySet:
        """The matches among calls whose arguments are gone."""
        for word in self.q.split():
            rows = rows.filter(Q(*((f"{field}__icontains", word) for field in _SEARCHED), _connector=Q.OR))
        return self._exact(rows)

    def waiting(self, rows: ApprovalQuerySet) -> list[int]:
        """The matches among pending calls, oldest first. A search also reads arguments and context."""
        rows = self._exact(rows.waiting()).order_by("pk")
        words = self.q.casefold().split()
        if not words:
            return list(rows.values_list("pk", flat=True))
        found = []
        columns = rows.values_list("pk", "args_hash", "payload__preview", *_SEARCHED)
        for pk, args_hash, encrypted, *plain in columns.iterator(500):
            missing = _missing(words, " ".join(plain))
            with suppress(Conflict):  # It is damaged, or was settled or edited a moment ago.
                preview = payloads.open_preview(pk, encrypted)
                missing = _missing(missing, _text_of(preview.fields + preview.context))
                if missing and preview.is_partial:
                    held = payloads.held(Approval(pk=pk, args_hash=args_hash))
                    for values in held.args, held.call.context or {}:
                        missing = _missing(missing, _text_of(whole_fields(values)))
            if not missing:
                found.append(pk)
        return found


def redirect_to_results(request: HttpRequest) -> HttpResponse:
    """Answer a search form. Its words go into the address encrypted, because proxies log addresses."""
    query = {name: value for name in _IN_ADDRESS if (value := request.POST.get(name))}
    if words := Filters(request.POST.get("q", "").strip()).q:
        query["search"] = urlsafe_b64encode(encryption.encrypt(words.encode(), context=_SEARCH)).decode()
    return redirect(f"{request.path}?{urlencode(query)}".removesuffix("?"))


def _text_of(fields: list[Field]) -> str:
    return " ".join(f"{field.name} {field.text}" for field in fields)


def _missing(words: list[str], text: str) -> list[str]:
    folded = text.casefold()
    return [word for word in words if word not in folded]
