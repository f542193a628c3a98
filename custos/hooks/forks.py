"""Finds the sessions that a subagent's session or a fork came from."""

import time
from contextlib import suppress
from pathlib import Path

from custos.hooks.events import Event
from custos.hooks.hosts import Host
from custos.hooks.notes import Notes

#: How many of a session's newest prompts are remembered by their id.
_PROMPTS_KEPT = 200
_TRANSCRIPT_SECONDS = 3


def root_session(event: Event) -> str:
    """Return the session that the event counts in. A subagent shares its topmost parent's."""
    if event.parent is None:
        return event.session
    root = Notes(event.parent).get("root") or event.parent
    Notes(event.session).put("root", root)
    return root


def note_ids(notes: Notes, event: Event) -> None:
    """Remember the ids that a fork's transcript would hold: the session's first, and then its prompts'."""
    prompts = (notes.get("ids") or [])[1:] + ([event.prompt_id] if event.prompt_id else [])
    notes.put("ids", [event.session, *prompts[-_PROMPTS_KEPT:]])
    notes.put("transcript", [event.session, event.transcript])


def note_copied(notes: Notes, ids: set[str]) -> None:
    """Take the session for a new fork if its conversation holds more of other sessions' ids than it did."""
    if ids and (new := ids - set(known := notes.get("copied") or [])):
        notes.put("fork", [*(notes.get("fork") or []), *new])
        notes.put("copied", [*known, *new])


def note_fork(notes: Notes) -> None:
    if not notes.has("fork-settled"):
        notes.put("fork", [])


def is_new_fork(notes: Notes) -> bool:
    return notes.has("fork")


def settle(notes: Notes) -> None:
    """Note that the fork has its parents' taint."""
    notes.put("fork-settled", True)
    notes.remove("fork")


def parents(notes: Notes, event: Event, host: Host) -> list[str]:
    """Return the other sessions of which the conversation holds an id."""
    if copied := set(notes.get("fork") or []):
        sessions = notes.of_other_sessions("transcript")
        return [id for id, path in sessions if id in copied or copied & host.own_ids(path)]
    transcript = _transcript(event)
    # To search the transcript for every id of every session would take seconds.
    quoted = set(transcript.split(b'"')[1:-1])

    def holds(id: str) -> bool:
        return f'"{id}"'.encode() in transcript if '"' in id else id.encode() in quoted

    return [ids[0] for ids in notes.of_other_sessions("ids") if any(map(holds, ids))]


def _transcript(event: Event) -> bytes:
    """Return the transcript once it reaches the current prompt. Hosts write it a moment late."""
    give_up = time.monotonic() + _TRANSCRIPT_SECONDS
    while event.transcript and time.monotonic() < give_up:
        with suppress(OSError):
            data = Path(event.transcript).read_bytes()
            if (event.prompt_id or event.session).encode() in data:
                return data
        time.sleep(0.05)
    return b""
