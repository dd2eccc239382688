"""Cron, intervals, calendars and zones, as pure functions. Instants are UTC milliseconds."""

from schedsup_actors.timing.calendar_series import check_calendar
from schedsup_actors.timing.calendars import Calendar, Shift, parse_calendar
from schedsup_actors.timing.durations import format_duration, parse_duration
from schedsup_actors.timing.errors import NeverMatches, TimingError
from schedsup_actors.timing.explain import describe, dst_notes, numeric_fields
from schedsup_actors.timing.instants import (
    format_instant,
    format_local,
    parse_instant,
    to_datetime,
    to_ms,
)
from schedsup_actors.timing.occurrences import Dst, due, jitter_ms, series
from schedsup_actors.timing.periods import Bound, Period, series_in
from schedsup_actors.timing.sets import Between, Series
from schedsup_actors.timing.when import (
    At,
    Cron,
    Interval,
    Manual,
    Reboot,
    When,
    parse_when,
    parts_of,
    recurs,
    resolve_relative,
)
from schedsup_actors.timing.zones import DAY_MS, YEAR_MS, check_zone, tz_database_version

__all__ = [
    "DAY_MS",
    "YEAR_MS",
    "At",
    "Between",
    "Bound",
    "Calendar",
    "Cron",
    "Dst",
    "Interval",
    "Manual",
    "NeverMatches",
    "Period",
    "Reboot",
    "Series",
    "Shift",
    "TimingError",
    "When",
    "check_calendar",
    "check_zone",
    "describe",
    "dst_notes",
    "due",
    "format_duration",
    "format_instant",
    "format_local",
    "jitter_ms",
    "numeric_fields",
    "parse_calendar",
    "parse_duration",
    "parse_instant",
    "parse_when",
    "parts_of",
    "recurs",
    "resolve_relative",
    "series",
    "series_in",
    "to_datetime",
    "to_ms",
    "tz_database_version",
]
