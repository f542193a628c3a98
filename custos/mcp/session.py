"""One Custos session of an MCP client: its calls, from the decision to the outcome."""

import asyncio
import hmac
import logging
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from custos.errors import CustosError
from custos.gate import Gate, Result
from custos.mcp.catalog import Catalog, ListTools
from custos.mcp.holds import HOLD_SECONDS, Continuations, Holds, NotReleased, Progress
from custos.mcp.messages import Id, Rejected, ToolCall, not_run
from custos.mcp.recent import Recent

WITHHELD = "The tool ran, but Custos could not check its output, so the output is withheld."
#: How long a proxy that is stopping waits for each of its last chores.
TIDY_SECONDS = 3.0
log = logging.getLogger("custos")


@dataclass
class Run:
    """One released execution. It has a leg, and an outcome, for each answer that the upstream gives."""

    permit: Result
    legs: int = 0

    @property
    def bears_on_trust(self) -> bool:
        return self.permit.scan or self.permit.trusted


class Session:
    def __init__(self, gate: Gate, hold_seconds: float = HOLD_SECONDS) -> None:
        self.gate = gate
        self.catalog = Catalog(gate)
        self.continuations: Continuations[Run] = Continuations()
        #: Calls that the upstream runs as MCP tasks, by task id.
        self.tasks: Recent[Run] = Recent(1000, seconds=86400)
        self._holds = Holds(gate, hold_seconds)
        self._judging: dict[asyncio.Task[Any], Id] = {}
        self._chores: set[asyncio.Task[Any]] = set()
        self._held: set[asyncio.Task[Any]] = set()
        self._closed = False

    async def release(
        self, call: ToolCall, progress: Progress, list_tools: ListTools | None = None, *, token: bool = False
    ) -> Run:
        """Permission to run `call`, or `NotReleased`. `cancel` interrupts the task that awaits this."""
        task, since = asyncio.current_task(), time.monotonic()
        assert task

        async def held(text: str) -> None:
            if self._closed:
                raise NotReleased("The client left while this call was held. The tool did not run.")
            self._held.add(task)
            await progress(text)

        self._judging[task] = call.id
        try:
            if run := self.continuations.take(call):
                return run
            definition = await self.catalog.fingerprint(call, list_tools) if list_tools else None
            options = {"definition": definition, "trace_id": call.trace_id, "token": token}
            return Run(await self._holds.release(call, held, since, **options))
        except CustosError as problem:
            log.warning("a call was refused: %s", problem)
            raise NotReleased(not_run(problem)) from None
        except (NotReleased, Rejected):
            raise
        except Exception as bug:
            log.error("a call was refused: %s", type(bug).__name__)  # Its text may quote the arguments.
            raise NotReleased(not_run("an internal error")) from None
        finally:
            del self._judging[task]
            self._held.discard(task)

    def cancel(self, id: Id) -> None:
        """Stop judging a request, and withdraw its card."""
        for task, judged in self._judging.items():
            if judged == id and not task.cancelling():
                task.cancel()

    async def finish(self, run: Run, output: Any, *, error: bool, wait: bool = False) -> bool:
        """Record the outcome. False if the model must not see `output`, because its taint is unreported.

        The output goes on ahead of its outcome's record, unless `wait` is set.
        """
        recording = self.later(self._record(run, output, error))
        try:
            if run.bears_on_trust:
                # A report is on its way before this first waits, so no cancellation can lose it.
                await self.gate.ascreen(run.permit, output, error=error)
        except Exception as problem:
            cause = problem if isinstance(problem, CustosError) else type(problem).__name__
            log.warning("the output of call %s is withheld: %s", run.permit.id, cause)
            return False
        if wait:
            await asyncio.shield(recording)
        return True

    async def _record(self, run: Run, output: Any, error: bool) -> None:
        run.legs += 1
        await self.gate.afinish(run.permit, output, error=error, leg=run.legs - 1, screen=False)

    def abandon(self, run: Run) -> None:
        """Record that a released call will not be answered."""
        self.later(self._record(run, None, True))

    def later(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Do `work` beside the traffic. `drain` waits for it."""
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    def close(self) -> None:
        """The client has left: withdraw every card."""
        if not self._closed:
            self._closed = True
            self.later(self._holds.close())
            for task in self._held:
                if not task.cancelling():
                    task.cancel()

    async def drain(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while unfinished := self._chores | self._judging.keys():  # One chore may start another.
                    await asyncio.wait(unfinished)


class Sessions:
    """The sessions of an HTTP server's clients. `secret` keeps their ids and credentials off the ledger."""

    def __init__(self, gate: Gate, secret: bytes, hold_seconds: float) -> None:
        self._gate, self._secret, self._hold_seconds = gate, secret, hold_seconds
        self.all: Recent[Session] = Recent(4096, seconds=86400)

    def of(self, headers: Mapping[str, str], *, modern: bool) -> Session:
        """By `Mcp-Session-Id`, else by credential. Clients with neither share the gate's own session."""
        names = ("authorization", "x-api-key") if modern else ("mcp-session-id", "authorization", "x-api-key")
        key = self._gate.session_id
        if name := next((name for name in names if headers.get(name)), None):
            known_by = f"{name}:{headers[name]}".encode(errors="surrogateescape")
            key = "mcp-" + hmac.digest(self._secret, known_by, "sha256").hex()[:32]
        session = self.all.get(key) or Session(self._gate.session(key), self._hold_seconds)
        self.all.put(key, session)
        return session
