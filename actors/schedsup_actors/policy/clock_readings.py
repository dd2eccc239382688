"""How far the wall clock is believed, for deleting what has aged.

A clock that leaps ahead may be a machine waking up, or may be wrong. Timers follow it at once.
A deletion cannot be undone, so it waits until the clock has gone on from there for a while.
"""

from collections.abc import Iterable

from msgspec import Struct, msgpack

from schedsup_actors.model.records import CLOCK, Item

LEAP_MS = 5 * 60_000  # a supervisor, or an installed tick, looks every minute
MAX_DOUBT_MS = 86_400_000


class ClockReadings(Struct, frozen=True, array_like=True):
    """What the ticks and supervisors of one state have seen of the clock."""

    latest_ms: int
    believed_ms: int
    leapt_ms: int | None = None  # the first reading after a leap that is still in doubt

    def as_item(self) -> Item:
        return Item(CLOCK, "", msgpack.encode(self))


def stored_readings(items: Iterable[Item]) -> ClockReadings | None:
    bodies = (item.body or b"" for item in items if item.kind == CLOCK)
    return next((msgpack.decode(body, type=ClockReadings) for body in bodies), None)


def observe(seen: ClockReadings | None, now_ms: int, history_age_ms: int) -> ClockReadings:
    seen = seen or ClockReadings(now_ms, now_ms)
    has_leapt = now_ms - seen.latest_ms > LEAP_MS
    if seen.leapt_ms is not None and now_ms >= seen.believed_ms + LEAP_MS:
        leapt_ms = min(seen.leapt_ms, now_ms)
        if now_ms - leapt_ms < min(history_age_ms, MAX_DOUBT_MS):
            return ClockReadings(now_ms, seen.believed_ms, leapt_ms)
    if has_leapt:
        return ClockReadings(now_ms, seen.latest_ms, now_ms)
    return ClockReadings(now_ms, now_ms)
