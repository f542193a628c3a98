"""The exception tree. No message holds a call's arguments or result."""

from typing import Any


class CustosError(Exception):
    """Base of every error that Custos raises."""


class Unavailable(CustosError):
    """Custos could not be reached or could not record, so the tool did not run."""


class Unchecked(Unavailable):
    """The tool did run, but what its output does to the session could not be reported. Hide the output."""


class CallRefused(CustosError):
    """A decorated tool was not released. `result` says why."""

    def __init__(self, result: Any) -> None:
        super().__init__(result.refusal)
        self.result = result


class RequestFailed(CustosError):
    """A request was refused. `status` and `code` are what the HTTP API answers."""

    status = 400
    code = "invalid"

    def __init__(self, message: str, *, code: str | None = None, status: int | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.status = status or self.status

    def body(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": str(self)}}


class InvalidInput(RequestFailed, ValueError):
    """Malformed input. The command line exits 2 on it."""


class TooLarge(InvalidInput):
    status = 413
    code = "too_large"


class Unauthorized(RequestFailed):
    status = 401
    code = "unauthorized"


class Forbidden(RequestFailed):
    status = 403
    code = "forbidden"


class NotFound(RequestFailed):
    status = 404
    code = "not_found"


class Conflict(RequestFailed):
    status = 409
    code = "conflict"


class TooMany(RequestFailed):
    status = 429
    code = "busy"


class ServerBusy(RequestFailed):
    status = 503
    code = "unavailable"
