"""The spans that the overview covers, each cut into the columns of its chart."""

from typing import NamedTuple

HOUR = 3600


class Period(NamedTuple):
    key: str
    label: str
    #: Seconds to a column. Columns begin on the hour, in UTC.
    step: int
    columns: int
    #: Seconds for which the worker's summary of a busy period is used.
    refresh: int

    def start(self, now: float) -> int:
        """The last column is the one that `now` falls in."""
        return (int(now) // self.step - self.columns + 1) * self.step


DAY = Period("day", "24 hours", HOUR, 24, 60)
WEEK = Period("week", "7 days", 6 * HOUR, 28, 180)
MONTH = Period("month", "30 days", 24 * HOUR, 30, 300)
PERIODS = {period.key: period for period in (DAY, WEEK, MONTH)}
