"""Three-valued logic, as in SQL."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

#: True, False, or unjudgeable: a string that says what was expected. Compare with `is`.
Truth = bool | str
Judge = Callable[[Any], Truth]


class Maybe(str):
    """Unjudgeable only because of how a value is spelt. A rule that holds calls still holds this one."""


def negate(truth: Truth) -> Truth:
    return truth if isinstance(truth, str) else not truth


def combine(truths: Iterable[Truth], decisive: bool) -> Truth:
    """AND when False is decisive, OR when True is. Any other doubt outweighs a `Maybe`."""
    result: Truth = not decisive
    for truth in truths:
        if truth is decisive:
            return decisive
        if type(truth) is not bool and type(result) is not str:
            result = truth
    return result


def joined(judges: Sequence[Judge], decisive: bool) -> Judge:
    """`combine` over judges of one subject. It is written out because every call runs through it."""
    if len(judges) == 1:
        return judges[0]
    otherwise = not decisive

    def judge(subject: Any) -> Truth:
        result: Truth = otherwise
        for part in judges:
            truth = part(subject)
            if truth is decisive:
                return decisive
            if truth is not otherwise and type(result) is not str:
                result = truth
        return result

    return judge
