"""The line on which a long command shows how far it has got."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 0.5
REDRAW_SECONDS = 0.2


@contextmanager
def progress_line(
    total: int | None = None, what: str = "records read", passes: int = 1
) -> Iterator[Callable[[int], None]]:
    """Yield a function that shows a count on stderr, if that is a terminal and the run has proved long.

    A count that falls begins the next of the `passes`. Looking for a fault may take more than were planned.
    """
    on_terminal, due, shown = sys.stderr.isatty(), time.monotonic() + QUIET_SECONDS, False
    current, last = 1, 0

    def show(done: int) -> None:
        nonlocal due, shown, current, last
        current, last = current + (done < last), done
        if on_terminal and time.monotonic() >= due:
            due, shown = time.monotonic() + REDRAW_SECONDS, True
            text = f"{done:,}{f' of {total:,}' if total else ''} {what}"
            text += f" (pass {current} of {planned})" if (planned := max(passes, current)) > 1 else ""
            print(text, end="\x1b[K\r", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
