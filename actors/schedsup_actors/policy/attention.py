"""The rule for what needs attention, which the dashboard and `schedsup status` share.

As each record closes, the gate notes on the cursor what it means (`after`). So the verdict follows
the latest run that ended, however much has been skipped or queued since, with no search of the
history; and the journal can index it (`troubled_ms`).
"""

from typing import Literal

from msgspec.structs import replace

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Cursor, Mark, Record, mark_of
from schedsup_actors.policy import edits
from schedsup_actors.policy.planning import series_of
from schedsup_actors.policy.staleness import expected_by_ms
from schedsup_actors.timing import Period, TimingError
from schedsup_actors.timing.instants import MAX_MS
from schedsup_actors.timing.zones import DAY_MS

# Where several hold, the first is given.
Cause = Literal["paused", "failed", "clock", "holidays", "stale", "missed"]

GONE_ONE_SHOT_MS = DAY_MS  # for this long, one that failed or was missed still needs attention


def after(cursor: Cursor, closed: Record) -> Cursor:
    """A cancelled run says nothing about its job, and nor does a skip that was asked for."""
    mark = mark_of(closed)
    if mark < Mark.FINE and closed.state is None:
        missed_id = max(cursor.missed_id, closed.id)
        return replace(cursor, missed_id=missed_id, troubled_ms=closed.observed_ms)
    has_begun = closed.state is not None or closed.reason == "precheck"
    if has_begun and 0 < cursor.missed_id < closed.id:
        cursor = replace(cursor, missed_id=0)
    if mark < Mark.FINE:
        return replace(cursor, failing=True, failure_id=closed.id, troubled_ms=closed.ended_ms)
    if cursor.failing and closed.state == "completed":
        return replace(cursor, failing=False)
    return cursor


def with_latest(cursor: Cursor, latest: Record | None) -> Cursor:
    """Format 1 noted nothing, so until the next run its latest record has to stand for the rest."""
    if cursor.run_id or latest is None or latest.is_open:
        return cursor
    return after(cursor, latest)


def cause_of(cursor: Cursor, schedule: Schedule | None, now_ms: int) -> Cause | None:
    """With its schedule, also what has come about since an engine last looked, as none may run."""
    if cursor.paused and cursor.disable and cursor.disable.by_failures:
        return "paused"
    if cursor.failing:
        return "failed"
    if _is_held_back(cursor, schedule, now_ms):
        return "clock"
    if cursor.past_holidays or (schedule and holidays_fault(schedule, cursor, now_ms)):
        return "holidays"
    if _is_stale(cursor, schedule, now_ms):
        return "stale"
    return "missed" if cursor.missed_id else None


def depends_on_time(schedule: Schedule) -> bool:
    """Whether it can come to need attention with no change of its cursor or of the clock."""
    period, alerts = schedule.period, schedule.alerts
    return bool((period and period.calendar) or (alerts and alerts.expect_within_ms))


def troubled_ms(cursor: Cursor) -> int | None:
    """For the journal's index: None if the cursor notes no cause, and 0 unless it is a one-shot."""
    c = cursor  # a burst writes many, so most are told by one test
    any_sign = c.troubled_ms or c.reported_floor_ms or c.reported_stale_ms or c.past_holidays
    if not any_sign or cause_of(cursor, None, 0) is None:
        return None
    return cursor.troubled_ms if cursor.when.startswith("at ") else 0


def _is_held_back(cursor: Cursor, schedule: Schedule | None, now_ms: int) -> bool:
    if cursor.active and 0 < cursor.reported_floor_ms == cursor.floor_ms:
        return True
    return schedule is not None and edits.is_held_back(schedule, cursor, now_ms)


def _is_stale(cursor: Cursor, schedule: Schedule | None, now_ms: int) -> bool:
    if 0 < cursor.fresh_ms <= cursor.reported_stale_ms and (
        schedule is None or schedule.origin == "stored"
    ):
        return True
    by_ms = expected_by_ms(schedule, cursor) if schedule else None
    return by_ms is not None and by_ms <= now_ms


def holidays_fault(schedule: Schedule, cursor: Cursor, now_ms: int) -> str | None:
    """Why it has no next run, if that is because its holiday data end before it does."""
    period, zone = cursor.period, cursor.timezone
    if period is None or period.calendar is None or not cursor.active:
        return None
    after_ms = max(cursor.floor_ms, now_ms)
    if series_of(schedule, cursor).after(after_ms) is not None:
        return None
    every_day = series_of(schedule, replace(cursor, period=Period(period.start, period.end)))
    unknown_ms = (period.calendar.known_days().stop + 1) * DAY_MS  # in any zone
    for from_ms in (after_ms, max(after_ms, unknown_ms)):
        if from_ms < MAX_MS and (instant_ms := every_day.after(from_ms)) is not None:
            try:
                period.calendar.check_known(instant_ms, zone)
            except TimingError as error:
                return str(error)
    return None
