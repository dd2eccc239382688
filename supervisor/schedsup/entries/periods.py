"""The readers of `start`, `end` and `not_on`, and the checks that also need `when`."""

import re
from collections.abc import Mapping
from datetime import date
from typing import Any

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors import timing
from schedsup_actors.timing import At, Bound, Calendar, Period, TimingError, When, series_in
from schedsup_actors.timing.instants import MIN_MS, read_iso

KEYS = frozenset(("start", "end", "not_on"))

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


def not_on(value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str | date) else value
    if not isinstance(items, list | tuple):
        raise values.wrong_type(value, "a list", 'write it as ["weekends", "2027-12-24"]')
    texts = [item.isoformat() if isinstance(item, date) else values.word(item) for item in items]
    try:
        return timing.parse_calendar(texts).not_on
    except TimingError as error:
        raise Invalid(str(error)) from None


def period_of(keys: Mapping[str, Any]) -> Period | None:
    calendar = Calendar(keys["not_on"], keys.get("shift")) if keys.get("not_on") else None
    period = Period(keys.get("start"), keys.get("end"), calendar)
    return None if period == Period() else period


def find_fault(period: Period, when: When, zone: str, now_ms: int) -> tuple[str, Invalid] | None:
    """The key at fault, and why."""
    if period.last_ms(zone) < period.first_ms(zone):
        return "end", Invalid("is before start", "change one of them")
    if period.calendar is not None:
        try:
            _check_calendar(period, period.calendar, when, zone, now_ms)
        except TimingError as error:
            return "not_on", Invalid(str(error))
    if isinstance(when, At) and series_in(period, when, zone, "once", 0).after(MIN_MS) is None:
        return "when", Invalid("is before start or after end, so it would never run", "move it")
    return None


def _check_calendar(period: Period, calendar: Calendar, when: When, zone: str, now_ms: int) -> None:
    timing.check_calendar(calendar, when)
    # One whose last occurrence is over stays valid, so `now` counts only where there is no last.
    is_endless = timing.recurs(when) and period.end is None
    from_ms = max(period.first_ms(zone), now_ms if is_endless else 0)
    needed = [part.ms for part in timing.parts_of(when) if isinstance(part, At)]
    if timing.recurs(when):
        needed.append(from_ms if is_endless else period.last_ms(zone))
    for instant_ms in needed:
        calendar.check_known(instant_ms, zone)

    def has_any(period: Period) -> bool:
        instants = series_in(period, when, zone, "once", now_ms)
        if period.end:
            return instants.before(period.last_ms(zone)) is not None
        return instants.after(from_ms - 1) is not None

    if not has_any(period) and has_any(Period(period.start, period.end)):
        raise TimingError("leaves no occurrence, so it would never run: change it or `when`")
