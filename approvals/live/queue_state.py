"""The pending calls as this process last read them, and what each page must be told of a change."""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from django.db.models import Count, Sum

from approvals import cards, history, voters
from approvals.filters import Filters
from approvals.live.pages import Page, check_access
from approvals.models import Approval
from custos.text import one_line

HEARTBEAT_SECONDS = 4
#: New calls that a page takes beyond those it asked for. The rest wait behind "Show more".
ROOM_FOR_ARRIVALS = 75
MAX_NAMED = 500
MAX_CHOICES = 200

Message = dict[str, Any]


class Entry(NamedTuple):
    revision: int
    audience: voters.Audience
    agent: str
    tool: str


@dataclass
class View:
    """The calls for one set of groups and filters. Dicts serve as sets that keep their order."""

    filters: Filters
    #: The agents and tools that the filters offer, each with its label.
    choices: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    visible: dict[int, None] = field(default_factory=dict)
    matching: dict[int, None] = field(default_factory=dict)
    arrived: list[int] = field(default_factory=list)


class PageUpdate(NamedTuple):
    send: list[int]
    gone: list[int]
    newest: int | None


class QueueState:
    """Keeps the waiting calls and works out each page's messages. Only one thread uses it."""

    def __init__(self) -> None:
        self._entries: dict[int, Entry] = {}
        self._views: dict[tuple[voters.Audience, Filters], View] = {}
        self._followed: dict[Page, View] = {}
        self._paused: set[str] = set()
        #: The groups and assignees that some call has been shown to.
        self._addressed: set[str | voters.Assignee] = set()

    def refresh(
        self, pages: list[Page], named: set[int], sweep: bool, viewers: Mapping[int, set[str]]
    ) -> dict[Page, Message | None]:
        """Read the `named` calls, and with `sweep` all others. None tells a page that it is turned away."""
        changed = self._read(named) if 0 < len(named) <= MAX_NAMED else []
        if (sweep or len(named) > MAX_NAMED) and self._is_stale():
            changed += self._read(None)
        if sweep:
            self._paused = cards.paused_agents()
        check_access(pages)  # after reading, so that no call held after a logout is sent

        before, self._followed = (
            self._followed,
            self._follow([page for page in pages if page.groups], changed),
        )
        plans = {
            page: self._plan(page, view, caught_up=page in before and before[page].filters == view.filters)
            for page, view in self._followed.items()
        }
        rendered = cards.render(
            {pk for plan in plans.values() for pk in plan.send}, among=Approval.objects.all()
        )
        notes = _notes({pk for plan in plans.values() for pk in plan.gone})
        headlines = _headlines({plan.newest for plan in plans.values() if plan.newest})

        messages: dict[Page, Message | None] = {page: None for page in pages if not page.groups}
        for page, plan in plans.items():
            message = self._message(page, plan, rendered, notes, viewers)
            if plan.newest:
                message["arrived"] = {"id": plan.newest, "text": headlines[plan.newest]}
            if message or time.monotonic() - page.told_at > HEARTBEAT_SECONDS:
                messages[page], page.told_at = {**message, "now": time.time()}, time.monotonic()
        return messages

    def _is_stale(self) -> bool:
        """Ids and revisions only grow, so these sums change with every change."""
        sums = Approval.objects.waiting().aggregate(a=Count("*"), b=Sum("pk"), c=Sum("revision"))
        known = [
            len(self._entries),
            sum(self._entries),
            sum(each.revision for each in self._entries.values()),
        ]
        return [value or 0 for value in sums.values()] != known

    def _read(self, ids: Collection[int] | None) -> list[int]:
        """Update the entries of `ids`, or all, and return those that changed."""
        rows = Approval.objects.waiting() if ids is None else Approval.objects.filter(pk__in=ids).waiting()
        terms = ("group", "escalate_group", "escalated", "assignee")
        found = {row[0]: row for row in rows.values_list("pk", "revision", "agent__name", "tool", *terms)}
        changed = [pk for pk in (self._entries if ids is None else ids) if pk not in found]
        for pk in changed:
            self._entries.pop(pk, None)
        for pk, revision, agent, tool, *shown_to in sorted(found.values()):
            if pk not in self._entries or self._entries[pk].revision != revision:
                self._entries[pk] = Entry(revision, voters.audience(*shown_to), agent, tool)
                self._addressed |= self._entries[pk].audience
                changed.append(pk)
        return changed

    def _follow(self, pages: list[Page], changed: list[int]) -> dict[Page, View]:
        # Reviewers share a view until a call is held for one of them and not for the others.
        keys = {page: (page.groups & self._addressed, page.filters or Filters()) for page in pages}
        views = {}
        for key in set(keys.values()):
            views[key] = view = self._views.get(key) or View(key[1])
            self._update(view, *key, changed if key in self._views else list(self._entries))
            if key not in self._views:
                view.arrived = [pk for pk in changed if pk in view.visible]
        self._views = views
        return {page: views[key] for page, key in keys.items()}

    def _update(self, view: View, groups: voters.Audience, filters: Filters, ids: list[int]) -> None:
        seen = {pk: None for pk in ids if pk in self._entries and self._entries[pk].audience & groups}
        view.arrived = [pk for pk in seen if pk not in view.visible]
        matching = seen
        if filters and seen:
            rows = (
                Approval.objects.filter(pk__in=list(seen))
                if len(seen) <= MAX_NAMED
                else Approval.objects.all()
            )
            matching = {pk: None for pk in filters.waiting(rows) if pk in seen}
        for members, current in ((view.visible, seen), (view.matching, matching)):
            for pk in set(ids).difference(current):
                members.pop(pk, None)
            members.update(current)
        if ids or not view.choices:
            entries = [self._entries[pk] for pk in view.visible]
            view.choices = {
                "agent": _choices(each.agent for each in entries),
                "tool": _choices(each.tool for each in entries),
            }

    def _plan(self, page: Page, view: View, *, caught_up: bool) -> PageUpdate:
        arrived = view.arrived if caught_up else []
        newest = arrived[-1] if arrived else None
        if page.filters is None:
            return PageUpdate([], [], newest)
        gone = [pk for pk in page.shown if pk not in view.matching]
        stale = [
            pk for pk, had in page.shown.items() if pk in view.matching and had < self._entries[pk].revision
        ]
        kept = len(page.shown) - len(gone)
        oldest = (pk for pk in view.matching if pk not in page.shown)
        added = list(islice(oldest, max(0, page.wanted - kept)))
        new = (pk for pk in arrived if pk in view.matching and pk not in page.shown and pk not in added)
        added += list(islice(new, max(0, page.wanted + ROOM_FOR_ARRIVALS - kept - len(added))))
        return PageUpdate(stale + added, gone, newest)

    def _message(
        self,
        page: Page,
        plan: PageUpdate,
        rendered: dict[int, cards.Card],
        notes: dict[int, tuple[voters.Audience, Message]],
        viewers: Mapping[int, set[str]],
    ) -> Message:
        message: Message = {}
        for pk in plan.gone:
            del page.shown[pk]
            # A browser names the cards that it has, so it could name another group's.
            audience, note = notes.get(pk, (frozenset(), {}))
            message.setdefault("gone", []).append({"id": pk, **(note if audience & page.groups else {})})
        for pk in plan.send:
            # A card that changed again while it was read may be for another group now. Its wake-up follows.
            if pk in rendered and rendered[pk].revision == self._entries[pk].revision:
                page.shown[pk] = rendered[pk].revision
                message.setdefault("cards", []).append({"id": pk, "html": rendered[pk].html})
        view = self._followed[page]
        others = {pk: sorted(names - {page.name}) for pk, names in viewers.items() if pk in page.shown}
        state: Message = {
            "count": len(view.visible),
            "unshown": len(view.matching) - len(page.shown),
            "looking": {pk: names for pk, names in others.items() if names},
        }
        if page.filters is not None:
            state["filters"], state["choices"] = view.filters, view.choices
            state["paused"] = [pk for pk in page.shown if self._entries[pk].agent in self._paused]
        message.update({key: value for key, value in state.items() if page.told.get(key) != value})
        page.told = state
        return message


def _choices(names: Iterable[str]) -> list[tuple[str, str]]:
    return sorted((name, one_line(name)) for name, _ in Counter(names).most_common(MAX_CHOICES))


def _notes(ids: set[int]) -> dict[int, tuple[voters.Audience, Message]]:
    """What became of calls that have left a page, and who may know."""
    rows = Approval.objects.filter(pk__in=ids).prefetch_related("votes") if ids else []
    return {
        each.pk: (
            voters.audience_of(each),
            {"status": str(each.current_status), "note": history.outcome_of(each)},
        )
        for each in rows
    }


def _headlines(ids: set[int]) -> dict[int, str]:
    rows = Approval.objects.filter(pk__in=ids).values_list("pk", "agent__name", "tool") if ids else []
    return {pk: one_line(f"{agent} wants to run {tool}") for pk, agent, tool in rows}
