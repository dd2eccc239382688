"""Which stored entries leave the engine's memory, and when each is next due.

A row's `due_ms` only moves forward here, while nothing of the entry runs or waits. So whatever
was in memory at a crash is still due afterwards, and is loaded again.
"""

from collections.abc import Container, Mapping

from msgspec.structs import replace

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.messages import Unload
from schedsup_actors.model.records import STORED_FLOOR, Cursor, DueUpdate, Item
from schedsup_actors.policy import attention, disables
from schedsup_actors.policy.conversations import Conversations
from schedsup_actors.policy.edits import FLOOR_AHEAD_MS
from schedsup_actors.policy.planning import NEVER_MS, series_of
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.staleness import stale_ms
from schedsup_actors.policy.turn import TurnBuilder
from schedsup_actors.timing import At

UNLOAD_SLICE = 250  # in one turn


def due_ms(schedule: Schedule, cursor: Cursor) -> int | None:
    """When it next needs an engine. None if it is a one-shot that has been decided."""
    next_ms = _undecided_ms(schedule, disables.as_of(cursor, schedule, NEVER_MS))
    return next_ms and min(next_ms, stale_ms(schedule, cursor) or NEVER_MS)


def _undecided_ms(schedule: Schedule, cursor: Cursor) -> int | None:
    if not (cursor.active or cursor.paused):
        return NEVER_MS
    next_ms = cursor.extra_ms or series_of(schedule, cursor).after(cursor.floor_ms)
    if next_ms is None and isinstance(schedule.when, At):
        return None
    return next_ms if next_ms and cursor.active else NEVER_MS


def _note_holidays(schedule: Schedule, turn: TurnBuilder) -> None:
    """So that an index finds it, when it is only a row."""
    cursor = turn.cursors[schedule.name]
    is_past = attention.holidays_fault(schedule, cursor, turn.now_ms) is not None
    if is_past != cursor.past_holidays:
        turn.move_cursor(replace(cursor, past_holidays=is_past))


def unload(
    request: Unload,
    schedules: Mapping[str, Schedule],
    table: ScheduleTable,
    has_run: Container[str],
    conversations: Conversations,
    turn: TurnBuilder,
) -> list[str]:
    """One that stays is looked at again once a record of it is written."""
    hosts, floor_ms = table.hosts(), 0
    unloaded: list[str] = []
    for name in list(table.may_be_idle):
        if name in hosts:  # its self-schedules take after it
            continue
        if name in table.stored and name not in has_run and not table.has_waiting(name):
            schedule = schedules[name]
            next_ms = due_ms(schedule, turn.cursors[name])
            if next_ms is None or next_ms > request.until_ms:
                if next_ms and turn.monotonic_s < table.stored[name] + request.min_age_s:
                    continue
                _note_holidays(schedule, turn)
                turn.dues.append(DueUpdate(name, schedule.revision, next_ms))
                if next_ms is None:
                    conversations.forget("/" + name)  # its name may be given to somebody else
                else:
                    floor_ms = max(floor_ms, turn.cursors[name].floor_ms)
                table.forget(name)
                unloaded.append(name)
        del table.may_be_idle[name]
        if len(unloaded) == UNLOAD_SLICE:
            break
    if hour_ms := floor_ms - floor_ms % FLOOR_AHEAD_MS:
        turn.put_item(Item(STORED_FLOOR, str(hour_ms), b"", hour_ms))
    return unloaded
