"""`Period`: the `start` and `end` that bound a schedule's occurrences."""

from dataclasses import dataclass
from functools import lru_cache

from schedsup_actors.timing.instants import MAX_MS, MIN_MS
from schedsup_actors.timing.occurrences import Dst, Series, series
from schedsup_actors.timing.when import When
from schedsup_actors.timing.zones import DAY_S, first_reached_ms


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

    def first_ms(self, zone: str) -> int:
        start = self.start
        return MIN_MS if start is None else _resolve(start.ms, start.local, zone)

    def last_ms(self, zone: str) -> int:
        if (end := self.end) is None:
            return MAX_MS
        if end.is_date:
            return _resolve(end.ms + DAY_S * 1000, True, zone) - 1
        return _resolve(end.ms, end.local, zone)

    def holds(self, instant_ms: int, zone: str) -> bool:
        return self.first_ms(zone) <= instant_ms <= self.last_ms(zone)


@lru_cache(maxsize=4096)
def _resolve(ms: int, is_local: bool, zone: str) -> int:
    return first_reached_ms(zone, ms) if is_local else ms


def series_in(period: Period | None, when: When, zone: str, dst: Dst, anchor_ms: int) -> Series:
    """The instants of `when` in the period. An interval counts from its start, if it has one."""
    if period is None:
        return series(when, zone, dst, anchor_ms)
    first_ms = period.first_ms(zone)
    instants = series(when, zone, dst, first_ms if period.start else anchor_ms)
    return Between(instants, first_ms, period.last_ms(zone))


@dataclass(frozen=True, slots=True)
class Between:
    """The part of a series from one instant to another, both included."""

    instants: Series
    first_ms: int
    last_ms: int

    def after(self, ms: int) -> int | None:
        found_ms = self.instants.after(max(ms, self.first_ms - 1))
        return None if found_ms is None or found_ms > self.last_ms else found_ms

    def before(self, ms: int) -> int | None:
        found_ms = self.instants.before(min(ms, self.last_ms))
        return None if found_ms is None or found_ms < self.first_ms else found_ms

    def count(self, after_ms: int, until_ms: int) -> int:
        after_ms, until_ms = max(after_ms, self.first_ms - 1), min(until_ms, self.last_ms)
        return self.instants.count(after_ms, until_ms) if after_ms < until_ms else 0
