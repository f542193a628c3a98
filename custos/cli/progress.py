"""The line on which a long command shows how far it has got."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 0.5
REDRAW_SECONDS = 0.2


@contextmanager
def progress_line(total: int | None = None, what: str = "records read") -> Iterator[Callable[[int], None]]:
    """Yield a function that shows a count on stderr, if that is a terminal and the run has proved long."""
    on_terminal, due, shown = sys.stderr.isatty(), time.monotonic() + QUIET_SECONDS, False
    passes, last = 1, 0

    def show(done: int) -> None:
        nonlocal due, shown, passes, last
        passes, last = passes + (done < last), done
        if on_terminal and time.monotonic() >= due:
            due, shown = time.monotonic() + REDRAW_SECONDS, True
            text = f"{done:,}{f' of {total:,}' if total else ''} {what}"
            text += f" (pass {passes})" if passes > 1 else ""
            print(text, end="\x1b[K\r", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
