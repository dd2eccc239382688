"""The dates that a cron expression selects. A day is a count of days since 1970-01-01.

Each year's dates are one integer with a bit per day, so that a search is a shift and a count is
a population count.
"""

from datetime import MAXYEAR, MINYEAR, date
from functools import lru_cache

from msgspec import Struct

LAST = -1  # in place of a day of the month, or of a week's number

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_MIN_DAY = date.min.toordinal() - _EPOCH_ORDINAL
_MAX_DAY = date.max.toordinal() - _EPOCH_ORDINAL
_MONTH_LENGTHS = (0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_EVERY_CALENDAR = range(2001, 2029)  # leap and common years, starting on each day of the week
_SIX_WEEKS = sum(1 << 7 * week for week in range(6))
_SUNDAY, _SATURDAY = 0, 6


class Days(Struct, frozen=True, gc=False, cache_hash=True):
    """The day, month, weekday and year fields."""

    months: bytes
    dates: int  # bit 0 is the first of the month
    before_last: tuple[int, ...]  # `L-3` as 3, and `L` as 0
    nearest_weekdays: tuple[int, ...]  # `15W`, and `LW` as LAST
    weekdays: int  # bit 0 is Sunday
    nth_weekdays: tuple[tuple[int, int], ...]  # `1#2` as (1, 2), and `5L` as (5, LAST)
    either: bool  # whether a match on the date or on the weekday is enough
    years: tuple[int, ...]  # sorted; empty for all

    def ever(self) -> bool:
        """Whether any date at all is selected."""
        return any(year_bits(self, year) for year in self.years or _EVERY_CALENDAR)

    def first_from(self, day: int) -> int | None:
        """The first selected day that is `day` or later."""
        last_year = self.years[-1] if self.years else MAXYEAR
        while day <= _MAX_DAY:
            year, start, end = year_of(day)
            if bits := year_bits(self, year) >> day - start:
                return day + (bits & -bits).bit_length() - 1
            if year >= last_year:
                break
            day = end
        return None

    def last_until(self, day: int) -> int | None:
        """The last selected day that is `day` or earlier."""
        first_year = self.years[0] if self.years else MINYEAR
        while day >= _MIN_DAY:
            year, start, _ = year_of(day)
            if bits := year_bits(self, year) & (2 << day - start) - 1:
                return start + bits.bit_length() - 1
            if year <= first_year:
                break
            day = start - 1
        return None

    def count(self, day: int, end_day: int) -> int:
        """How many days are selected from `day` up to `end_day`."""
        total = 0
        while day < end_day:
            year, start, end = year_of(day)
            wanted = (1 << min(end, end_day) - day) - 1
            total += (year_bits(self, year) >> day - start & wanted).bit_count()
            day = end
        return total


def day_of(when: date) -> int:
    return when.toordinal() - _EPOCH_ORDINAL


def date_of(day: int) -> date:
    """The nearest, for a day that is out of range."""
    return date.fromordinal(min(max(day, _MIN_DAY), _MAX_DAY) + _EPOCH_ORDINAL)


def _is_leap(year: int) -> bool:
    return year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)


def _first_day(year: int, month: int = 1) -> int:
    return day_of(date(year, month, 1))


@lru_cache(maxsize=4096)
def year_of(day: int) -> tuple[int, int, int]:
    """A day's year, with the first day of that year and of the next."""
    year = date_of(day).year
    start = _first_day(year)
    return year, start, start + 365 + _is_leap(year)


@lru_cache(maxsize=256)
def _months_of(year: int) -> dict[int, tuple[int, int, int]]:
    """Each month's distance from 1 January, its length, and the weekday that it starts on."""
    months = {}
    for month in range(1, 13):
        start = _first_day(year, month)
        length = _MONTH_LENGTHS[month] + (month == 2 and _is_leap(year))
        months[month] = start - _first_day(year), length, (start + _EPOCH_ORDINAL) % 7
    return months


@lru_cache(maxsize=16_384)
def year_bits(days: Days, year: int) -> int:
    """The selected days of a year. Bit 0 is 1 January."""
    if days.years and year not in days.years:
        return 0
    bits, layout = 0, _months_of(year)
    for month in days.months:
        shift, length, first_weekday = layout[month]
        by_date = _by_date(days, length, first_weekday)
        by_weekday = _by_weekday(days, length, first_weekday)
        selected = by_date | by_weekday if days.either else by_date & by_weekday
        bits |= (selected & (1 << length) - 1) << shift
    return bits


def _by_date(days: Days, length: int, first_weekday: int) -> int:
    bits = days.dates | sum(1 << length - 1 >> count for count in days.before_last)
    for number in days.nearest_weekdays:
        if number <= length:
            index = (length if number == LAST else number) - 1
            bits |= 1 << _nearest_weekday(index, length, first_weekday)
    return bits


def _nearest_weekday(index: int, length: int, first_weekday: int) -> int:
    """The closest Monday to Friday within the month, both counted from 0."""
    weekday = (first_weekday + index) % 7
    if weekday == _SATURDAY:
        return index - 1 if index > 0 else index + 2
    if weekday == _SUNDAY:
        return index + 1 if index + 1 < length else index - 2
    return index


def _by_weekday(days: Days, length: int, first_weekday: int) -> int:
    bits = days.weekdays * _SIX_WEEKS >> first_weekday
    for weekday, nth in days.nth_weekdays:
        first = (weekday - first_weekday) % 7
        week = (length - 1 - first) // 7 if nth == LAST else nth - 1
        bits |= 1 << first + 7 * week
    return bits
