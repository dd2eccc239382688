"""Instants, to and from text and datetimes."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from schedsup_actors.timing.errors import TimingError, normalise, quote
from schedsup_actors.timing.zones import (
    EPOCH,
    MAX_S,
    MIN_S,
    check_zone,
    first_reached_ms,
    load_zone,
)

MIN_MS = MIN_S * 1000
MAX_MS = MAX_S * 1000 + 999

_OUT_OF_RANGE = "this time is out of range: use the years 1 to 9999"
_MILLISECOND = timedelta(milliseconds=1)
_FRACTIONS = [f".{ms:03}Z" for ms in range(1000)]
# Left to itself, `fromisoformat` would read the offset in "2027-03-01+02:00" as a time of day.
_ISO = re.compile(
    r"(?P<date>\d{4}-\d\d-\d\d|\d{8})"
    r"(?:(?: ?t ?| )(?P<hour>\d\d|\d(?=:))(?P<rest>:?\d\d(?::?\d\d(?:[.,]\d+)?)?)"
    r" ?(?:(?P<utc>z|utc)|(?P<offset>[-+]\d\d(?::?[0-5]\d)?))?)?",
    re.ASCII,
)


def format_instant(ms: int) -> str:
    """An instant as `2027-03-01T09:00:00.000Z`."""
    return _format_second(ms // 1000) + _FRACTIONS[ms % 1000]


@lru_cache(maxsize=256)
def _format_second(at_s: int) -> str:
    return to_datetime(at_s * 1000).isoformat().removesuffix("+00:00")


def format_local(ms: int, timezone: str) -> str:
    """An instant as `2027-03-01T10:00:00+01:00`, with milliseconds if it has any."""
    timespec = "milliseconds" if ms % 1000 else "seconds"
    return to_datetime(ms, timezone).isoformat(timespec=timespec)


def to_datetime(ms: int, timezone: str = "UTC") -> datetime:
    """An instant as an aware datetime; `fold` tells the passes of a repeated time apart."""
    try:
        return (EPOCH + ms * _MILLISECOND).astimezone(load_zone(check_zone(timezone)))
    except OverflowError:
        raise TimingError(_OUT_OF_RANGE) from None


def to_ms(moment: datetime) -> int:
    """The instant of an aware datetime, rounded down."""
    offset = moment.utcoffset()
    if offset is None:
        raise TimingError("a naive datetime is not an instant: give it a tzinfo, such as UTC")
    return wall_ms(moment, offset)


def wall_ms(moment: datetime, offset: timedelta = timedelta()) -> int:
    """What a datetime's clock shows, less `offset`, counted like an instant."""
    # `combine` gives a plain datetime: pendulum's subclass has arithmetic of its own.
    return (datetime.combine(moment, moment.time(), UTC) - EPOCH - offset) // _MILLISECOND


def parse_instant(text: str, timezone: str = "UTC") -> int:
    """The instant of an ISO 8601 time. One without an offset is in `timezone`."""
    ms, local = read_iso(text)
    return _in_range(first_reached_ms(check_zone(timezone), ms)) if local else ms


def read_iso(text: str) -> tuple[int, bool]:
    """The milliseconds in an ISO 8601 time, and whether they are local, for want of an offset."""
    found = _ISO.fullmatch(normalise(text, "time"))
    if not found:
        raise TimingError(
            f"{quote(text)} is not a date and time: write 2027-03-01 09:00 or 2027-03-01T09:00:00Z"
        )
    date, hour, rest, utc, offset = found.groups("")
    try:
        moment = datetime.fromisoformat(f"{date}T{hour:0>2}{rest}{'Z' if utc else offset}")
    except ValueError:
        raise TimingError(
            f"{quote(text)} is no real date and time: write year-month-day and a 24-hour time"
        ) from None
    return (_in_range(to_ms(moment)), False) if moment.tzinfo else (wall_ms(moment), True)


def _in_range(ms: int) -> int:
    if not MIN_MS <= ms <= MAX_MS:
        raise TimingError(_OUT_OF_RANGE)
    return ms
