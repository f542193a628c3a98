"""The optional input log: whole calls, encrypted, so that previews and replays are exact."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from custos.call import Call, Taint
from ledger.platform import vault
from ledger.platform.db import insert
from policies.models import LoggedInput

_encode = msgspec.json.Encoder().encode


class KeptInput(NamedTuple):
    """`call.id` is the record's `call_id`; `taint` is the session's level when it was decided."""

    policy_name: str
    agent_name: str
    call: Call
    taint: Taint


def _context(agent_name: str, call_id: str | None) -> str:
    return f"input\0{agent_name}\0{call_id}"


def keep(rows: Sequence[KeptInput]) -> None:
    """Log calls, inside the transaction that records their decisions."""
    now = int(time.time())
    insert(
        LoggedInput._meta.db_table,
        ("policy", "agent", "call_id", "at", "sealed"),
        [
            (
                name,
                agent,
                call.id,
                now,
                vault.encrypt(_encode((call, taint)), context=_context(agent, call.id)),
            )
            for name, agent, call, taint in rows
        ],
    )
