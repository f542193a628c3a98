"""The hook's options, and the command line that hosts' settings run."""

import math
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from custos.home import client_home

#: How long a held call waits for a reviewer.
WAIT_SECONDS = 570.0
#: The hook ends itself this long after the wait, and as long again before its host would.
GRACE_SECONDS = 15.0


class Options(NamedTuple):
    """The options of `custos hook`."""

    host: str
    policy: str | None = None
    ledger: str | None = None
    wait: float = WAIT_SECONDS
    answer_prompts: bool = False
    user: str | None = None
    print_settings: bool = False
    no_helper: bool = False
    #: The helper had this event, and ended without a reply.
    retry: bool = False


class Command(NamedTuple):
    """How a host runs the hook. The model sees the words when the hook fails, so they hold no key."""

    words: Sequence[str]
    wait: float = WAIT_SECONDS
    url: str | None = None

    @property
    def line(self) -> str:
        return shlex.join(self.words)

    @property
    def timeout(self) -> int:
        """The seconds after which the host may give up on the hook."""
        return math.ceil(self.wait + 2 * GRACE_SECONDS)


def hook_command(options: Options, url: str | None) -> Command:
    """Return the command for `options`, such that it means the same in any folder and under any PATH."""
    url = None if options.policy else url
    words = ["env", f"CUSTOS_HOME={client_home(os.environ)}", *([f"CUSTOS_URL={url}"] if url else [])]
    # -I: no module of the project stands in for one of ours. -S: the client needs no installed package.
    words += [sys.executable, "-I", "-S", str(Path(__file__).with_name("client.py")), options.host]
    if options.policy:
        words += ["--policy", os.path.abspath(options.policy)]
    if options.ledger:
        words += ["--ledger", os.path.abspath(options.ledger)]
    if options.wait != WAIT_SECONDS:
        words += ["--wait", f"{options.wait:g}"]
    if options.user:
        words.append(f"--user={options.user}")
    if options.answer_prompts:
        words.append("--answer-prompts")
    return Command(words, options.wait, url)


def runs_the_hook(text: str) -> bool:
    """Tell whether a host's settings, or one entry of them, run the hook of any version."""
    return "custos/hooks/client.py" in text or "custos hook " in text
