"""The wall-clock times that a cron expression selects, with no regard to zones.

A local time is a count of seconds since the clock showed 1970-01-01 00:00.
"""

from bisect import bisect_left

from msgspec import Struct

from schedsup_actors.timing.days import Days
from schedsup_actors.timing.zones import DAY_S, MAX_S, MIN_S


class Pattern(Struct, frozen=True, gc=False):
    """The meaning of a cron expression. Seconds, minutes and hours are sorted, one to a byte."""

    seconds: bytes
    minutes: bytes
    hours: bytes
    days: Days
    fixed_time: bool  # neither the minute nor the hour field starts with `*`

    def first_from(self, local_s: int) -> int | None:
        """The first selected time that is `local_s` or later."""
        today, time_s = divmod(local_s if local_s > MIN_S else MIN_S, DAY_S)
        day = self.days.first_from(today)
        if day == today:
            rank = self._rank(time_s)
            if rank < self._per_day():
                return today * DAY_S + self._time_s(rank)
            day = self.days.first_from(today + 1)
        return None if day is None else day * DAY_S + self._time_s(0)

    def last_until(self, local_s: int) -> int | None:
        """The last selected time that is `local_s` or earlier."""
        today, time_s = divmod(min(local_s, MAX_S), DAY_S)
        day = self.days.last_until(today)
        if day == today:
            if rank := self._rank(time_s + 1):
                return today * DAY_S + self._time_s(rank - 1)
            day = self.days.last_until(today - 1)
        return None if day is None else day * DAY_S + self._time_s(self._per_day() - 1)

    def count(self, start_local_s: int, end_local_s: int) -> int:
        """How many times are selected from `start_local_s` up to `end_local_s`."""
        start_local_s, end_local_s = max(start_local_s, MIN_S), min(end_local_s, MAX_S + 1)
        if start_local_s >= end_local_s:
            return 0
        first, start_s = divmod(start_local_s, DAY_S)
        last, last_s = divmod(end_local_s - 1, DAY_S)
        return (
            self.days.count(first, last) * self._per_day()
            + self.days.count(last, last + 1) * self._rank(last_s + 1)
            - self.days.count(first, first + 1) * self._rank(start_s)
        )

    def _per_day(self) -> int:
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    def _rank(self, time_s: int) -> int:
        """How many of a day's times come before `time_s`."""
        hour, minute = time_s // 3600, time_s // 60 % 60
        rank = bisect_left(self.hours, hour) * len(self.minutes)
        if hour in self.hours:
            rank += bisect_left(self.minutes, minute)
            if minute in self.minutes:
                return rank * len(self.seconds) + bisect_left(self.seconds, time_s % 60)
        return rank * len(self.seconds)

    def _time_s(self, rank: int) -> int:
        """The time of day that has `rank` others before it."""
        rank, second = divmod(rank, len(self.seconds))
        hour, minute = divmod(rank, len(self.minutes))
        return self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second]
