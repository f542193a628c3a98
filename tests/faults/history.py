"""What clients were told and which tools ran, as the clients' side saw it."""

from dataclasses import dataclass, field

#: In every argument, result, comment and exception, and so in nothing that the server keeps or sends on.
SECRET = "quince-and-marzipan"
#: PostgreSQL's clients send binary values in hex.
SECRET_FORMS = (SECRET.encode(), SECRET.encode().hex().encode())


@dataclass
class Attempt:
    """One use of the SDK. Its `trace` finds its records even if no answer came."""

    trace: str
    tool: str
    args: dict
    #: An impatient caller gives up on a short outage; the others must get their answer.
    patient: bool
    #: The status that this call must end in, where that does not depend on a race.
    expected: str | None
    began: float
    ended: float = float("inf")
    call_id: str = ""
    salt: str = ""
    decision: str = ""
    status: str = ""
    error: str = ""
    #: The arguments and the outcome of each run of the tool.
    runs: list[tuple[dict, str]] = field(default_factory=list)
    #: Whether a second claimant was given the call too.
    claimed_twice: bool = False
    #: The level of a new session after two reports of one suspicious item each. A third makes it high.
    taint: str = ""
    key: str = ""
    token: str | None = None
    #: From a receipt that was made after the secret changed.
    receipt_salt: str = ""


@dataclass
class Ballot:
    trace: str
    reviewer: str
    vote: str
    #: The arguments that the reviewer saw, or wrote.
    args: dict
    #: None if no clear answer came.
    counted: bool | None = None


@dataclass
class Restore:
    """What happened from the backup's start to the restore's end may be lost, and must be admitted."""

    began: float
    ended: float


@dataclass
class History:
    attempts: list[Attempt] = field(default_factory=list)
    ballots: list[Ballot] = field(default_factory=list)
    restores: list[Restore] = field(default_factory=list)
    #: Every checkpoint that a witness saw, with when it first saw it.
    checkpoints: dict[str, float] = field(default_factory=dict)

    def extend(self, later):
        self.attempts += later.attempts
        self.ballots += later.ballots
        self.restores += later.restores
        self.checkpoints = later.checkpoints | self.checkpoints

    def touched_by_restore(self, attempt):
        # An impatient caller leaves while its outcome is still on the way.
        ended = attempt.ended + (0 if attempt.patient else 5)
        return any(attempt.began < each.ended and ended > each.began for each in self.restores)
