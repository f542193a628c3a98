"""What a call adds to a policy's limits and to its session's history. `custos.lifecycle` keeps the counts."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from math import isfinite
from typing import Any

from msgspec import Struct

from custos.policy.compiling import compile_condition
from custos.policy.conditions import AFTER, AllOf, AnyOf, Check, Condition, Not
from custos.policy.facts import BLOCKED, Facts, Path, getter
from custos.policy.history import Compared, folded, subject
from custos.policy.model import Amount, Limit
from custos.policy.truth import Maybe

#: The values that a client or a model spells. The gate's own names, such as an agent's, have one spelling.
_FOLDED_ROOTS = ("args", "context", "user")


class Uncountable(Exception):
    """A call can't be counted. The text names the path and what was expected, and never a value."""


def exact(number: int | float) -> Amount:
    """Return the decimal that a number was written as, so that 0.1 and 0.2 add up to 0.3."""
    if isinstance(number, int):
        return number
    return int(number) if number.is_integer() and abs(number) < 2**53 else Fraction(repr(number))


class CompiledLimit:
    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self._judge = compile_condition(limit.when, False)
        self._sum = limit.sum and getter(limit.sum)
        self._by = [(path, getter(path), path[0] in _FOLDED_ROOTS) for path in limit.by]

    def share(self, facts: Facts) -> tuple[list[str], Amount] | None:
        """Return the values that name the call's counter and what it adds, or None if it is not limited."""
        if (truth := self._judge(facts)) is False:
            return None
        if truth is not True and type(truth) is not Maybe:
            raise Uncountable(truth)
        values = [_by_value(path, get(facts), folds) for path, get, folds in self._by]
        if self.limit.per is None:
            if not facts.call.session:
                raise Uncountable("this call: it counts per session, and the call has no `session`")
            values.append(facts.call.session)
        if not self._sum:
            return values, 1
        amount = self._sum(facts)
        if (type(amount) is int or (type(amount) is float and isfinite(amount))) and amount >= 0:
            return values, exact(amount)
        raise Uncountable(f"{'.'.join(self.limit.sum or ())}: expected a number that is not negative")


def _by_value(path: Path, value: Any, folds: bool) -> str:
    if type(value) not in (str, int, float, bool):
        wanted = "a value" if value is None or value is BLOCKED else "a string or a number"
    elif text := folded(value) if folds else str(value):
        return text
    else:
        wanted = "a value"
    raise Uncountable(f"{'.'.join(path)}: expected {wanted}")


class Remembered(Struct):
    """One kind of earlier call that some `after` asks about, and for how long any of them asks."""

    name: str
    #: It counts from its decision. Otherwise it counts once it has ended `ok`.
    begun: bool
    seconds: float | None
    #: Returns the values that a later call must repeat, or None if this is no such call.
    values: Callable[[Facts], Any]


def remembered(conditions: list[tuple[Condition, bool]]) -> tuple[Remembered, ...]:
    """Return what is to be remembered for these conditions. Each comes with whether it permits."""
    found: dict[str, Remembered] = {}
    for condition, rule_permits in conditions:
        for check, permits, negated in afters(condition, rule_permits):
            after = check.operand
            name = subject(after, permits, negated)
            if (known := found.get(name)) is None:
                found[name] = Remembered(name, negated, after.within, _values(check, permits))
            elif known.seconds is not None:
                known.seconds = after.within and max(known.seconds, after.within)
    return tuple(found.values())


def _values(check: Check, permits: bool) -> Callable[[Facts], Any]:
    judge = compile_condition(check.operand.when, permits)
    compared = Compared([earlier for earlier, _ in check.operand.same], permits)

    def values(facts: Facts) -> Any:
        # In doubt, an earlier call is such a call only where that restricts later ones.
        if (truth := judge(facts)) is False or (permits and truth is not True):
            return None
        return None if isinstance(found := compared.values(facts), str) else found

    return values


def afters(condition: Condition, permits: bool, negated: bool = False) -> Iterator[tuple[Check, bool, bool]]:
    """Yield each `after`, with whether its being true permits, and whether it stands under `not`."""
    if isinstance(condition, Not):
        yield from afters(condition.part, not permits, not negated)
    elif isinstance(condition, AllOf | AnyOf):
        for part in condition.parts:
            yield from afters(part, permits, negated)
    elif isinstance(condition, Check) and condition.op == AFTER:
        yield condition, permits, negated
