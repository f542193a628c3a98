"""Previews and replays as rows. A short preview is done at once; the worker picks up the rest."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from itertools import islice
from typing import Any

import msgspec
from django.db.models import Q
from django.utils import timezone

from accounts.permissions import Actor, require_role
from custos.policy import Policy, PolicyError, load_snapshot
from custos_base.db import write
from ledger import jobs, sealing
from policies import exact_replay, preview, recorded_calls, store
from policies.models import Simulation

logger = logging.getLogger("custos.policies")

#: The web process also answers agents, so it does only this much itself.
AT_ONCE_CALLS = 2000
AT_ONCE_SECONDS = 0.25
MOST_CALLS = 200_000
#: Each is a request to the OPA server.
MOST_OPA_CALLS = 1000
REPORT_EVERY_SECONDS = 0.3
KEPT_FOR = timedelta(days=1)

Status = Simulation.Status


class _Stop(Exception):
    """This run is not to go on: it is too slow for the web process, replaced, or its worker is stopping."""


def start_preview(draft: Policy, hours: int, *, by: Actor) -> Simulation:
    require_role(by, "admin")
    simulation = Simulation(
        kind=Simulation.Kind.PREVIEW, name=draft.id, author=str(by), hash=draft.hash, hours=hours
    )
    deadline = time.thread_time() + AT_ONCE_SECONDS

    def step(done: int, total: int) -> None:
        if total > AT_ONCE_CALLS or time.thread_time() > deadline:
            raise _Stop

    if not _asks_opa(draft, store.current(draft.id)):
        with suppress(_Stop):
            simulation.report = msgspec.to_builtins(_preview(draft, hours, AT_ONCE_CALLS + 1, step))
            simulation.status = Status.DONE
    if simulation.is_open:
        simulation.packed_files = msgspec.msgpack.encode(draft.snapshot())
    return _replacing_earlier(simulation)


def start_replay(name: str, *, by: Actor) -> Simulation:
    require_role(by, "admin")
    return _replacing_earlier(Simulation(kind=Simulation.Kind.REPLAY, name=name, author=str(by)))


def _replacing_earlier(simulation: Simulation) -> Simulation:
    """An admin has one of each kind for a policy. A worker that finds its row gone gives up."""
    with write():
        Simulation.objects.filter(
            kind=simulation.kind, name=simulation.name, author=simulation.author
        ).delete()
        simulation.save()
    return simulation


def previews_at_once(
    drafts: Iterable[Policy], period: timedelta, deadline: float
) -> dict[str, preview.Preview]:
    """Preview each policy's newest calls until the monotonic `deadline`, and store nothing."""

    def step(done: int = 0, total: int = 0) -> None:
        if time.monotonic() > deadline:
            raise _Stop

    by_id, since, found = {draft.id: draft for draft in drafts}, timezone.now() - period, {}
    with suppress(_Stop):
        for name, seqs in recorded_calls.newest_of_each(by_id, since, AT_ONCE_CALLS + 1, step):
            try:
                in_force = store.current(name)
            except PolicyError:  # A version that no longer loads denies every call, as no version does.
                in_force = None
            found[name] = _compare([(preview.Comparison(in_force, by_id[name]), seqs)], AT_ONCE_CALLS, step)
    return found


def _preview(draft: Policy, hours: int, most: int, step: Callable[[int, int], None]) -> preview.Preview:
    since = timezone.now() - timedelta(hours=hours)
    calls = ((each, recorded_calls.newest(each.draft.id, since)) for each in preview.comparisons(draft))
    return _compare(calls, most, step)


def _compare(
    calls: Iterable[tuple[preview.Comparison, Iterable[int]]], most: int, step: Callable[[int, int], None]
) -> preview.Preview:
    total, cut = 0, False
    work = []
    for comparison, newest in calls:
        room = min(most - total, MOST_OPA_CALLS) if _asks_opa(*comparison) else most - total
        seqs: list[int] = []
        step(0, total)
        for seq in islice(newest, room + 1):
            seqs.append(seq)
            step(0, total + len(seqs))
        work.append((comparison, seqs[:room][::-1]))
        total, cut = total + len(seqs[:room]), cut or len(seqs) > room
    found = preview.run(work, lambda done: step(done, total))
    found.cut = cut
    return found


def _asks_opa(*versions: Policy | None) -> bool:
    return any(version and version.engine == "opa" for version in versions)


def run_next() -> bool:
    """Run the oldest waiting simulation, or one whose worker died. False if there is none."""
    abandoned = Q(status=Status.RUNNING, touched_at__lt=timezone.now() - jobs.ABANDONED_AFTER)
    simulation = Simulation.objects.filter(Q(status=Status.WAITING) | abandoned).order_by("pk").first()
    # Two workers may have read the same row: only one finds it untouched.
    if simulation is None or not _update(simulation, status=Status.RUNNING, done=0):
        return False
    try:
        report = msgspec.to_builtins(_work(simulation, _pace(simulation)))
        _update(simulation, status=Status.DONE, report=report, packed_files=b"")
    except _Stop:
        _update(simulation, status=Status.WAITING)
        return False
    except Exception:
        logger.exception("a policy simulation failed")
        _update(simulation, status=Status.FAILED, packed_files=b"")
    return True


def _work(simulation: Simulation, step: Callable[[int, int], None]) -> object:
    if simulation.kind == Simulation.Kind.REPLAY:
        return exact_replay.run(simulation.name, step)
    draft = load_snapshot(simulation.hash, msgspec.msgpack.decode(simulation.packed_files).get)
    return _preview(draft, simulation.hours, MOST_CALLS, step)


def _pace(simulation: Simulation) -> Callable[[int, int], None]:
    reported = 0.0

    def step(done: int, total: int) -> None:
        nonlocal reported
        sealing.give_way()
        if time.monotonic() - reported > REPORT_EVERY_SECONDS:
            reported = time.monotonic()
            if jobs.stopping.is_set() or not _update(simulation, done=done, total=total):
                raise _Stop

    return step


def _update(simulation: Simulation, **fields: Any) -> bool:
    """False if the row has been replaced, or taken over by another worker."""
    now = timezone.now()
    with write():
        mine = Simulation.objects.filter(pk=simulation.pk, touched_at=simulation.touched_at)
        if not mine.update(touched_at=now, **fields):
            return False
    simulation.touched_at = now
    return True


def forget_old() -> None:
    if (old := Simulation.objects.filter(touched_at__lt=timezone.now() - KEPT_FOR)).exists():
        with write():
            old.delete()
