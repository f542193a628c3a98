"""Keeps a call from overtaking an outcome that was refused, which a rule with `after` would then miss.

A client that hears of the refusal holds its calls back by itself. This is for those already on their way.
"""

import time

#: A client has heard of a refusal after this long, so what it sends later may be judged.
HEARD_SECONDS = 2
_FORGOTTEN_SECONDS = 60
_MOST_KEPT = 1000

#: By an agent key's digest: the calls whose outcomes were refused, and when.
_refused: dict[str, dict[str, float]] = {}


def note(key: str, call_id: str) -> None:
    missing = _refused.setdefault(key, {})
    if len(missing) >= _MOST_KEPT:  # Under a policy without `after`, nothing else would empty it.
        missing.clear()
    missing[call_id] = time.monotonic()


def forget(key: str, call_id: str) -> None:
    if _refused:
        _refused.get(key, {}).pop(call_id, None)


def overtakes(key: str, arrived: float) -> bool:
    """Whether a request that arrived then may have been sent after an outcome that is still missing."""
    if not (missing := _refused.get(key)):
        return False
    latest = max(list(missing.values()), default=0)  # The event loop may add one meanwhile.
    if latest < time.monotonic() - _FORGOTTEN_SECONDS:
        _refused.pop(key, None)
    return arrived < latest + HEARD_SECONDS
