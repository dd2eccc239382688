"""Cron, intervals, durations and zones, as pure functions. Instants are UTC milliseconds."""

from schedsup_actors.timing.durations import format_duration, parse_duration
from schedsup_actors.timing.errors import NeverMatches, TimingError
from schedsup_actors.timing.explain import describe, dst_notes
from schedsup_actors.timing.instants import (
    format_instant,
    format_local,
    parse_instant,
    to_datetime,
    to_ms,
)
from schedsup_actors.timing.occurrences import Dst, Series, due, jitter_ms, series
from schedsup_actors.timing.periods import Between, Bound, Period, series_in
from schedsup_actors.timing.when import (
    At,
    Cron,
    Interval,
    Manual,
    Reboot,
    When,
    parse_when,
    resolve_relative,
)
from schedsup_actors.timing.zones import check_zone, tz_database_version

__all__ = [
    "At",
    "Between",
    "Bound",
    "Cron",
    "Dst",
    "Interval",
    "Manual",
    "NeverMatches",
    "Period",
    "Reboot",
    "Series",
    "TimingError",
    "When",
    "check_zone",
    "describe",
    "dst_notes",
    "due",
    "format_duration",
    "format_instant",
    "format_local",
    "jitter_ms",
    "parse_duration",
    "parse_instant",
    "parse_when",
    "resolve_relative",
    "series",
    "series_in",
    "to_datetime",
    "to_ms",
    "tz_database_version",
]
