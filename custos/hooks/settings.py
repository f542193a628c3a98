"""The part of Claude Code's settings.json that installs the hook."""

import math
import shlex
from collections.abc import Sequence
from typing import Any

#: Where printed settings keep a client's state: outside the project that the agent can edit.
CLIENT_HOME = "~/.custos-client"
#: How long a held call waits for a reviewer.
WAIT_SECONDS = 570.0
#: The hook ends itself this long after the wait, and as long again before its host would.
GRACE_SECONDS = 15.0


def claude_code_settings(command: Sequence[str], wait: float = WAIT_SECONDS) -> dict[str, Any]:
    """`command` runs the hook. The model sees it when the hook fails, so it must hold no key."""
    hook = {"type": "command", "command": shlex.join(command), "timeout": math.ceil(wait + 2 * GRACE_SECONDS)}
    return {
        "hooks": {
            # By default, Claude Code runs the tool when its hook is missing, crashes or times out.
            "PreToolUse": [{"matcher": "*", "hooks": [{**hook, "onFailure": "block"}]}],
            "PostToolUse": [{"matcher": "*", "hooks": [hook]}],
            "PostToolUseFailure": [{"matcher": "*", "hooks": [hook]}],
            "UserPromptSubmit": [{"hooks": [hook]}],
        }
    }
