"""Readers of `start` and `end`, and the instants that they stand for in an entry's zone."""

import re
from datetime import date

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors.timing import At, TimingError
from schedsup_actors.timing.instants import read_iso
from schedsup_actors.timing.zones import DAY_S, first_reached_ms

_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{8}")
_YEARS = range(1970, 9999)
_FIX = 'write it as "2027-03-01", "2027-03-01 09:00" or "2027-03-01T09:00:00Z"'


class Day(At):
    """A date without a time: its first moment, on the entry's clock."""


def bound(value: object) -> At:
    if isinstance(value, date):  # TOML's own dates and times too
        value = value.isoformat()
    if not isinstance(value, str):
        raise values.wrong_type(value, "a date or a time", _FIX)
    text = values.word(value)
    try:
        ms, is_local = read_iso(text)
    except TimingError:
        raise Invalid("is not a date or a time", _FIX) from None
    if not (text[:4].isdecimal() and int(text[:4]) in _YEARS):
        raise Invalid(f"must be in the years {_YEARS[0]} to {_YEARS[-1]}")
    return (Day if _DATE.fullmatch(text) else At)(ms, is_local)


def first_ms(start: At | None, timezone: str) -> int | None:
    if start is None:
        return None
    return first_reached_ms(timezone, start.ms) if start.local else start.ms


def last_ms(end: At | None, timezone: str) -> int | None:
    """A date includes the whole of that day."""
    if isinstance(end, Day):
        return first_reached_ms(timezone, end.ms + DAY_S * 1000) - 1
    return first_ms(end, timezone)
