"""What a host tells the hook and what the hook replies, in one form for every host."""

from typing import Any, Literal

from msgspec import Struct

#: `other` is an event that is known to precede no tool.
Kind = Literal["before", "after", "prompt", "fork", "other"]


class Event(Struct):
    """One event of a host. The fields' types are checked, since their values come from the host's JSON."""

    kind: Kind
    session: str
    #: The session that started this one, where a host gives each subagent a session of its own.
    parent: str | None = None
    #: The host's own name for the event.
    name: str = ""
    tool: str = ""
    args: dict[str, Any] = {}
    #: Pairs the events before and after a tool. Where the host gives none, the arguments do.
    call: str | None = None
    output: Any = None
    failed: bool = False
    #: The file in which the host saved output that was too large to show.
    saved_output: str | None = None
    #: The words of a prompt, if a person wrote it.
    prompt: str | None = None
    prompt_id: str | None = None
    transcript: str | None = None
    cwd: str | None = None
    workspace: str | None = None
    permission_mode: str | None = None
    #: The host will put an `ask` to a person, and not run the tool without a yes.
    can_ask: bool = False
    #: False for a command that the host can't rewrite, and that no event follows.
    is_tool: bool = True


class Reply(Struct, kw_only=True):
    """`pass` leaves a call to the host's own permission rules, and `allow` also answers the host's prompt."""

    decision: Literal["pass", "allow", "ask", "deny"] = "pass"
    reason: str = ""
    #: Arguments to run in place of the model's.
    args: dict[str, Any] | None = None
    #: What the model is to read in place of the tool's output, in the same form.
    output: Any = None
    for_model: str = ""
    for_developer: str = ""
