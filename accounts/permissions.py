"""The check that an action makes of whoever asks for it, and the record that names them."""

from typing import Any, Literal

from accounts.models import User
from custos.errors import Forbidden
from custos.evidence.records import Event, admin_event
from custos.text import one_line

#: Who asks for a change. The strings stand for the server's own code and commands, which may do anything.
Actor = User | Literal["(command line)", "(visitor)", "(single sign-on)"]


def require_role(by: Actor, *roles: str, or_user: int | None = None) -> None:
    """Raise Forbidden unless `by` has one of `roles`, or is the active user whose pk is `or_user`."""
    if isinstance(by, str) or set(roles) & set(by.roles) or (by.is_active and by.pk == or_user):
        return
    raise Forbidden(f"This needs the {' or '.join(roles)} role.")


def require_scope(by: Actor, scope: str) -> None:
    """Raise Forbidden if `by` acts with a token that does not cover `scope`."""
    if isinstance(by, User) and by.token and not by.token.covers(scope):
        needed, held = one_line(scope.rstrip("/")), ", ".join(by.token.scopes)
        raise Forbidden(f"this token is limited to {held}, which does not cover {needed}", code="scope")


def change_event(action: str, *, by: Actor, subject: str, **detail: Any) -> Event:
    """Build the ledger's record of a change, which names the user and any token that they acted with."""
    if isinstance(by, User) and by.token:
        detail["by_token"] = by.token.pk
    return admin_event(action, by=str(by), subject=subject, **detail)
