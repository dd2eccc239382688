"""Deadlines that are no occurrences: the end of a disable, `expect_within` and `warn_after`.

Each follows from a cursor or an open record, and the cursor notes that its alert was made. So
whichever engine has the schedule next goes on from there, and none tells the same thing twice.
"""

import heapq
import math
from collections.abc import Container, Iterable, Iterator, Mapping

from msgspec.structs import replace

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Record
from schedsup_actors.policy import disables, edits
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.staleness import stale_ms, unproven_since_ms
from schedsup_actors.policy.turn import TurnBuilder

SLICE = 250  # of each kind, in one turn
MAX_WAIT_S = 1.0  # the wall clock may step meanwhile
_SPARE_ALARMS = 1000


class _Alarms:
    """At most one instant for each schedule."""

    def __init__(self) -> None:
        self._at_ms: dict[str, int] = {}
        self._heap: list[tuple[int, str]] = []  # it may also hold instants that were replaced

    @property
    def next_ms(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def set(self, name: str, at_ms: int | None) -> None:
        if at_ms is None:
            self._at_ms.pop(name, None)
        elif self._at_ms.get(name) != at_ms:
            self._at_ms[name] = at_ms
            heapq.heappush(self._heap, (at_ms, name))

    def take_due(self, now_ms: int, schedules: Mapping[str, Schedule]) -> Iterator[Schedule]:
        if len(self._heap) > 2 * len(schedules) + _SPARE_ALARMS:
            self._keep_only(schedules)
        for _ in range(SLICE):
            if self.next_ms > now_ms:
                return
            at_ms, name = heapq.heappop(self._heap)
            if self._at_ms.get(name) == at_ms:
                del self._at_ms[name]
                if name in schedules:
                    yield schedules[name]

    def _keep_only(self, names: Container[str]) -> None:
        self._at_ms = {name: at_ms for name, at_ms in self._at_ms.items() if name in names}
        self._heap = sorted((at_ms, name) for name, at_ms in self._at_ms.items())


class Deadlines:
    def __init__(
        self,
        turn: TurnBuilder,
        table: ScheduleTable,
        schedules: Mapping[str, Schedule],
        *,
        has_timers: bool,
    ) -> None:
        self.has_timers = has_timers  # a command that only borrows the state judges no staleness
        self._turn = turn
        self._table = table
        self._schedules = schedules
        self._disable_ends, self._stale, self._slow = _Alarms(), _Alarms(), _Alarms()
        self._runs: dict[str, Record] = {}  # those that `_slow` is set for, by schedule

    @property
    def next_turn_s(self) -> float:
        """On the monotonic clock."""
        stale_ms = self._stale.next_ms if self.has_timers else math.inf
        next_ms = min(self._disable_ends.next_ms, self._slow.next_ms, stale_ms)
        if next_ms == math.inf:
            return math.inf
        return self._turn.monotonic_s + min((next_ms - self._turn.now_ms) / 1000, MAX_WAIT_S)

    @property
    def any_due(self) -> bool:
        return self.next_turn_s <= self._turn.monotonic_s

    def on_defined(self, schedule: Schedule) -> None:
        turn, cursor = self._turn, self._turn.cursors[schedule.name]
        is_watched = bool(schedule.alerts and schedule.alerts.expect_within_ms)
        if is_watched != bool(cursor.fresh_ms):
            fresh_ms = (schedule.watched_ms or turn.now_ms) if is_watched else 0
            turn.move_cursor(cursor := replace(cursor, fresh_ms=fresh_ms))
        self._stale.set(schedule.name, stale_ms(schedule, cursor))
        self._disable_ends.set(schedule.name, disables.end_ms(cursor))
        if run := self._runs.pop(schedule.name, None):
            self._watch_run(run, schedule)

    def on_restored(self, schedules: Iterable[Schedule], open_records: Iterable[Record]) -> None:
        """Runs that have begun under another engine. Each is watched once it is defined."""
        for schedule in schedules if self._runs else ():
            self._runs.pop(schedule.name, None)
        self._runs.update((record.schedule, record) for record in open_records if record.retry)

    def on_event(self, event: str, record: Record, schedule: Schedule) -> None:
        turn, name = self._turn, schedule.name
        if event == "run.started":
            self._watch_run(record, schedule)
        elif event == "run.finished":
            if name in self._runs and self._runs[name].id == record.id:
                del self._runs[name]
            if record.state == "completed" and turn.cursors[name].fresh_ms:
                turn.move_cursor(cursor := replace(turn.cursors[name], fresh_ms=turn.now_ms))
                self._stale.set(name, stale_ms(schedule, cursor))

    def _watch_run(self, run: Record, schedule: Schedule) -> None:
        after_ms = schedule.alerts and schedule.alerts.warn_after_ms
        if after_ms and run.late_ms is not None:
            self._runs[schedule.name] = run
            self._slow.set(schedule.name, run.started_ms + after_ms)

    def advance(self, running: Container[int]) -> None:
        """`running` has the IDs of the runs that are in an attempt."""
        now_ms, schedules = self._turn.now_ms, self._schedules
        for schedule in self._disable_ends.take_due(now_ms, schedules):
            self._end_disable(schedule)
        for schedule in self._stale.take_due(now_ms, schedules) if self.has_timers else ():
            self._report_stale(schedule)
        for schedule in self._slow.take_due(now_ms, schedules):
            run = self._runs.pop(schedule.name, None)
            if run and (run.id in running or self._table.has_waiting(schedule.name)):
                self._report_slow(run)

    def _end_disable(self, schedule: Schedule) -> None:
        turn, in_force = self._turn, edits.as_in_force(schedule, self._turn.cursors)
        turn.move_cursor(disables.as_of(turn.cursors[schedule.name], in_force, turn.now_ms))
        self._table.define([schedule], boot=False)

    def _report_stale(self, schedule: Schedule) -> None:
        turn, cursor = self._turn, self._turn.cursors[schedule.name]
        since_ms = unproven_since_ms(schedule, cursor)
        turn.move_cursor(replace(cursor, reported_stale_ms=since_ms))
        turn.events.append(("schedule.stale", turn.notice(schedule, since_ms, "stale"), None))
        if schedule.name in self._table.stored:
            self._table.may_be_idle[schedule.name] = None

    def _report_slow(self, run: Record) -> None:
        cursor = self._turn.cursors[run.schedule]
        if cursor.reported_slow_id != run.id:
            self._turn.move_cursor(replace(cursor, reported_slow_id=run.id))
            self._turn.events.append(("run.slow", run, None))
