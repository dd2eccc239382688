"""Reads of the journal that several topics share: next instants, and views of schedules."""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from schedsup.config import Config
from schedsup.service.attention import explain, read_evidence
from schedsup.service.views import ScheduleView
from schedsup_actors.model.definitions import Disable, Schedule
from schedsup_actors.model.records import Cursor, Record, view
from schedsup_actors.model.runners import runner_kind
from schedsup_actors.policy import disables, edits
from schedsup_actors.policy.planning import fire_ms, jitter_limit_ms, series_of
from schedsup_actors.store import Reader
from schedsup_actors.timing import Period, describe, format_instant

MAX_NAMED = 2000  # schedules in one query

_ALWAYS = Period()
_describe = lru_cache(maxsize=4096)(describe)


def current(schedule: Schedule, cursor: Cursor | None, now_ms: int) -> Cursor | None:
    """With what has happened whether or not an engine saw it: a row's edit, a disable's end."""
    if schedule.origin == "stored":
        first = edits.first_cursor(schedule, now_ms)
        cursor = first if cursor is None else edits.reconcile(cursor, schedule, now_ms)
    return cursor and disables.as_of(cursor, schedule, now_ms)


def disable_of(schedule: Schedule, cursor: Cursor | None) -> Disable | None:
    """Given its `current` cursor. A definition's `enabled = false` has no end."""
    disable = disables.standing(cursor) if cursor else None
    if schedule.enabled:
        return disable
    return Disable(reason=(disable or schedule.disable or Disable()).reason)


def next_ms(schedule: Schedule, cursor: Cursor | None, now_ms: int) -> int | None:
    """The next instant to come, as it would be if the definition were applied now."""
    if (cursor := _if_active(schedule, cursor, now_ms)) is None:
        return None
    return series_of(schedule, cursor).after(max(cursor.floor_ms, now_ms))


def next_start_ms(schedule: Schedule, cursor: Cursor | None, now_ms: int) -> int | None:
    """When it next starts. With jitter, that may be for an instant that has passed."""
    if (cursor := _if_active(schedule, cursor, now_ms)) is None:
        return None
    series = series_of(schedule, cursor)
    instant_ms = series.after(max(cursor.floor_ms, now_ms - jitter_limit_ms(schedule.rules)))
    while instant_ms is not None and fire_ms(schedule, instant_ms) <= now_ms:
        instant_ms = series.after(instant_ms)
    return None if instant_ms is None else fire_ms(schedule, instant_ms)


def _is_behind(schedule: Schedule, cursor: Cursor | None, now_ms: int) -> bool:
    """Whether an instant has passed with no decision on it."""
    if (cursor := _if_active(schedule, cursor, now_ms)) is None:
        return False
    instant_ms = series_of(schedule, cursor).after(cursor.floor_ms)
    return instant_ms is not None and instant_ms <= now_ms


def _if_active(schedule: Schedule, cursor: Cursor | None, now_ms: int) -> Cursor | None:
    if cursor is None and edits.counts_from_first_sight(schedule):
        return None
    if (cursor := current(schedule, cursor, now_ms)) is None:
        cursor = edits.first_cursor(schedule, now_ms)
    else:
        cursor = edits.reconcile(cursor, schedule, now_ms)
    return cursor if cursor.active else None


def timetable(reader: Reader, schedules: Sequence[Schedule], now_ms: int) -> list[ScheduleView]:
    cursors = reader.cursors([n for s in schedules for n in (s.name, *s.creators)])
    evidence = read_evidence(reader, cursors.values())
    schedules = [edits.as_in_force(schedule, cursors) for schedule in schedules]
    return [_schedule(s, cursors.get(s.name), evidence, now_ms) for s in schedules]


def cursors_and_last(
    reader: Reader, names: list[str]
) -> tuple[dict[str, Cursor], dict[str, Record]]:
    """These schedules' cursors, and their latest records."""
    cursors = reader.cursors(names)
    latest = reader.records([cursor.last_id for cursor in cursors.values()])
    return cursors, {record.schedule: record for record in latest}


def earliest_ms(
    reader: Reader, schedules: Sequence[Schedule], now_ms: int, *, with_jitter: bool = True
) -> int | None:
    find = next_start_ms if with_jitter else next_ms
    few = [schedule.name for schedule in schedules] if len(schedules) <= MAX_NAMED else None
    cursors = reader.cursors(few)  # without a stored entry's, its next instant is the same
    upcoming = (find(each, cursors.get(each.name), now_ms) for each in schedules)
    return min(filter(None, upcoming), default=None)


def with_import(found: ScheduleView, config: Config) -> ScheduleView:
    if (path := config.import_files.get(found.name)) is None:
        return found
    body = next(body for body in config.imports if body["scheduleId"] == found.name)
    file = os.fsencode(path).decode(errors="replace")
    return replace(found, imported_from=file, disabled_in_import=not body["enabled"])


def in_words(schedule: Schedule) -> str:
    """When it runs."""
    if schedule.after:
        return schedule.after.in_words
    return _describe(schedule.when, (schedule.period or _ALWAYS).calendar)


def _schedule(
    schedule: Schedule, cursor: Cursor | None, evidence: Mapping[int, Record], now_ms: int
) -> ScheduleView:
    last = evidence.get(cursor.last_id) if cursor else None
    cursor = current(schedule, cursor, now_ms)
    disable = disable_of(schedule, cursor) or Disable()
    upcoming_ms = next_start_ms(schedule, cursor, now_ms)
    zone = (cursor if cursor and not edits.drop_reason(cursor, schedule) else schedule).timezone
    period = schedule.period or _ALWAYS
    return ScheduleView(
        name=schedule.name,
        source=schedule.origin,
        when=schedule.when_text,
        description=in_words(schedule),
        timezone=zone,
        enabled=schedule.enabled and not (cursor and cursor.paused),
        session=schedule.session or schedule.name,
        runner=runner_kind(schedule.job.runner).name,
        has_prompt=schedule.job.prompt is not None,
        mode=schedule.job.mode,
        dst=schedule.dst,
        overlap=schedule.rules.overlap,
        catch_up=schedule.rules.catch_up,
        jitter_ms=schedule.rules.jitter_ms,
        max_delay_ms=schedule.rules.max_delay_ms,
        retries=schedule.rules.retries,
        timeout_ms=schedule.job.timeout_ms,
        unseen=cursor is None,
        first_run_due=(cursor or edits.first_cursor(schedule, now_ms)).extra_ms is not None,
        overdue=upcoming_ms is None and _is_behind(schedule, cursor, now_ms),
        paused=cursor is not None and cursor.paused,
        next_at=None if upcoming_ms is None else format_instant(upcoming_ms),
        last=view(last) if last else None,
        about=schedule.description,
        start_at=format_instant(period.first_ms(zone)) if period.start else None,
        end_at=format_instant(period.last_ms(zone)) if period.end else None,
        after=schedule.upstreams,
        after_on=schedule.after.on if schedule.after else None,
        has_payload=schedule.job.payload is not None,
        disabled_until=None if disable.until_ms is None else format_instant(disable.until_ms),
        disabled_reason=disable.reason,
        expect_within_ms=schedule.alerts.expect_within_ms if schedule.alerts else None,
        attention=explain(cursor, schedule, evidence, now_ms) if cursor else None,
        warn_after_ms=schedule.alerts.warn_after_ms if schedule.alerts else None,
    )
