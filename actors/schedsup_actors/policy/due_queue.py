"""The plans that are due, or about to be, and how many of them each turn decides."""

import math
from collections import deque
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.messages import Plan
from schedsup_actors.model.records import Source
from schedsup_actors.model.wire import MAX_LEAD_MS
from schedsup_actors.policy.dispatcher import MAX_WAITING_STEPS, Dispatcher
from schedsup_actors.policy.limits import Limit
from schedsup_actors.policy.planning import missed_stretches
from schedsup_actors.policy.runs import ActiveRuns
from schedsup_actors.policy.schedule_table import ScheduleTable
from schedsup_actors.policy.staging import Staging
from schedsup_actors.policy.turn import MISSED, TurnBuilder

# Decisions in one commit: the first runs of a burst start while the rest are written.
SLICE = 500
# While runs end this often, a burst waits undecided for room instead of being written twice.
FLOWING_S = 0.05
MAX_UNDECIDED_MS = 5000
MIN_LEAD_MS = 8
MIN_STAGED = 128  # the records of fewer are written within the lead


def lead_ms(plans: int) -> int:
    """How far ahead of its instant a run is launched: its commit must be fsynced by then."""
    return min(MIN_LEAD_MS + plans // 16, MAX_LEAD_MS)


class DueQueue:
    def __init__(
        self,
        turn: TurnBuilder,
        running: ActiveRuns,
        dispatcher: Dispatcher,
        table: ScheduleTable,
        total: Limit,
        staging: Staging,
        schedules: dict[str, Schedule],
        source: Source,
        *,
        may_stage: bool,
    ) -> None:
        self.undecided: deque[Plan] = deque()
        self._early: dict[int, deque[Plan]] = {}  # by when they fire
        self._passed_over: dict[int, list[Plan]] = {}  # likewise; they could not be launched ahead
        self._awaited_lanes: dict[str, int] = {}  # by those, until when: none may overtake them
        self._turn = turn
        self._running = running
        self._dispatcher = dispatcher
        self._table = table
        self._total = total
        self._staging = staging
        self.may_stage = may_stage
        self._schedules = schedules
        self._source = source
        self._had_room_s = -math.inf

    def add(self, plans: list[Plan]) -> None:
        for fire_ms, together in groupby(plans, attrgetter("fire_ms")):
            if fire_ms <= self._turn.now_ms and not self._early:
                self.undecided.extend(together)
            else:
                self._early.setdefault(fire_ms, deque()).extend(together)

    def expect(self, plans: list[Plan]) -> None:
        if self.may_stage:
            self._staging.upcoming = deque(plans)

    def advance(self) -> None:
        """Start what has waited, then decide what is due, then what soon is: one slice in all."""
        turn, undecided = self._turn, self.undecided
        if self._running.stopping:
            undecided.clear()  # their cursors have not moved: the next start finds them
            self._early.clear()
            self._staging.settle_all()
            self._staging.advance(SLICE, has_more=False)
            return
        self._dispatcher.retries.end_due()
        self._follow_clock()
        if self._total.free > 0:
            self._had_room_s = turn.monotonic_s
        orders = len(turn.orders)
        self._dispatcher.start_waiting(SLICE, len(undecided))
        most = SLICE - (len(turn.orders) - orders)
        if self._waits_for_room():
            most = min(most, self._total.free)
        while most > 0 and undecided:
            if not (decided := self._stage(undecided, most)):
                self._decide(plan := undecided.popleft())
                decided = len(plan.occurrences) or 1
            most -= decided
        if self._early and self._may_launch_ahead:
            self._launch_ahead(most)
        self._staging.advance(SLICE, has_more=self._has_more)

    def _follow_clock(self) -> None:
        now_ms = self._turn.now_ms
        for fire_ms in sorted(self._early):
            if now_ms < fire_ms <= now_ms + 2 * MAX_LEAD_MS:
                continue
            plans = self._early.pop(fire_ms)
            plans.extendleft(reversed(self._passed_over.pop(fire_ms, ())))
            self._awaited_lanes = {k: ms for k, ms in self._awaited_lanes.items() if ms != fire_ms}
            if fire_ms <= now_ms:
                self.undecided += plans
                continue
            for plan in filter(self._is_current, plans):  # the clock has stepped back
                self._table.replan(plan.name)

    def _stage(self, plans: deque[Plan], most: int) -> int:
        is_burst = self._staging.runs or len(plans) >= MIN_STAGED
        if not (is_burst and self.may_stage):
            return 0
        return self._staging.stage(plans, most, self._awaited_lanes)

    def _decide(self, plan: Plan) -> None:
        turn, name = self._turn, plan.name
        if not self._is_current(plan):
            return
        if not plan.fire_ms <= turn.now_ms < plan.stale_ms:  # the clock may have stepped back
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

    @property
    def _may_launch_ahead(self) -> bool:
        total = self._total
        has_room = total.free > 0 and not (self.undecided or total.waiting)
        return has_room and any(self._early.values())

    def _launch_ahead(self, most: int) -> None:
        """Only what starts at once: a lane that is busy now may be free by then."""
        for fire_ms, plans in sorted(self._early.items()):
            with self._turn.ahead(fire_ms):
                while plans and most > 0 and self._total.free > 0:
                    if not (staged := self._stage(plans, most)):
                        self._decide_ahead(plans.popleft())
                    most -= staged or 1

    def _decide_ahead(self, plan: Plan) -> None:
        if not self._is_current(plan):
            return
        lane = self._schedules[plan.name].lane
        is_free = lane not in self._awaited_lanes and lane not in self._staging.lanes
        if is_free and plan.is_plain and self._dispatcher.would_start(plan.occurrences[0]):
            self._decide(plan)
        else:
            self._passed_over.setdefault(plan.fire_ms, []).append(plan)
            self._awaited_lanes[lane] = plan.fire_ms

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
    def _has_more(self) -> bool:
        return bool(self.undecided) or any(self._early.values())

    @property
    def is_idle(self) -> bool:
        """Nothing runs, and nothing is about to."""
        if self._running.runs or not self._staging.is_settled:
            return False
        has_work = self.undecided or self._early or self._dispatcher.any_waiting
        return self._running.stopping or not has_work

    @property
    def next_turn_s(self) -> float:
        """When to advance again if no message comes, on the monotonic clock."""
        alarm_s = min(self._running.alarm_s, self._staging.next_turn_s(has_more=self._has_more))
        if self._running.stopping:
            return alarm_s
        alarm_s = min(alarm_s, self._dispatcher.retries.alarm_s)
        if self._early:
            ahead_ms = 0 if self._may_launch_ahead else min(self._early) - self._turn.now_ms
            alarm_s = min(alarm_s, self._turn.monotonic_s + ahead_ms / 1000)
        if not (self.undecided or self._total.waiting or self._dispatcher.may_catch_up):
            return alarm_s
        if self._total.free > 0 or (self.undecided and not self._waits_for_room()):
            return -math.inf
        return min(alarm_s, self._had_room_s + FLOWING_S) if self.undecided else alarm_s
