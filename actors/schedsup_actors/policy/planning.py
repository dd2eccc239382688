"""Plans a schedule's next decision: the occurrence that is on time, and catch-up of missed ones."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from schedsup_actors.model.definitions import CatchUp, Rules, Schedule
from schedsup_actors.model.messages import Cause, Occurrence, Plan
from schedsup_actors.model.records import Cursor
from schedsup_actors.timing import Between, Series, jitter_ms, series_in

T = TypeVar("T")

TOLERANCE_MS = 1000
MAX_CATCH_UP = 1000
MAX_CATCH_UP_NUMBER = 24
NEVER_MS = 2**62


def catch_up(missed: Sequence[T], policy: CatchUp, *, followed: bool = False) -> list[T]:
    """Which of the missed occurrences run, oldest first.

    `followed` says that an occurrence that is on time comes after them.
    """
    if policy == "once":
        return [] if followed else list(missed[-1:])
    return list(missed[: _most(policy)])


def _most(policy: CatchUp) -> int:
    if type(policy) is int and 1 <= policy <= MAX_CATCH_UP_NUMBER:
        return policy
    if policy not in ("skip", "all"):
        raise ValueError(f"catch_up is skip, once, all or 1 to {MAX_CATCH_UP_NUMBER}")
    return MAX_CATCH_UP if policy == "all" else 0


def series_of(schedule: Schedule, cursor: Cursor) -> Series:
    when, until_ms = schedule.when, schedule.until_ms
    instants = series_in(cursor.period, when, cursor.timezone, schedule.dst, cursor.anchor_ms)
    return instants if until_ms is None else Between(instants, -NEVER_MS, until_ms)


def deadline_ms(rules: Rules, instant_ms: int) -> int:
    """The last moment at which an occurrence is within `max_delay`."""
    return instant_ms + rules.max_delay_ms + TOLERANCE_MS


def jitter_limit_ms(rules: Rules) -> int:
    return min(rules.jitter_ms, rules.max_delay_ms)


def fire_ms(schedule: Schedule, instant_ms: int) -> int:
    if not schedule.rules.jitter_ms:
        return instant_ms
    return instant_ms + jitter_ms(schedule.name, instant_ms, jitter_limit_ms(schedule.rules))


@dataclass(frozen=True, slots=True)
class _LedBy:
    """An instant off the series, and then what the series has after a floor."""

    first_ms: int
    rest: Series
    floor_ms: int

    def after(self, ms: int) -> int | None:
        return self.first_ms if ms < self.first_ms else self.rest.after(max(ms, self.floor_ms))

    def before(self, ms: int) -> int | None:
        last_ms = self.rest.before(ms)
        if last_ms is not None and last_ms > self.floor_ms:
            return last_ms
        return self.first_ms if ms >= self.first_ms else None

    def count(self, after_ms: int, until_ms: int) -> int:
        later = self.rest.count(max(after_ms, self.floor_ms), until_ms)
        return later + (after_ms < self.first_ms <= until_ms)


def plan(schedule: Schedule, cursor: Cursor, generation: int, now_ms: int) -> Plan | None:
    """The schedule's next decision, or None if it has no more."""
    if not cursor.active:
        return None
    instants, floor_ms = series_of(schedule, cursor), cursor.floor_ms
    if (extra_ms := cursor.extra_ms) is None:
        return _plan(schedule, instants, floor_ms, generation, now_ms)
    # A first run or @reboot can be missed like any other occurrence, but it never moves the floor.
    led = _plan(schedule, _LedBy(extra_ms, instants, floor_ms), extra_ms - 1, generation, now_ms)
    if led is None:
        return None
    return replace(
        led, floor_ms=floor_ms if led.floor_ms == extra_ms else led.floor_ms, is_plain=False
    )


def _plan(
    schedule: Schedule, instants: Series, floor_ms: int, generation: int, now_ms: int
) -> Plan | None:
    name, rules = schedule.name, schedule.rules
    first_ms = instants.after(floor_ms)
    if first_ms is None:
        return None
    next_ms = _after(instants, first_ms)
    # A successor is due only when its whole jitter is over, so jitter alone never causes a miss.
    stale_ms = min(next_ms + jitter_limit_ms(rules), deadline_ms(rules, first_ms) + 1)
    if now_ms >= stale_ms:
        return _plan_catch_up(schedule, instants, floor_ms, generation, now_ms)
    return Plan(
        name,
        generation,
        fire_ms(schedule, first_ms),
        stale_ms,
        first_ms,
        next_ms,
        (Occurrence(schedule, first_ms, "timer"),),
        is_plain=True,
    )


def _plan_catch_up(
    schedule: Schedule, instants: Series, floor_ms: int, generation: int, now_ms: int
) -> Plan:
    rules = schedule.rules
    missed_until_ms = _missed_until_ms(rules, instants, now_ms)
    follower_ms = _after(instants, missed_until_ms)
    follower = (follower_ms,) if follower_ms <= now_ms else ()
    chosen, count = _choose(rules, instants, floor_ms, missed_until_ms, now_ms, bool(follower))
    dropped = instants.count(floor_ms, missed_until_ms) - count
    dropped_ms = _after(instants, floor_ms)
    if dropped and chosen and chosen[0] == dropped_ms:  # the oldest run, and the rest are dropped
        dropped_ms = _nth_after(instants, floor_ms, count + 1, missed_until_ms)
    at_ms = max([now_ms, *(fire_ms(schedule, ms) for ms in follower)])
    new_floor_ms = follower_ms if follower else instants.before(missed_until_ms) or floor_ms
    # One that is on time behind missed ones waits with them, or it would overlap them.
    cause: Cause = "catch_up" if chosen else "timer"
    stretch = count if count > len(chosen) else None
    occurrences = [Occurrence(schedule, ms, cause, stretch) for ms in chosen]
    occurrences += [Occurrence(schedule, ms, cause) for ms in follower]
    return Plan(
        schedule.name,
        generation,
        at_ms,
        # Not when the successor is due: an overloaded engine would plan again for ever.
        stale_ms=deadline_ms(rules, at_ms) + 1,
        floor_ms=new_floor_ms,
        next_ms=_after(instants, new_floor_ms),
        occurrences=tuple(occurrences),
        dropped_ms=dropped_ms if dropped else 0,
        dropped=dropped,
    )


def missed_stretches(
    schedule: Schedule, cursor: Cursor, planned: Plan, singly: int
) -> Iterator[tuple[int, int]]:
    """The first instant and the count of what a plan drops. The oldest `singly` stand alone."""
    instants, at_ms, left = series_of(schedule, cursor), planned.dropped_ms, planned.dropped
    running = {occurrence.instant_ms: occurrence.count or 1 for occurrence in planned.occurrences}
    for _ in range(min(singly, left - 1)):
        yield at_ms, 1
        at_ms, left = _after(instants, max(at_ms, cursor.floor_ms)), left - 1
        while at_ms in running:
            at_ms = _nth_after(instants, at_ms, running[at_ms], planned.floor_ms)
    yield at_ms, left


def _missed_until_ms(rules: Rules, instants: Series, now_ms: int) -> int:
    """Every occurrence at or before this moment is missed, and no later one is."""
    too_late_ms = now_ms - deadline_ms(rules, 0) - 1
    latest_due_ms = instants.before(now_ms - jitter_limit_ms(rules))
    return too_late_ms if latest_due_ms is None else max(too_late_ms, latest_due_ms - 1)


def _choose(
    rules: Rules, instants: Series, after_ms: int, until_ms: int, now_ms: int, followed: bool
) -> tuple[list[int], int]:
    """The missed occurrences that run, and how many they are. Of a long stretch, only its first."""
    if rules.catch_up_within_ms is not None:
        after_ms = max(after_ms, now_ms - rules.catch_up_within_ms - 1)
    if rules.catch_up == "once":
        latest_ms = instants.before(until_ms)
        missed = [latest_ms] if latest_ms is not None and latest_ms > after_ms else []
    else:
        count = min(instants.count(after_ms, until_ms), _most(rules.catch_up))
        if count > MAX_CATCH_UP_NUMBER:
            return [_after(instants, after_ms)], count
        missed = list(islice(_walk(instants, after_ms, until_ms), count))
    chosen = catch_up(missed, rules.catch_up, followed=followed)
    return chosen, len(chosen)


def _nth_after(instants: Series, after_ms: int, nth: int, until_ms: int) -> int:
    moments = range(after_ms, until_ms + 1)
    return after_ms + bisect_left(moments, nth, key=lambda ms: instants.count(after_ms, ms))


def _walk(instants: Series, after_ms: int, until_ms: int) -> Iterator[int]:
    while (after_ms := _after(instants, after_ms)) <= until_ms:
        yield after_ms


def _after(instants: Series, after_ms: int) -> int:
    instant_ms = instants.after(after_ms)
    return NEVER_MS if instant_ms is None else instant_ms
