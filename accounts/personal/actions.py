"""The steps of `custos login`: a terminal asks, a person confirms its code, the terminal collects a key."""

import secrets
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from accounts import credentials
from accounts.agents.actions import end_keys, new_key
from accounts.models import Agent, AgentKey, LoginRequest, User
from accounts.names import folded
from accounts.personal.agents import agent_for
from accounts.users.actions import locking_users
from custos.errors import Conflict, Forbidden, InvalidInput, NotFound, RequestFailed
from custos_base import encryption
from custos_base.db import write

LIFETIME = timedelta(minutes=10)
#: Anyone may ask, so the unexpired requests are bounded: from one network, and from all.
MAX_PER_NETWORK = 50
MAX_WAITING = 5000
#: No vowels, so that a code spells no word and has no letter that looks like a digit.
LETTERS = "BCDFGHJKLMNPQRSTVWXZ"


def start(network: str) -> tuple[str, str]:
    """Open a request. Returns the secret that the terminal keeps, and the code that it shows."""
    network = encryption.blind_until_rotation(network.encode())
    _require_room(network)  # A flood is turned away without the write lock.
    secret = credentials.new_secret()
    with locking_users():
        _require_room(network)
        LoginRequest.objects.filter(expires_at__lte=timezone.now()).delete()
        code = _new_code()
        LoginRequest.objects.create(
            digest=credentials.digest(secret),
            code=code,
            network=network,
            expires_at=timezone.now() + LIFETIME,
        )
    return secret, f"{code[:4]}-{code[4:]}"


def confirm(typed: str, *, by: User) -> Agent:
    """Let the terminal that shows this code collect a key for `by`. It is told of a refusal too."""
    code = "".join(filter(str.isalnum, folded(typed))).upper()
    with locking_users(by):
        if (request := _live().filter(code=code, user=None).first()) is None:
            raise InvalidInput("That code is wrong, used or expired. Check it, or run “custos login” again.")
        request.user = by
        try:
            return agent_for(by)
        except Conflict as refusal:
            request.refusal = str(refusal)
        finally:
            request.save()
    raise Conflict(request.refusal)


def collect(secret: str) -> tuple[Agent, str] | None:
    """Return the person's agent and a new key, once. Until the code is confirmed, return None."""
    requests = _live().filter(digest=credentials.digest(secret))
    if (request := requests.first()) and request.user_id is None:
        return None
    if request and request.refusal:
        raise Forbidden(request.refusal)
    if request and request.user:
        with locking_users(request.user):
            if requests.delete()[0]:
                agent = agent_for(request.user)
                return agent, new_key(agent, by=request.user)
    raise NotFound("The code has expired or was used. Run `custos login` again.")


def revoke(secret: str) -> bool:
    """Revoke a personal key on its holder's word, and say whether it was still working."""
    key = AgentKey.objects.live().filter(digest=credentials.digest(secret), agent__is_personal=True).first()
    if key is None:
        return False
    with write():
        agent = Agent.objects.select_for_update(no_key=True).get(pk=key.agent_id)
        assert agent.owner is not None
        return bool(end_keys([agent], only=key.pk, by=agent.owner))


def _live() -> QuerySet[LoginRequest]:
    return LoginRequest.objects.filter(expires_at__gt=timezone.now())


def _require_room(network: str) -> None:
    if _live().filter(network=network).count() >= MAX_PER_NETWORK or _live().count() >= MAX_WAITING:
        message = "Too many sign-ins are waiting for their codes. Try again in ten minutes."
        raise RequestFailed(message, code="too_many", status=429)


def _new_code() -> str:
    while True:
        code = "".join(secrets.choice(LETTERS) for _ in range(8))
        if not LoginRequest.objects.filter(code=code).exists():
            return code
