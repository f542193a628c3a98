"""The upstream server's process, which must not outlive the proxy."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from custos.errors import InvalidInput
from custos.mcp.pipes import LineWriter

# It leads the upstream's process group and waits on a pipe that only the proxy holds. However the proxy
# ends, SIGKILL included, the pipe closes and the group goes too, with whatever `npx` or a shell started.
_WATCHER = ["/bin/sh", "-c", "trap '' TERM INT HUP; read _; kill -s KILL 0"]
EXIT_SECONDS = 1.0


class Upstream:
    process: asyncio.subprocess.Process
    stdin: LineWriter
    stdout: int
    _watcher: subprocess.Popen[bytes]

    @classmethod
    async def start(
        cls, command: Sequence[str], env: Mapping[str, str] | None = None, cwd: str = ""
    ) -> "Upstream":
        self, quiet = cls(), subprocess.DEVNULL
        self._watcher = subprocess.Popen(
            _WATCHER, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}, process_group=0
        )
        (its_stdin, stdin), (self.stdout, its_stdout) = os.pipe(), os.pipe()
        try:
            self.process = await asyncio.create_subprocess_exec(
                *command,
                stdin=its_stdin,
                stdout=its_stdout,
                env=dict(without_key(os.environ)) if env is None else env,
                cwd=cwd or None,
                process_group=self._watcher.pid,
            )
        except BaseException as problem:
            os.close(stdin)
            os.close(self.stdout)
            self._watcher.communicate()
            if not isinstance(problem, OSError):
                raise
            raise InvalidInput(f"can't start the upstream {command[0]!r}: {problem.strerror}") from None
        finally:
            os.close(its_stdin)
            os.close(its_stdout)
        self.stdin = await LineWriter.open(stdin)
        return self

    async def stop(self, patience: float = EXIT_SECONDS) -> int:
        """Close its input, then SIGTERM, then SIGKILL. Returns its exit status."""
        await self.stdin.close(EXIT_SECONDS)
        if not await self._exits_within(patience):
            os.killpg(self._watcher.pid, signal.SIGTERM)
            await self._exits_within(EXIT_SECONDS)
        if self.process.returncode is None:
            self.process.kill()  # It may have left the group.
        self._watcher.communicate()
        return await self.process.wait()

    async def _exits_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), seconds)
        return self.process.returncode is not None


def without_key(fields: Mapping[str, str]) -> list[tuple[str, str]]:
    """Variables or headers, less the agent's key: with it the upstream could ask for its own permissions."""
    key = os.environ.get("CUSTOS_KEY", "").strip()
    return [
        (name, value)
        for name, value in fields.items()
        if name != "CUSTOS_KEY" and not (len(key) >= 16 and key in value)
    ]
