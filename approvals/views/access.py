"""Who may open the pages of held calls."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse

from accounts.access import signed_in
from approvals import voters


def decider_required(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Admit reviewers, and users who have been assigned a call. Visitors are sent to sign in."""

    @login_required
    @wraps(view)
    def admit(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        if not voters.may_decide(signed_in(request)):
            raise PermissionDenied("This page needs the reviewer role.")
        return view(request, **kwargs)

    return admit
