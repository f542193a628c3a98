"""An open page as the server knows it, and whether its user may still have it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.contrib.sessions.models import Session
from django.utils import timezone

from accounts.access import socket_user
from accounts.models import User
from accounts.signin.stores import row_key
from approvals import cards, voters
from approvals.filters import Filters


@dataclass(eq=False)
class Page:
    scope: Mapping[str, Any]
    user_id: int
    name: str
    #: None on a page that shows no cards, and only wants the count.
    filters: Filters | None
    #: The revision of each card that the browser has.
    shown: dict[int, int]
    wanted: int = cards.PAGE
    looking_at: int | None = None

    #: Empty once the user may no longer review.
    groups: voters.Audience = frozenset()
    access_state: object = None
    told: dict[str, Any] = field(default_factory=dict)
    told_at: float = 0

    @property
    def session_key(self) -> str:
        return row_key(self.scope["cookies"][settings.SESSION_COOKIE_NAME])


def check_access(pages: Collection[Page]) -> None:
    """Bring each page's `groups` up to date. It runs before anything is sent.

    Signing a user in again takes several queries, so that is done only where two queries for all the
    pages show that a session or an account has changed.
    """
    live = Session.objects.filter(pk__in={page.session_key for page in pages}, expire_date__gt=timezone.now())
    sessions = dict(live.values_list("pk", "session_data"))
    accounts = defaultdict(set)
    users = User.objects.filter(pk__in={page.user_id for page in pages})
    for row in users.values_list("pk", "password", "is_active", "is_reviewer", "review_groups__name"):
        accounts[row[0]].add(row)
    for page in pages:
        access_state = (sessions.get(page.session_key), accounts[page.user_id])
        if access_state != page.access_state:
            user = socket_user(page.scope)
            page.groups = voters.groups_of(user) if user and user.pk == page.user_id else frozenset()
            page.access_state = access_state
