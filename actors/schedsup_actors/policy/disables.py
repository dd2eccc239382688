"""Disable rules: which of two disables stands, and what the end of one does to a cursor."""

from msgspec.structs import replace

from schedsup_actors.model.definitions import Disable, Schedule
from schedsup_actors.model.records import Cursor
from schedsup_actors.policy import edits


def standing(cursor: Cursor) -> Disable | None:
    """A pause after failures counts as a disable that has no end."""
    return (cursor.disable or Disable()) if cursor.paused else None


def combined(old: Disable | None, new: Disable) -> Disable:
    """The later end wins, so that the end of one disable never lifts another."""
    if old is None:
        return new
    if new.until_ms is not None and (old.until_ms is None or old.until_ms > new.until_ms):
        return old
    return new if new.reason else replace(new, reason=old.reason)


def end_ms(cursor: Cursor) -> int | None:
    return cursor.disable.until_ms if cursor.paused and cursor.disable else None


def as_of(cursor: Cursor, schedule: Schedule, now_ms: int) -> Cursor:
    """Without a disable that has ended by now. Time counts from its end, however late this is."""
    if (until_ms := end_ms(cursor)) is None or now_ms < until_ms:
        return cursor
    cursor = replace(cursor, paused=False, disable=None)
    if edits.drop_reason(cursor, schedule):  # an edit since then counts from its own time
        return cursor
    return edits.reconcile(cursor, schedule, until_ms - 1)
