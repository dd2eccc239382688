"""The instants of a `when` under a calendar."""

from collections.abc import Iterator
from functools import lru_cache, reduce
from itertools import chain, islice, starmap
from operator import or_
from typing import NamedTuple

from schedsup_actors.timing.calendars import SEARCH_DAYS, Calendar, open_windows
from schedsup_actors.timing.errors import TimingError
from schedsup_actors.timing.instants import MAX_MS, MIN_MS
from schedsup_actors.timing.minutes import WHOLE_DAY, Minutes
from schedsup_actors.timing.occurrences import Dst, series, series_of_crons
from schedsup_actors.timing.sets import Between, Listed, Series, Union
from schedsup_actors.timing.when import At, Cron, Interval, When, parts_of
from schedsup_actors.timing.zones import DAY_MS, first_reached_ms, local_ms, span_at

MIN_SHIFTED_INTERVAL_MS = 3_600_000
MAX_INTERVAL_GAPS = 24  # in a day


def check_calendar(calendar: Calendar, when: When) -> None:
    """Raise `TimingError` for a calendar that has no clear meaning for this `when`."""
    parts_of_days = calendar.parts_of_days()
    if calendar.shift and parts_of_days:
        raise TimingError(
            "`shift` moves whole days only: start each cron expression of `not_on` with `* *`"
        )
    is_frequent = (isinstance(when, Interval) and when.period_ms < MIN_SHIFTED_INTERVAL_MS) or (
        isinstance(when, Cron) and len(when.pattern.seconds) > 1
    )
    if calendar.shift and is_frequent:
        raise TimingError("`shift` would only crowd another day with runs so frequent: remove it")
    gaps = sum(len(open_windows(WHOLE_DAY ^ minutes)) for minutes in parts_of_days)
    if isinstance(when, Interval) and gaps > MAX_INTERVAL_GAPS:
        raise TimingError(
            f"an interval can leave out at most {MAX_INTERVAL_GAPS} parts of a day: use cron"
        )


@lru_cache(maxsize=16_384)
def calendar_series(calendar: Calendar, when: When, zone: str, dst: Dst, anchor_ms: int) -> Series:
    if isinstance(when, Interval):
        return _Recurring(calendar, when, zone, series(when, zone, dst, anchor_ms))
    parts = parts_of(when)
    placed = {_place(part, calendar, zone) for part in parts if isinstance(part, At)}
    once = Listed(sorted(ms for ms in placed if ms is not None))
    if not (crons := [part for part in parts if isinstance(part, Cron)]):
        return once
    minutes, second = Minutes(cron.pattern for cron in crons), crons[0].pattern.seconds[0]
    recurring = _Recurring(
        calendar, _Crons(minutes, second), zone, series_of_crons(crons, zone, dst)
    )
    return Union([recurring, once]) if once.instants else recurring


def _place(at: At, calendar: Calendar, zone: str) -> int | None:
    instant_ms = first_reached_ms(zone, at.ms) if at.local else at.ms
    if not calendar.excludes(instant_ms, zone):
        return instant_ms
    day, time_ms = divmod(at.ms if at.local else local_ms(zone, at.ms), DAY_MS)
    target = calendar.moved_to(day) if calendar.excluded(day) else day
    if target is None or calendar.shift is None:
        return None
    return first_reached_ms(zone, target * DAY_MS + time_ms)


class _Day(NamedTuple):
    """A local day, or if the clocks change in it, the part before or after."""

    day: int
    midnight_ms: int  # by this part's offset
    start_ms: int
    end_ms: int
    starts_span: bool  # so it may hold times that a gap has moved


class _Crons(NamedTuple):
    minutes: Minutes
    second: int  # of each minute. Only `shift` needs it, which allows just one


class _Recurring:
    """Cron expressions or an interval, searched a day at a time for up to `SEARCH_DAYS`."""

    def __init__(
        self, calendar: Calendar, when: _Crons | Interval, zone: str, plain: Series
    ) -> None:
        self._calendar, self._when, self._zone, self._plain = calendar, when, zone, plain
        known = calendar.known_days()
        self._first_ms = max(known.start * DAY_MS - DAY_MS, MIN_MS)
        self._last_ms = min(known.stop * DAY_MS + DAY_MS, MAX_MS)
        # Up to when it is known to have nothing, from which instant, and what comes then.
        self._latest: tuple[int, int, int | None] = (0, 0, None)

    def after(self, ms: int) -> int | None:
        asked_ms, valid_until_ms, found_ms = self._latest
        if not asked_ms <= ms < valid_until_ms:
            days = islice(self._days(max(ms + 1, self._first_ms), forward=True), SEARCH_DAYS)
            found = (part.after(ms) for day in days for part in self._instants_on(day))
            found_ms = next((each for each in found if each is not None), None)
            self._latest = ms, ms + 365 * DAY_MS if found_ms is None else found_ms, found_ms
        return found_ms

    def before(self, ms: int) -> int | None:
        days = islice(self._days(min(ms, self._last_ms), forward=False), SEARCH_DAYS)
        found = (part.before(ms) for day in days for part in reversed(self._instants_on(day)))
        return next((each for each in found if each is not None), None)

    def count(self, after_ms: int, until_ms: int) -> int:
        total = 0
        for day in self._days(max(after_ms + 1, self._first_ms), forward=True):
            if day.start_ms > until_ms:
                break
            total += sum(part.count(after_ms, until_ms) for part in self._instants_on(day))
        return total

    def _days(self, ms: int, *, forward: bool) -> Iterator[_Day]:
        while self._first_ms <= ms <= self._last_ms:
            span = span_at(self._zone, ms // 1000)
            day, time_ms = divmod(ms + span.offset_s * 1000, DAY_MS)
            midnight_ms = ms - time_ms
            start_ms = max(midnight_ms, span.start_s * 1000)
            end_ms = min(midnight_ms + DAY_MS, span.end_s * 1000)
            yield _Day(day, midnight_ms, start_ms, end_ms, start_ms == span.start_s * 1000)
            ms = end_ms if forward else start_ms - 1

    def _instants_on(self, today: _Day) -> list[Series]:
        """In order, and none overlapping another."""
        day, midnight_ms, start_ms, end_ms, starts_span = today
        excluded = self._calendar.excluded(day)
        minutes = WHOLE_DAY
        if isinstance(self._when, _Crons):
            minutes = self._when.minutes.on_any_day if starts_span else self._when.minutes.on(day)
        windows = open_windows(excluded) if minutes & ~excluded else ()
        kept: list[Series] = [
            Between(
                self._plain,
                max(start_ms, midnight_ms + first * 60_000),
                min(end_ms, midnight_ms + end * 60_000) - 1,
            )
            for first, end in windows
        ]
        if self._calendar.shift is None:
            return kept
        # A gap that ends at midnight puts a time of the day before into this one.
        moved = [*_moved(self, day - 1), *_moved(self, day)]
        moved = sorted({ms for ms in moved if start_ms <= ms < end_ms})
        return [Union([*kept, Listed(moved)])] if moved else kept

    def moved_to(self, day: int) -> list[int]:
        """The instants that `shift` adds to a day."""
        sources = self._calendar.moved_from(day)
        times = self._times_on(sources) if sources else ()
        return [first_reached_ms(self._zone, day * DAY_MS + time_ms) for time_ms in times]

    def _times_on(self, days: range) -> set[int]:
        """The times of day of its occurrences. Cron's are as written, whatever DST does to them."""
        if isinstance(self._when, _Crons):
            minutes = reduce(or_, map(self._when.minutes.on, days))
            stretches = starmap(range, open_windows(WHOLE_DAY ^ minutes))
            return {(minute * 60 + self._when.second) * 1000 for minute in chain(*stretches)}
        start_ms, end_ms = (first_reached_ms(self._zone, d * DAY_MS) for d in (days[0], days.stop))
        first_ms = self._plain.after(start_ms - 1)
        instants = () if first_ms is None else range(first_ms, end_ms, self._when.period_ms)
        return {local_ms(self._zone, ms) % DAY_MS for ms in instants}


_moved = lru_cache(maxsize=1024)(_Recurring.moved_to)
