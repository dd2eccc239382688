"""The reader of `start` and `end`, and the checks that need both."""

import re
from datetime import date

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors.timing import At, Bound, Period, TimingError, When, series_in
from schedsup_actors.timing.instants import MIN_MS, read_iso

_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d{8}")
_YEARS = range(1970, 9999)
_FIX = 'write it as "2027-03-01", "2027-03-01 09:00" or "2027-03-01T09:00:00Z"'


def bound(value: object) -> Bound:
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
    return Bound(ms, is_local, is_date=bool(_DATE.fullmatch(text)))


def find_fault(period: Period, when: When, zone: str) -> tuple[str, Invalid] | None:
    """The key at fault, and why."""
    if period.last_ms(zone) < period.first_ms(zone):
        return "end", Invalid("is before start", "change one of them")
    if isinstance(when, At) and series_in(period, when, zone, "once", 0).after(MIN_MS) is None:
        return "when", Invalid("is before start or after end, so it would never run", "move it")
    return None
