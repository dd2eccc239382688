"""`Period`: when a schedule is in force, by its `start`, its `end` and its calendar."""

from dataclasses import dataclass
from functools import lru_cache

from schedsup_actors.timing.calendar_series import calendar_series
from schedsup_actors.timing.calendars import Calendar
from schedsup_actors.timing.instants import MAX_MS, MIN_MS
from schedsup_actors.timing.occurrences import Dst, series
from schedsup_actors.timing.sets import Between, Series
from schedsup_actors.timing.when import Interval, When
from schedsup_actors.timing.zones import DAY_MS, check_zone, first_reached_ms


@dataclass(frozen=True, slots=True)
class Bound:
    """An instant, or if `local` a clock reading in the schedule's zone."""

    ms: int
    local: bool = False
    is_date: bool = False  # it names a whole day, which starts at that reading


@dataclass(frozen=True, slots=True)
class Period:
    """Both bounds are included. It is kept as written, so a change of zone is no change of it."""

    start: Bound | None = None
    end: Bound | None = None
    calendar: Calendar | None = None

    def first_ms(self, zone: str) -> int:
        start = self.start
        return MIN_MS if start is None else _resolve(start.ms, start.local, zone)

    def last_ms(self, zone: str) -> int:
        if (end := self.end) is None:
            return MAX_MS
        if end.is_date:
            return _resolve(end.ms + DAY_MS, True, zone) - 1
        return _resolve(end.ms, end.local, zone)

    def holds(self, instant_ms: int, zone: str) -> bool:
        if self.calendar and self.calendar.excludes(instant_ms, zone):
            return False
        return self.first_ms(zone) <= instant_ms <= self.last_ms(zone)


@lru_cache(maxsize=4096)
def _resolve(ms: int, is_local: bool, zone: str) -> int:
    return first_reached_ms(zone, ms) if is_local else ms


def series_in(period: Period | None, when: When, zone: str, dst: Dst, anchor_ms: int) -> Series:
    """The instants of `when` in the period. An interval counts from its start, if it has one."""
    if period is None:
        return series(when, zone, dst, anchor_ms)
    first_ms = period.first_ms(zone)
    anchor_ms = first_ms if period.start else anchor_ms
    if period.calendar is None:
        instants = series(when, zone, dst, anchor_ms)
    else:  # only an interval has a use for the anchor, so the others can share a series
        anchor_ms = anchor_ms if isinstance(when, Interval) else 0
        instants = calendar_series(period.calendar, when, check_zone(zone), dst, anchor_ms)
    return Between(instants, first_ms, period.last_ms(zone))
