"""The minutes that cron expressions select on each day, as an integer with a bit for each."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, reduce
from operator import or_

from schedsup_actors.timing.days import Days, year_bits, year_of
from schedsup_actors.timing.pattern import Pattern

WHOLE_DAY = (1 << 24 * 60) - 1

_MAX_UNTABLED = 8  # kinds of days. So few are quickly tried, and a table would only cost memory


@lru_cache(maxsize=1024)
def minutes_of(pattern: Pattern) -> int:
    """The minutes that it selects on each of its days."""
    in_an_hour = sum(1 << minute for minute in pattern.minutes)
    return sum(in_an_hour << hour * 60 for hour in pattern.hours)


class Minutes:
    """Those that any of the patterns selects. A day costs the same, however many there are."""

    __slots__ = ("_by_days", "_tables", "on_any_day")

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        self._by_days: dict[Days, int] = defaultdict(int)
        for pattern in patterns:
            self._by_days[pattern.days] |= minutes_of(pattern)
        self.on_any_day = reduce(or_, self._by_days.values(), 0)
        self._tables: dict[tuple[int, int], list[int]] = {}

    def on(self, day: int) -> int:
        year, start, end = year_of(day)
        if not start <= day < end:  # beyond the years 1 to 9999
            return 0
        if len(self._by_days) <= _MAX_UNTABLED:
            found = 0
            for days, minutes in self._by_days.items():
                if year_bits(days, year) >> day - start & 1:
                    found |= minutes
            return found
        # Only a crontab's line, which stands alone, has a year field. So years of one length
        # that start on the same day of the week are alike.
        if (kind := (start % 7, end - start)) not in self._tables:
            self._tables[kind] = self._table(year)
        return self._tables[kind][day - start]

    def _table(self, year: int) -> list[int]:
        table = [0] * 366
        for days, minutes in self._by_days.items():
            for index, bit in enumerate(reversed(f"{year_bits(days, year):b}")):
                if bit == "1":
                    table[index] |= minutes
        shared = {minutes: minutes for minutes in table}
        return [shared[minutes] for minutes in table]
