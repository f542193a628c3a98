"""Handles one event of a coding agent in this process, without the helper, or prints the host's settings."""

import gc
import os
import signal
import sys
from contextlib import closing
from typing import NoReturn

from custos.errors import InvalidInput
from custos.hooks import invocation
from custos.hooks.client import BLOCK, STDOUT
from custos.hooks.gates import Gates
from custos.hooks.hosts import HOSTS
from custos.hooks.settings import GRACE_SECONDS, Options, hook_command

#: How long a stopped hook has to withdraw its card.
LAST_SECONDS = 4
SIGNALS = (signal.SIGALRM, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class ThisProcess(invocation.Process):
    def __init__(self) -> None:
        self.env, self.cwd, self.parent = os.environ, ".", os.getppid()

    def read(self) -> bytes:
        return sys.stdin.buffer.read()

    def write(self, stream: int, data: bytes) -> None:
        file = sys.stdout.buffer if stream == STDOUT else sys.stderr.buffer
        file.write(data)
        file.flush()


def main(argv: list[str]) -> int:
    options = invocation.parse_options(tuple(argv))
    if options.print_settings:
        if options.policy:
            from custos.policy import load_policy_file

            load_policy_file(options.policy)  # Its faults are better heard now than at every call.
        print(HOSTS[options.host].settings_text(hook_command(options, os.environ.get("CUSTOS_URL"))), end="")
        return 0
    if sys.stdin and sys.stdin.isatty():
        raise InvalidInput(f"{HOSTS[options.host].title} runs this command; `custos install` sets that up")
    # The process lives for a tenth of a second. Collecting garbage, now or at its exit, only adds to that.
    gc.disable()
    try:
        return _run(options)
    except BaseException:  # A signal that came while another failure was being reported.
        return BLOCK
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.freeze()


def _run(options: Options) -> int:
    for number in SIGNALS:
        signal.signal(number, _stop)
    signal.setitimer(signal.ITIMER_REAL, options.wait + GRACE_SECONDS)
    # A relative CUSTOS_HOME must not move with the folder that the model last changed to.
    os.chdir(os.environ.get("CLAUDE_PROJECT_DIR") or ".")
    with closing(Gates()) as gates:
        return invocation.run(options, ThisProcess(), gates)


def _stop(number: int, _: object) -> NoReturn:
    for each in SIGNALS:
        signal.signal(each, lambda *_: os._exit(BLOCK))
    signal.setitimer(signal.ITIMER_REAL, LAST_SECONDS)
    raise invocation.Stopped("its deadline passed" if number == signal.SIGALRM else "the hook was stopped")
