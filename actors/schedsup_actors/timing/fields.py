"""The grammar of cron's fields. Text arrives in lower case, one field to a string."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from schedsup_actors.timing.days import LAST, Days
from schedsup_actors.timing.errors import NeverMatches, TimingError, quote
from schedsup_actors.timing.pattern import Pattern

_TERM = re.compile(r"(?:\*|([0-9a-z]+)(?:-([0-9a-z]+))?)(?:/([0-9]+))?")
# Jenkins's `H`, `H/15` and `H(0-29)`, and cronie's `0~29`.
RANDOM = re.compile(r"(?:h(?:\([0-9-]+\))?|[0-9]*~[0-9]*)(?:/[0-9]+)?", re.IGNORECASE)
_ALL_DATES, _ALL_WEEKDAYS = (1 << 31) - 1, (1 << 7) - 1


@dataclass(frozen=True, eq=False)
class Field:
    """One position in an expression, and the values that it takes."""

    label: str
    low: int
    high: int
    names: Sequence[str] = ()

    def error(self, term: str, fix: str) -> TimingError:
        return TimingError(f"bad {self.label} {quote(term)}: {fix}")

    def value(self, text: str) -> int:
        """A number, or a name cut to three letters or more."""
        if text.isascii() and text.isdigit() and self.low <= int(text) <= self.high:
            return int(text)
        for number, name in enumerate(self.names, self.low):
            if len(text) >= 3 and name.startswith(text):
                return number
        names = f" or {self.names[0][:3]}-{self.names[-1][:3]}" if self.names else ""
        raise self.error(text, f"use {self.low}-{self.high}{names}")

    def term(self, text: str) -> range:
        """The values of `*`, `5` or `1-5`, each with an optional `/step`."""
        if RANDOM.fullmatch(text):
            raise self.error(text, "give a fixed time, and spread the runs with `jitter`")
        found = _TERM.fullmatch(text)
        if not found:
            raise self.error(text, "use *, a value, a range (1-5), a step (*/5) or a list (1,3)")
        first, last, step = found.groups()
        low = self.value(first) if first else self.low
        high = self.value(last) if last else low if first and not step else self.high
        if self is WEEKDAY and high == 0 < low and not last.isdigit():
            high = 7  # `fri-sun`
        if high < low:
            raise self.error(text, "a range must ascend; split one that wraps around in two")
        if step and int(step) == 0:
            raise self.error(text, "a step must be at least 1")
        return range(low, high + 1, int(step or 1))

    def values(self, terms: Sequence[str]) -> list[int]:
        return sorted({value for term in terms for value in self.term(term)})


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DATE = Field("day of the month", 1, 31)
MONTH = Field(
    "month", 1, 12,
    ("january", "february", "march", "april", "may", "june",
     "july", "august", "september", "october", "november", "december"),
)  # fmt: skip
WEEKDAY = Field(
    "day of the week",
    0,
    7,
    ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"),
)
YEAR = Field("year", 1970, 2099)
_WEEK = Field("week of the month", 1, 5)
_BEFORE_LAST = Field("number of days before the last", 0, 30)


def all_seven(fields: list[str]) -> list[str]:
    """Five or six fields, filled out to second, minute, hour, date, month, weekday and year."""
    fields = ["*" if field == "?" else field for field in fields]
    return fields if len(fields) == 7 else ["0", *fields, "*"][:7]


def refuse_long_steps(fields: list[str]) -> None:
    """Refuse `*/90` minutes. To cron it means hourly, which its writer never intends."""
    for field, text in zip((MINUTE, HOUR, DATE, MONTH, WEEKDAY), fields, strict=True):
        size = field.high - field.low + 1
        if "/" in text and any(int(step) > size for step in re.findall(r"/([0-9]+)", text)):
            raise field.error(text, f"a step is at most {size}; use `every`, as in `every 90m`")


def parse_pattern(fields: list[str]) -> Pattern:
    """The meaning of five, six or seven fields."""
    second, minute, hour, date, month, weekday, year = all_seven(fields)
    return Pattern(
        _sorted_bytes(SECOND, second),
        _sorted_bytes(MINUTE, minute),
        _sorted_bytes(HOUR, hour),
        _days(date, month, weekday, year),
        fixed_time=minute[0] != "*" and hour[0] != "*",
    )


# The caches make expressions share the parts that they have in common.
@lru_cache(maxsize=4096)
def _sorted_bytes(field: Field, text: str) -> bytes:
    return bytes(field.values(text.split(",")))


@lru_cache(maxsize=8192)
def _days(date: str, month: str, weekday: str, year: str) -> Days:
    by_date, by_weekday = _dates(date), _weekdays(weekday)
    either = date[0] != "*" and weekday[0] != "*"
    if either and (by_date[0] == _ALL_DATES or by_weekday[0] == _ALL_WEEKDAYS):
        by_date, by_weekday, either = _dates("*"), _weekdays("*"), False  # one form for every day
    years = () if year == "*" else tuple(YEAR.values(year.split(",")))
    days = Days(_sorted_bytes(MONTH, month), *by_date, *by_weekday, either, years)
    if not days.ever():
        raise NeverMatches("this date never comes: change the day or the month")
    return days


@lru_cache(maxsize=1024)
def _dates(text: str) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    plain, before_last, nearest = set[int](), set[int](), set[int]()
    for term in text.split(","):
        if term == "l" or term.startswith("l-"):
            before_last.add(0 if term == "l" else _BEFORE_LAST.value(term[2:]))
        elif term.endswith("w"):
            nearest.add(LAST if term == "lw" else DATE.value(term[:-1]))
        else:
            plain.update(DATE.term(term))
    bits = sum(1 << value - 1 for value in plain)
    return bits, tuple(sorted(before_last)), tuple(sorted(nearest))


@lru_cache(maxsize=1024)
def _weekdays(text: str) -> tuple[int, tuple[tuple[int, int], ...]]:
    plain, nth = set[int](), set[tuple[int, int]]()
    for term in text.split(","):
        weekday, mark, week = term.partition("#")
        if mark:
            nth.add((WEEKDAY.value(weekday) % 7, _WEEK.value(week)))
        elif term.endswith("l") and term != "l":
            nth.add((WEEKDAY.value(term[:-1]) % 7, LAST))
        else:
            plain.update(value % 7 for value in WEEKDAY.term(term))
    return sum(1 << value for value in plain), tuple(sorted(nth))
