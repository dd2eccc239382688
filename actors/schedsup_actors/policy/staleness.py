"""When a schedule is stale, by its `expect_within`."""

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Cursor
from schedsup_actors.policy.planning import series_of
from schedsup_actors.timing import At


def unproven_since_ms(schedule: Schedule, cursor: Cursor) -> int:
    """Since when it has gone without a completed run, as far as it has been watched."""
    return max(cursor.fresh_ms, schedule.watched_ms)


def stale_ms(schedule: Schedule, cursor: Cursor) -> int | None:
    """When its next `stale` alert is due, unless a run completes first."""
    is_reported = cursor.reported_stale_ms == unproven_since_ms(schedule, cursor)
    return None if is_reported else expected_by_ms(schedule, cursor)


def expected_by_ms(schedule: Schedule, cursor: Cursor) -> int | None:
    """From when it is stale, unless a run completes first."""
    within_ms = schedule.alerts and schedule.alerts.expect_within_ms
    since_ms = unproven_since_ms(schedule, cursor)
    if not within_ms or not since_ms:
        return None
    if isinstance(schedule.when, At):  # nothing is expected before its instant, or after its run
        instant_ms = series_of(schedule, cursor).after(0)
        if instant_ms is None or (since_ms >= instant_ms and cursor.floor_ms >= instant_ms):
            return None
        since_ms = max(since_ms, instant_ms)
    elif schedule.period and schedule.period.start:
        since_ms = max(since_ms, schedule.period.first_ms(cursor.timezone))
    return since_ms + within_ms
