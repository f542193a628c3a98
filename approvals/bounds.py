"""The time limits and size limits of held calls."""

import os
from datetime import timedelta

from custos.errors import InvalidInput

#: A remembered denial keeps the start of its arguments this long, so that reviewers can tell denials apart.
SUMMARY_WINDOW = timedelta(days=1)
MAX_SUMMARY = 200
MAX_COMMENT = 2000

_given = os.environ.get("CUSTOS_MAX_PENDING", "").strip() or "200"
if not _given.isdecimal() or int(_given) < 1:
    raise InvalidInput("CUSTOS_MAX_PENDING must be a whole number, 1 or more")

#: Calls of one agent that may wait for review at once.
MAX_PENDING = int(_given)
