"""`Calendar`: the times that `not_on` excludes, and the day that `shift` moves an occurrence to.

A day is a count of local days since 1970-01-01. A set of its minutes is an integer with a bit each.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, date
from functools import lru_cache
from typing import Literal, NamedTuple

from schedsup_actors.timing.days import date_of, day_of
from schedsup_actors.timing.errors import TimingError, normalise, quote
from schedsup_actors.timing.holidays import check_place, covered_years, holidays_in
from schedsup_actors.timing.minutes import WHOLE_DAY, Minutes, minutes_of
from schedsup_actors.timing.pattern import Pattern
from schedsup_actors.timing.when import Cron, parse_when
from schedsup_actors.timing.zones import DAY_MS, local_ms

Shift = Literal["earlier", "later"]

MAX_ITEMS = 1000
MAX_RANGE_DAYS = 3660
SEARCH_DAYS = 14_610  # in 40 years, every date falls on every day of the week

_HOLIDAYS = "holidays:"
_WEEKENDS = "* * * * sat,sun"
_DATES = re.compile(r"(\d{4}-\d\d-\d\d)(?: ?\.\. ?(\d{4}-\d\d-\d\d))?", re.ASCII)


class _Items(NamedTuple):
    ranges: tuple[range, ...]  # of days
    patterns: tuple[Pattern, ...]
    places: tuple[str, ...]
    minutes: Minutes  # of the patterns


@dataclass(frozen=True, slots=True)
class Calendar:
    """It holds only text, since a cursor stores it. `parse_calendar` makes one."""

    not_on: tuple[str, ...]
    shift: Shift | None = None

    def excluded(self, day: int) -> int:
        """The minutes of a day in which nothing is due. All, if its holidays are not known."""
        return _excluded(self.not_on, day)

    def excludes(self, instant_ms: int, zone: str) -> bool:
        day, time_ms = divmod(local_ms(zone, instant_ms), DAY_MS)
        return bool(self.excluded(day) >> time_ms // 60_000 & 1)

    def known_days(self) -> range:
        """Those that the holiday data cover."""
        return _known_days(self.not_on)

    def check_known(self, instant_ms: int, zone: str) -> None:
        """Raise `TimingError` if the holiday data do not cover an instant."""
        if (day := local_ms(zone, instant_ms) // DAY_MS) in self.known_days():
            return
        for code in _parse(self.not_on).places:
            check_place(code)
            if date_of(day).year not in (years := covered_years(code)):
                raise TimingError(
                    f"the holidays of {code} are known from {years[0]} to {years[-1]}, and not"
                    f" for {date_of(day).year}: upgrade the holidays package, or list the dates"
                )

    def moved_to(self, day: int) -> int | None:
        """The day on which an excluded day's occurrences run, if any."""
        if self.shift is None or day not in self.known_days():
            return None
        step = 1 if self.shift == "later" else -1
        target = day + step * (1 + self._excluded_beside(day, step))
        return None if self.excluded(target) else target

    def moved_from(self, day: int) -> range:
        """The days whose occurrences run on this one in their place."""
        if self.shift is None or self.excluded(day):
            return range(0)
        if self.shift == "later":
            return range(day - self._excluded_beside(day, -1), day)
        return range(day + 1, day + 1 + self._excluded_beside(day, 1))

    def _excluded_beside(self, day: int, step: int) -> int:
        """How many days in a row are excluded, on one side of this one."""
        known = self.known_days()
        for count in range(SEARCH_DAYS):
            if (day := day + step) not in known or not self.excluded(day):
                return count
        return SEARCH_DAYS

    def parts_of_days(self) -> list[int]:
        """The minutes of each cron expression that excludes less than whole days."""
        found = (minutes_of(pattern) for pattern in _parse(self.not_on).patterns)
        return [minutes for minutes in found if minutes != WHOLE_DAY]


def parse_calendar(not_on: Iterable[str], shift: Shift | None = None) -> Calendar:
    """Or raise `TimingError`. Neither order, letter case nor spacing makes two differ."""
    items = tuple(sorted({_spelling(item) for item in not_on}))
    if len(items) > MAX_ITEMS:
        raise TimingError(f"a calendar has at most {MAX_ITEMS:,} items: use ranges of dates")
    for code in _parse(items).places:
        check_place(code)
    return Calendar(items, shift)


def _spelling(item: str) -> str:
    text = normalise(item, "item of `not_on`")
    if found := re.fullmatch(r"holidays ?: ?(.*)", text):
        return _HOLIDAYS + found[1].upper()
    return text.replace(" ", "") if _DATES.fullmatch(text) else text


@lru_cache(maxsize=1024)
def _parse(not_on: tuple[str, ...]) -> _Items:
    ranges, patterns, places = [], [], []
    for text in not_on:
        if text.startswith(_HOLIDAYS):
            places.append(text.removeprefix(_HOLIDAYS))
        elif found := _DATES.fullmatch(text):
            ranges.append(_range(text, found[1], found[2] or found[1]))
        else:
            patterns.append(_pattern(_WEEKENDS if text == "weekends" else text))
    return _Items(tuple(ranges), tuple(patterns), tuple(places), Minutes(patterns))


def _range(text: str, first: str, last: str) -> range:
    try:
        days = range(day_of(date.fromisoformat(first)), day_of(date.fromisoformat(last)) + 1)
    except ValueError:
        raise TimingError(f"{quote(text)} is no real date: write year-month-day") from None
    if not days:
        raise TimingError(f"{quote(text)} ends before it starts: put the earlier date first")
    if len(days) > MAX_RANGE_DAYS:
        raise TimingError(f"{quote(text)} is over ten years long: use `start` or `end`")
    return days


def _pattern(text: str) -> Pattern:
    if len(text.split()) < 5 or not isinstance(when := parse_when(text), Cron):
        raise TimingError(
            f"{quote(text)} is not a day to leave out: use 2027-12-24, 2027-12-24..2028-01-02,"
            " weekends, holidays:GB-ENG, or cron as in `* 0-6 * * *`, each as an item of a list"
        )
    return when.pattern


@lru_cache(maxsize=1024)
def _known_days(not_on: tuple[str, ...]) -> range:
    covered = [range(MINYEAR, MAXYEAR + 1), *map(covered_years, _parse(not_on).places)]
    first, last = max(years.start for years in covered), min(years.stop for years in covered) - 1
    if last < first:
        return range(0)
    return range(day_of(date(first, 1, 1)), day_of(date(last, 12, 31)) + 1)


@lru_cache(maxsize=16_384)
def _excluded(not_on: tuple[str, ...], day: int) -> int:
    items = _parse(not_on)
    if day not in _known_days(not_on) or any(day in days for days in items.ranges):
        return WHOLE_DAY
    today = date_of(day)
    if any(today in holidays_in(code, today.year) for code in items.places):
        return WHOLE_DAY
    return items.minutes.on(day)


@lru_cache(maxsize=1024)
def open_windows(excluded: int) -> tuple[tuple[int, int], ...]:
    """The stretches of a day that are left, each from one minute up to another."""
    return tuple(found.span() for found in re.finditer("0+", f"{excluded:01440b}"[::-1]))
