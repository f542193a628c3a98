"""`custos hook HOST` handles one event of a coding agent, or prints the host's settings."""

import os
import sys

from custos.hooks import client

#: With these options alone, the command is there to handle an event.
_EVENT_OPTIONS = {"--policy", "--ledger", "--wait", "--user", "--answer-prompts"}


def main(argv: list[str]) -> int:
    options = {word.partition("=")[0] for word in argv if word.startswith("-")}
    is_event = argv and options <= _EVENT_OPTIONS and sys.stdin and not sys.stdin.isatty()
    # A helper serves every folder, so its home must not depend on the current one.
    if is_event and os.path.isabs(os.environ.get("CUSTOS_HOME", "")):
        client.use_helper(argv)
    from custos.hooks import standalone

    return standalone.main(argv)
