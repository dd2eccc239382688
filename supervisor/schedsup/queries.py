"""Answers drawn from the definitions and the committed journal, whether or not an engine runs."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from schedsup.errors import RequestError
from schedsup.views import ScheduleView
from schedsup_actors.definitions import Schedule
from schedsup_actors.policy import edits
from schedsup_actors.policy.missed import series_of
from schedsup_actors.records import Cursor, Record, record_id, view
from schedsup_actors.store import Reader
from schedsup_actors.timing import Interval, describe, format_instant

MAX_LOOK_BACK = 1000  # records, for a schedule's latest run
MAX_PROBLEMS = 20

_describe = lru_cache(maxsize=4096)(describe)


def next_ms(schedule: Schedule, cursor: Cursor | None, now_ms: int) -> int | None:
    """The next instant to come, as it would be if the definition were applied now."""
    if cursor is None and isinstance(schedule.when, Interval):
        return None
    if cursor is None:
        cursor = edits.first_cursor(schedule, now_ms)
    else:
        cursor = edits.reconcile(cursor, schedule, now_ms)
    after_ms = max(cursor.floor_ms, now_ms)
    return series_of(schedule, cursor).after(after_ms) if cursor.active else None


def timetable(reader: Reader, schedules: Sequence[Schedule], now_ms: int) -> list[ScheduleView]:
    cursors = reader.cursors([schedule.name for schedule in schedules])
    latest = reader.records([cursor.last_id for cursor in cursors.values()])
    last = {record.schedule: record for record in latest}
    return [_schedule(s, cursors.get(s.name), last.get(s.name), now_ms) for s in schedules]


def _schedule(
    schedule: Schedule, cursor: Cursor | None, last: Record | None, now_ms: int
) -> ScheduleView:
    upcoming_ms = next_ms(schedule, cursor, now_ms)
    return ScheduleView(
        name=schedule.name,
        source=schedule.origin,
        when=schedule.when.text,
        description=_describe(schedule.when),
        timezone=schedule.timezone,
        enabled=schedule.enabled and not (cursor and cursor.paused),
        session=schedule.session or schedule.name,
        runner=type(schedule.job.runner).__name__.lower(),
        has_prompt=schedule.job.prompt is not None,
        next_at=None if upcoming_ms is None else format_instant(upcoming_ms),
        last=view(last) if last else None,
    )


def by_ticket(reader: Reader, reference: str) -> Record | None:
    """Or by ID, which an occurrence that waits has before it has a ticket."""
    number = record_id(reference)
    found = [] if number is None else reader.records([number])
    return next((r for r in found if reference in (r.ticket, str(r.id))), None)


def find_run(reader: Reader, reference: str, is_defined: Callable[[str], bool]) -> Record:
    if not reader.cursors([reference]) and (record := by_ticket(reader, reference)):
        return record
    runs = (r for r in reader.history(reference, MAX_LOOK_BACK) if r.ticket)
    # One that has run for long enough is behind more skips than are kept.
    running = (r for r in reader.open_records(reference) if r.ticket)
    if record := next(running, None) or next(runs, None):
        return record
    if reader.cursors([reference]) or is_defined(reference):
        raise RequestError(f"{reference!r} has no run on record", code="run_not_found")
    raise RequestError(f"there is no schedule or ticket {reference!r}", code="run_not_found")


def problems(reader: Reader, now_ms: int) -> list[str]:
    return [
        edits.explain_floor(cursor)
        for cursor in reader.ahead(now_ms + edits.FLOOR_AHEAD_MS, MAX_PROBLEMS)
    ]
