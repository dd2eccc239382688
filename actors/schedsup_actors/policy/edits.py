"""Edit rules: what a new, changed or removed definition does to a schedule's cursor."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Cursor
from schedsup_actors.model.wire import MAX_LEAD_MS
from schedsup_actors.policy.planning import deadline_ms, series_of
from schedsup_actors.timing import (
    At,
    Interval,
    Reboot,
    Series,
    When,
    format_instant,
    parse_when,
    recurs,
    series_in,
)

FLOOR_AHEAD_MS = 3_600_000
TICK_START_MS = 10_000

_DECLARED = {"config", "code"}


class Dropped(NamedTuple):
    first_ms: int
    instants: int


def drop_reason(cursor: Cursor, schedule: Schedule | None) -> str | None:
    """Why what waits under this cursor may not run under this definition, if it may not."""
    if schedule is None or _is_anothers(cursor, schedule):
        return "removed"
    if cursor.paused or not schedule.enabled:
        return "disabled"
    if schedule.disable and cursor.edited_ms != schedule.edited_ms:
        return "disabled"
    if cursor.after and schedule.after:  # what has become due stays due, however it is rewired
        return None
    if cursor.edited_ms != schedule.edited_ms or cursor.period != schedule.period:
        return "rescheduled"
    is_same = _same_zone(cursor, schedule) and cursor.dst == schedule.dst
    return None if is_same and _same_when(cursor, schedule) else "rescheduled"


def _is_anothers(cursor: Cursor, schedule: Schedule) -> bool:
    """An entry may move between a config and code; a definition in the state is not that entry."""
    return cursor.origin != schedule.origin and not {cursor.origin, schedule.origin} <= _DECLARED


def _same_zone(cursor: Cursor, schedule: Schedule) -> bool:
    both_the_hosts = cursor.zone_is_hosts and schedule.zone_is_hosts
    return both_the_hosts or cursor.timezone == schedule.timezone


def as_in_force(schedule: Schedule, cursors: Mapping[str, Cursor]) -> Schedule:
    """A self-schedule is disabled for as long as one of its creators is."""
    for name in schedule.creators:
        if (creator := cursors.get(name)) and not creator.active and creator.absent_ms is None:
            return replace(schedule, enabled=False)
    return schedule


def counts_from_ms(edited_ms: int | None, seen_ms: int | None, now_ms: int) -> int:
    """For an edit made while nothing ran. Until `seen_ms`, the old definition was in force."""
    if edited_ms is None or seen_ms is None:
        return now_ms
    return min(max(edited_ms, seen_ms), now_ms)


def _same_when(cursor: Cursor, schedule: Schedule) -> bool:
    """By meaning: to respell `@daily` as `0 0 * * *` is no edit."""
    return cursor.when == schedule.when.text or _stored_when(cursor) == schedule.when


def _stored_series(cursor: Cursor) -> Series:
    when = _stored_when(cursor)
    return series_in(cursor.period, when, cursor.timezone, cursor.dst, cursor.anchor_ms)


def _with_extra(cursor: Cursor, instant_ms: int) -> Cursor:
    """Add a first run or @reboot, unless `start`, `end` or `not_on` rules it out."""
    if cursor.period and not cursor.period.holds(instant_ms, cursor.timezone):
        return cursor
    return replace(cursor, extra_ms=instant_ms)


def counts_from_first_sight(schedule: Schedule) -> bool:
    """Whether it is an interval whose grid is not known until an engine has seen it."""
    has_start = schedule.period is not None and schedule.period.start is not None
    return isinstance(schedule.when, Interval) and schedule.anchor_ms is None and not has_start


def _stored_when(cursor: Cursor) -> When:
    return parse_when(cursor.when, dialect="supercronic")


def first_cursor(schedule: Schedule, now_ms: int, edited_ms: int | None = None) -> Cursor:
    """The cursor of a schedule that has never been seen, and counts from `edited_ms` or now."""
    if schedule.edited_ms is not None:
        return _stored_cursor(schedule, schedule.edited_ms, None)
    when = schedule.when
    runs_now = schedule.rules.first_run == "now" and recurs(when)
    if edited_ms is None or (runs_now and counts_from_first_sight(schedule)):
        edited_ms = now_ms
    cursor = Cursor(
        schedule.name,
        schedule.origin,
        when.text,
        schedule.timezone,
        schedule.dst,
        anchor_ms=edited_ms,
        floor_ms=edited_ms if schedule.since_ms is None else schedule.since_ms,
        active=schedule.enabled,
        zone_is_hosts=schedule.zone_is_hosts,
        period=schedule.period,
    )
    if runs_now and schedule.enabled:
        has_come = edited_ms < now_ms and series_of(schedule, cursor).count(edited_ms, now_ms)
        cursor = cursor if has_come else _with_extra(cursor, now_ms)
    return _open_for_at(schedule, cursor, 0, edited_ms)


def _stored_cursor(schedule: Schedule, edited_ms: int, before: Cursor | None) -> Cursor:
    """A stored entry starts afresh with each new timing, and keeps only its history.

    An `at` follows `catch_up` however long past it is, unless this cursor has decided it.
    """
    when, anchor_ms = schedule.when, schedule.anchor_ms or edited_ms
    cursor = Cursor(
        schedule.name,
        schedule.origin,
        when.text,
        schedule.timezone,
        schedule.dst,
        anchor_ms,
        floor_ms=edited_ms,
        zone_is_hosts=False,
        edited_ms=edited_ms,
        period=schedule.period,
    )
    past_ms = _past_at_ms(schedule, cursor, 0, edited_ms)
    if past_ms is not None:
        cursor = replace(cursor, floor_ms=past_ms - 1)
    elif schedule.rules.first_run == "now" and schedule.enabled and anchor_ms == edited_ms:
        cursor = _with_extra(cursor, edited_ms)
    if before is None:
        return _under_disable(schedule, cursor)
    instant_ms = _past_at_ms(schedule, cursor, 0, before.floor_ms)
    if instant_ms and (instant_ms == before.extra_ms or not _has_decided(before, instant_ms)):
        cursor = replace(cursor, extra_ms=instant_ms)  # the floor may not go back for it
    return replace(
        _under_disable(schedule, cursor),
        floor_ms=max(cursor.floor_ms, before.floor_ms),
        last_id=before.last_id,
        seq=before.seq,
        run_id=before.run_id,
        failure_id=before.failure_id,
        failing=before.failing,
        missed_id=before.missed_id,
        troubled_ms=before.troubled_ms,
        fresh_ms=before.fresh_ms,
        reported_stale_ms=before.reported_stale_ms,
    )


def _under_disable(schedule: Schedule, cursor: Cursor) -> Cursor:
    """A stored entry's disable that has an end is a pause, so that its end needs no edit."""
    if schedule.disable is None or schedule.disable.until_ms is None:
        return cursor if schedule.enabled else _inactive(schedule, cursor)
    return replace(_inactive(schedule, cursor), paused=True, disable=schedule.disable)


def _inactive(schedule: Schedule, cursor: Cursor) -> Cursor:
    """A one-shot keeps its occurrence, for `catch_up` to decide."""
    extra_ms = cursor.extra_ms if isinstance(schedule.when, At) else None
    return replace(cursor, active=False, extra_ms=extra_ms)


def reconcile(cursor: Cursor, schedule: Schedule, edited_ms: int) -> Cursor:
    """A changed timing counts from its edit, and disabled time is not missed time."""
    was_removed = cursor.absent_ms is not None
    if schedule.edited_ms is not None and (was_removed or cursor.edited_ms != schedule.edited_ms):
        return _stored_cursor(schedule, schedule.edited_ms, cursor)
    if _is_anothers(cursor, schedule):
        was_removed = True
        cursor = replace(cursor, active=False, paused=False, failures=0, edited_ms=None)
        cursor = replace(cursor, failing=False, missed_id=0, past_holidays=False)
    if was_removed or cursor.origin != schedule.origin:
        cursor = replace(cursor, absent_ms=None, origin=schedule.origin)
    reason = drop_reason(cursor, schedule)
    if reason == "disabled":
        return _inactive(schedule, cursor)
    if reason is None and cursor.zone_is_hosts != schedule.zone_is_hosts:
        cursor = replace(cursor, zone_is_hosts=schedule.zone_is_hosts)
    if reason is None and cursor.active:
        return cursor
    if reason is None and isinstance(schedule.when, At) and not was_removed:
        return replace(cursor, active=True)  # it has no later occurrence to make up for this one
    floor_ms = max(cursor.floor_ms, edited_ms)
    restarted = replace(cursor, active=True, extra_ms=None, floor_ms=floor_ms)
    if reason is None:
        return restarted
    same_when = _same_when(cursor, schedule)
    is_resolved = same_when and isinstance(schedule.when, At) and _same_zone(cursor, schedule)
    restarted = replace(
        restarted,
        when=schedule.when.text,
        timezone=cursor.timezone if is_resolved else schedule.timezone,
        zone_is_hosts=schedule.zone_is_hosts,
        dst=schedule.dst,
        period=schedule.period,
        anchor_ms=cursor.anchor_ms if same_when else edited_ms,
    )
    return _open_for_at(schedule, restarted, cursor.floor_ms, edited_ms)


def in_hosts_zone(schedule: Schedule, cursor: Cursor, seen_ms: int) -> Cursor:
    """Follow a change of the host's zone, made after `seen_ms`. An `at` keeps its instant."""
    if cursor.timezone == schedule.timezone or not cursor.active or isinstance(schedule.when, At):
        return cursor
    # Or a time of day that has run in the old zone would look missed in the new one.
    is_caught_up = not series_of(schedule, cursor).count(cursor.floor_ms, seen_ms)
    floor_ms = max(cursor.floor_ms, seen_ms) if is_caught_up else cursor.floor_ms
    return replace(cursor, timezone=schedule.timezone, floor_ms=floor_ms)


def on_the_minute(schedule: Schedule, cursor: Cursor) -> Cursor:
    """Start a new interval of whole minutes on the minute, if ticks start about when it does.

    Ticks take more or less time to start, so a grid from the first would often miss a later one.
    """
    when, past_ms = schedule.when, cursor.anchor_ms % 60_000
    in_minutes = isinstance(when, Interval) and when.period_ms % 60_000 == 0
    if in_minutes and past_ms < TICK_START_MS:
        return replace(cursor, anchor_ms=cursor.anchor_ms - past_ms)
    return cursor


def _open_for_at(schedule: Schedule, cursor: Cursor, decided_ms: int, now_ms: int) -> Cursor:
    """An `at` that has only just passed when it is first seen still runs."""
    instant_ms = _past_at_ms(schedule, cursor, decided_ms, now_ms)
    if instant_ms is None or now_ms > deadline_ms(schedule.rules, instant_ms):
        return cursor
    return replace(cursor, floor_ms=instant_ms - 1)


def lapsed_at(
    schedule: Schedule, before: Cursor | None, after: Cursor, now_ms: int
) -> Dropped | None:
    """An `at` that was already too late when it was first seen."""
    if schedule.origin == "stored":
        return None
    if before is not None and drop_reason(before, schedule) != "rescheduled":
        return None
    instant_ms = _past_at_ms(schedule, after, 0, now_ms)
    if instant_ms is None or instant_ms > after.floor_ms:
        return None
    return None if before and _has_decided(before, instant_ms) else Dropped(instant_ms, 1)


def _has_decided(cursor: Cursor, instant_ms: int) -> bool:
    """Whether the cursor is that of an `at` for this same instant, and is past it."""
    if not isinstance(_stored_when(cursor), At) or cursor.floor_ms < instant_ms:
        return False
    return _stored_series(cursor).before(instant_ms) == instant_ms


def _past_at_ms(schedule: Schedule, cursor: Cursor, after_ms: int, now_ms: int) -> int | None:
    if not (isinstance(schedule.when, At) and cursor.active):
        return None
    instant_ms = series_of(schedule, cursor).before(now_ms)
    return instant_ms if instant_ms is not None and instant_ms > after_ms else None


def undecided(schedule: Schedule | None, cursor: Cursor, now_ms: int) -> Dropped | None:
    """The occurrences that were due, but not yet decided, when an edit overtook them."""
    if not cursor.active:
        return None
    instants = _stored_series(cursor) if schedule is None else series_of(schedule, cursor)
    first_ms = instants.after(cursor.floor_ms)
    due = 0 if first_ms is None or first_ms > now_ms else instants.count(cursor.floor_ms, now_ms)
    if cursor.extra_ms is not None:
        return Dropped(cursor.extra_ms, due + 1)
    return Dropped(first_ms, due) if first_ms is not None and due else None


def unfired_extra(cursor: Cursor) -> Dropped | None:
    """A first run or @reboot that an earlier start left undecided."""
    return None if cursor.extra_ms is None else Dropped(cursor.extra_ms, 1)


def on_boot(schedule: Schedule, cursor: Cursor, now_ms: int) -> Cursor:
    if isinstance(schedule.when, Reboot) and cursor.active:
        return _with_extra(cursor, now_ms)
    return cursor


def is_held_back(schedule: Schedule, cursor: Cursor, now_ms: int) -> bool:
    """Whether its floor is so far ahead of the clock that it was probably set by a wrong one."""
    if cursor.floor_ms <= now_ms + FLOOR_AHEAD_MS or not cursor.active:
        return False
    return series_of(schedule, cursor).count(now_ms, cursor.floor_ms) > 0


def explain_floor(cursor: Cursor) -> str:
    """For a floor that is more than `FLOOR_AHEAD_MS` ahead of the clock."""
    return (
        f"{cursor.name} will not run until after {format_instant(cursor.floor_ms)}, since the"
        " clock has already shown that time. If it was wrong then, run"
        f" `schedsup schedule reset {cursor.name}`"
    )


def reset(cursor: Cursor, now_ms: int) -> Cursor:
    """Bring a floor that is ahead of the clock back to now, unless a launch has just moved it."""
    is_ahead = cursor.floor_ms > now_ms + MAX_LEAD_MS
    extra_ms = cursor.extra_ms and min(cursor.extra_ms, now_ms)
    return replace(cursor, floor_ms=now_ms if is_ahead else cursor.floor_ms, extra_ms=extra_ms)
