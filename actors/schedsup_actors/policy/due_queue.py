"""The plans that are due and undecided, and how many of them each turn decides."""

import math
from collections import deque

from msgspec.structs import replace

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.messages import Plan
from schedsup_actors.model.records import Source
from schedsup_actors.policy.dispatcher import MAX_WAITING_STEPS, Dispatcher
from schedsup_actors.policy.limits import Limit
from schedsup_actors.policy.planning import missed_stretches
from schedsup_actors.policy.runs import ActiveRuns
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.turn import MISSED, TurnBuilder

# Decisions in one commit: the first runs of a burst start while the rest are written.
SLICE = 500
# While runs end this often, a burst waits undecided for room instead of being written twice.
FLOWING_S = 0.05
MAX_UNDECIDED_MS = 5000
MIN_BURST = 32  # fewer are committed in about the time that a timer is off by
MAX_LEAD_MS = 20


def lead_ms(plans: int) -> int:
    """How far ahead of its instant a burst is decided, so that the fsync is over when it is due."""
    return 0 if plans < MIN_BURST else min(4 + plans // 64, MAX_LEAD_MS)


class DueQueue:
    def __init__(
        self,
        turn: TurnBuilder,
        running: ActiveRuns,
        dispatcher: Dispatcher,
        table: ScheduleTable,
        total: Limit,
        schedules: dict[str, Schedule],
        source: Source,
    ) -> None:
        self.undecided: deque[Plan] = deque()
        self._turn = turn
        self._running = running
        self._dispatcher = dispatcher
        self._table = table
        self._total = total
        self._schedules = schedules
        self._source = source
        self._had_room_s = -math.inf

    def advance(self) -> None:
        """Start what has waited, then decide what is due: one slice in all."""
        turn, undecided = self._turn, self.undecided
        if self._running.stopping:
            undecided.clear()  # their cursors have not moved: the next start finds them
            return None
        self._dispatcher.retries.end_due()
        if self._total.free > 0:
            self._had_room_s = turn.monotonic_s
        orders = len(turn.orders)
        self._dispatcher.start_waiting(SLICE, len(undecided))
        most = SLICE - (len(turn.orders) - orders)
        if self._waits_for_room():
            most = min(most, self._total.free)
        while most > 0 and undecided:
            if undecided[0].fire_ms > turn.now_ms:
                return self._decide_ahead(undecided[0].fire_ms)
            self._decide(plan := undecided.popleft())
            most -= len(plan.occurrences) or 1
        return None

    def _decide(self, plan: Plan) -> None:
        turn, name = self._turn, plan.name
        if not self._is_current(plan):
            return
        if turn.now_ms >= plan.stale_ms:
            self._table.replan(name)
            return
        if plan.dropped:
            self._record_missed(self._schedules[name], plan)
        for occurrence in plan.occurrences:
            self._dispatcher.admit(occurrence, plan.floor_ms)
        if not plan.is_plain:
            turn.move_cursor(replace(turn.cursors[name], floor_ms=plan.floor_ms, extra_ms=None))
        self._table.replan(name, plan.next_ms)

    def _record_missed(self, schedule: Schedule, plan: Plan) -> None:
        """As one stretch, unless a step is to run for each, whatever became of it."""
        turn, graph = self._turn, self._table.graph
        has_runs = any(graph.steps[n].on == "done" for n in graph.descendants(schedule.name))
        most = MAX_WAITING_STEPS if has_runs else 0
        for first_ms, count in missed_stretches(schedule, turn.cursors[schedule.name], plan, most):
            turn.open_record(schedule, first_ms, self._source, MISSED, count)

    def _decide_ahead(self, instant_ms: int) -> None:
        """Only what starts at once: a session that is busy now may be free by then."""
        turn, undecided, later = self._turn, self.undecided, []
        if turn.orders:  # they would be held up with it
            return
        if instant_ms - turn.now_ms > 2 * MAX_LEAD_MS:  # the clock has stepped back
            while undecided and undecided[0].fire_ms == instant_ms:
                if self._is_current(plan := undecided.popleft()):
                    self._table.replan(plan.name)
            return
        turn.now_ms = turn.not_before_ms = instant_ms
        while undecided and undecided[0].fire_ms == instant_ms and self._total.free > 0:
            plan = undecided.popleft()
            if plan.is_plain and self._dispatcher.would_start(plan.occurrences[0]):
                self._decide(plan)
            else:
                later.append(plan)
        undecided.extendleft(reversed(later))

    def _is_current(self, plan: Plan) -> bool:
        return self._table.generations.get(plan.name) == plan.generation

    def _waits_for_room(self) -> bool:
        return (
            bool(self.undecided)
            and not self._total.waiting
            and self._turn.monotonic_s < self._had_room_s + FLOWING_S
            and self._turn.now_ms < self.undecided[0].fire_ms + MAX_UNDECIDED_MS
        )

    @property
    def is_idle(self) -> bool:
        """Nothing runs, and nothing is about to."""
        if self._running.runs:
            return False
        return self._running.stopping or not (self.undecided or self._dispatcher.any_waiting)

    @property
    def next_turn_s(self) -> float:
        """When to advance again if no message comes, on the monotonic clock."""
        alarm_s = self._running.alarm_s
        if not self._running.stopping:
            alarm_s = min(alarm_s, self._dispatcher.retries.alarm_s)
        has_work = self.undecided or self._total.waiting or self._dispatcher.may_catch_up
        if self._running.stopping or not has_work:
            return alarm_s
        if self._total.free > 0 or (self.undecided and not self._waits_for_room()):
            return -math.inf
        return min(alarm_s, self._had_room_s + FLOWING_S) if self.undecided else alarm_s
