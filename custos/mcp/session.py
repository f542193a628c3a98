"""One Custos session of an MCP client: its calls, from the decision to the outcome."""

import asyncio
import logging
import os
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from custos.errors import CustosError
from custos.gate import Gate, Result
from custos.links import machine_context
from custos.mcp.calls import CALL_TOOL, McpCall
from custos.mcp.catalog import Catalog, ListTools
from custos.mcp.holds import HOLD_SECONDS, AskUser, Continuations, Holds, NotReleased, Progress
from custos.mcp.messages import Id, Message, Rejected, members, not_run, part
from custos.mcp.recent import Recent
from custos.mcp.saved_holds import SavedHolds
from custos.mcp.screening import SAMPLING, Screening, cause_of

WITHHELD = "The tool ran, but Custos could not check its output, so the output is withheld."
#: How long a proxy that is stopping waits for its last background work.
SHUTDOWN_SECONDS = 3.0
_UNACCEPTED = {"decision": "needs_approval", "reason": "the tool's definition has not been accepted"}
log = logging.getLogger("custos")


@dataclass
class ReleasedCall:
    """One released execution. It has a leg, and an outcome, for each answer that the upstream gives."""

    call: McpCall
    permit: Result
    legs: int = 0
    #: Its task's outcome is recorded. The server may still send the result again.
    ended: bool = False

    @property
    def bears_on_trust(self) -> bool:
        return self.permit.scan or self.permit.trusted


class ProxySession:
    """One client's calls, held calls, tasks and tool definitions, on any transport."""

    def __init__(
        self,
        gate: Gate,
        hold_seconds: float = HOLD_SECONDS,
        *,
        tools_are_here: bool = False,
        cwd: str | None = None,
        server: str | None = None,
        catalog: Catalog | None = None,
        saved: SavedHolds | None = None,
    ) -> None:
        """`tools_are_here` says that the server shares our file system, so that we can resolve its paths.

        `server` names it where the gate serves several, and `cwd` is its folder where that is not ours.
        """
        self.gate, self._tools_are_here, self._cwd = gate, tools_are_here, cwd
        self._home = os.path.expanduser("~")
        self._of_server = {"server": server} if server else {}
        self.catalog = catalog or Catalog(gate)
        self.screening = Screening(gate, self._of_server)
        #: The last permit whose policy has `redact`. That also masks what belongs to no open call.
        self.redacting: Result | None = None
        self.continuations: Continuations[ReleasedCall] = Continuations()
        #: Calls that the upstream runs as MCP tasks, by task id.
        self.tasks: Recent[ReleasedCall] = Recent(1000, seconds=86400)
        self._holds = Holds(gate, hold_seconds, saved)
        self._judging: dict[asyncio.Task[Any], Id] = {}
        self._background: set[asyncio.Task[Any]] = set()
        self._held: set[asyncio.Task[Any]] = set()
        self._closed = False

    async def release(
        self,
        call: McpCall,
        progress: Progress,
        list_tools: ListTools | None = None,
        *,
        token: bool = False,
        ask: AskUser | None = None,
    ) -> ReleasedCall:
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
            options: dict[str, Any] = {"definition": definition, "trace_id": call.trace_id, "token": token}
            if self._tools_are_here:
                options["context"] = machine_context(call.args, cwd=self._cwd, home=self._home)
            if self.catalog.is_unaccepted(call):  # A local gate would not hold it by itself.
                options["restrict"], ask = _UNACCEPTED, None  # Only an admin can accept it.
            permit = await self._holds.release(call, held, since, ask, **options, **self._of_server)
            if permit.redact:
                self.redacting = permit
            if permit.tool != call.name and call.method != CALL_TOOL:
                self.abandon(ReleasedCall(call, permit))
                raise NotReleased(f"The policy redirects this to the tool {permit.tool}. Call that instead.")
            return ReleasedCall(call, permit)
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

    async def finish(self, run: ReleasedCall, output: Any, *, error: bool, wait: bool = False) -> bool:
        """Record the outcome. False if the model must not see `output`, because its taint is unreported.

        The output goes on ahead of its outcome's record, unless `wait` is set.
        """
        recording = None if run.ended else self.later(self._record(run, output, error))
        try:
            if run.bears_on_trust:
                # A report is on its way before this first waits, so no cancellation can lose it.
                await self.gate.ascreen(run.permit, output, error=error)
        except Exception as problem:
            log.warning("the output of call %s is withheld: %s", run.permit.id, cause_of(problem))
            return False
        if wait and recording:
            await asyncio.shield(recording)
        if not run.permit.trusted:
            return True
        # Since 2026-07-28 a server asks for sampling in its result. That taints even if the tool is trusted.
        asked = members(list(part(output, "inputRequests").values()))
        sampling = [each for each in asked if each.get("method") == SAMPLING]
        return not sampling or await self.screening.check_message(SAMPLING, sampling)

    def with_notice(self, run: ReleasedCall, reply: Message) -> Message:
        """Return `reply`, telling the model of any change that a reviewer or the policy made to its call."""
        if not run.permit.notice:
            return reply
        return run.call.with_notice(
            reply, run.permit.notice, self.catalog.schema(run.permit.tool, "outputSchema")
        )

    async def _record(self, run: ReleasedCall, output: Any, error: bool) -> None:
        run.legs += 1
        paused = isinstance(output, dict) and output.get("resultType") == "input_required"
        await self.gate.afinish(
            run.permit, output, error=error, leg=run.legs - 1, screen=False, paused=paused
        )

    def abandon(self, run: ReleasedCall) -> None:
        """Record that a released call will not be answered."""
        self.later(self._record(run, None, True))

    def later(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Do `work` beside the traffic. `drain` waits for it."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    def stop_holding(self) -> None:
        """The proxy is stopping: have held calls answer "call again" soon, and leave their cards."""
        self._holds.seconds = 0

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
                while unfinished := self._background | self._judging.keys():  # One task may start another.
                    await asyncio.wait(unfinished)
