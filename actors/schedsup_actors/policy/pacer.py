"""Decides the occurrences that are due, and how many of them go into each turn."""

import math
from collections import deque
from collections.abc import Mapping

from msgspec.structs import replace

from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.messages import Arm
from schedsup_actors.model.records import Source
from schedsup_actors.policy.lanes import Lanes
from schedsup_actors.policy.lead import MAX_LEAD_MS
from schedsup_actors.policy.ledger import Ledger
from schedsup_actors.policy.overlap import Verdict
from schedsup_actors.policy.roster import Roster
from schedsup_actors.policy.running import Running

# Decisions in one commit: the first runs of a burst start while the rest are written.
SLICE = 500
# While runs end this often, a burst waits undecided for room instead of being written twice.
FLOWING_S = 0.05
MAX_UNDECIDED_MS = 5000

_MISSED = Verdict("skipped", "missed")


class Pacer:
    def __init__(
        self,
        ledger: Ledger,
        running: Running,
        lanes: Lanes,
        roster: Roster,
        schedules: Mapping[str, Schedule],
        source: Source,
    ) -> None:
        self.undecided: deque[Arm] = deque()
        self._ledger = ledger
        self._running = running
        self._lanes = lanes
        self._roster = roster
        self._schedules = schedules
        self._source = source
        self._flowed_s = -math.inf

    def advance(self) -> None:
        """Start what has waited, then decide what is due: one slice in all."""
        if self._running.stopping:
            self.undecided.clear()  # their cursors have not moved: the next start finds them
            return None
        orders, freed = len(self._ledger.orders), bool(self._running.freed)
        self._lanes.release(SLICE, len(self.undecided))
        most = SLICE - (len(self._ledger.orders) - orders)
        if freed or self._lanes.room > 0:
            self._flowed_s = self._ledger.monotonic_s
        if self._waits_for_room():
            most = min(most, self._lanes.room)
        undecided, now_ms = self.undecided, self._ledger.now_ms
        while most > 0 and undecided:
            if undecided[0].fire_ms > now_ms:
                return self._decide_ahead(undecided[0].fire_ms)
            if not self._start_at_once(arm := undecided.popleft()):
                self._decide(arm)
            most -= len(arm.instants) or 1
        return None

    def _decide_ahead(self, instant_ms: int) -> None:
        """Only what starts at once: a session that is busy now may be free by then."""
        ledger, undecided, later = self._ledger, self.undecided, []
        if ledger.orders:  # they would be held up with it
            return
        if instant_ms - ledger.now_ms > 2 * MAX_LEAD_MS:  # the clock has stepped back
            while undecided and undecided[0].fire_ms == instant_ms:
                if self._is_current(arm := undecided.popleft()):
                    self._roster.wake(arm.name)
            return
        ledger.now_ms = ledger.not_before_ms = instant_ms
        while undecided and undecided[0].fire_ms == instant_ms and self._lanes.room > 0:
            if not self._start_at_once(arm := undecided.popleft()):
                later.append(arm)
        undecided.extendleft(reversed(later))

    def _waits_for_room(self) -> bool:
        return (
            bool(self.undecided)
            and not self._lanes.ready
            and self._ledger.monotonic_s < self._flowed_s + FLOWING_S
            and self._ledger.now_ms < self.undecided[0].fire_ms + MAX_UNDECIDED_MS
        )

    @property
    def is_idle(self) -> bool:
        """Nothing runs, and nothing is about to."""
        starting = self.undecided or self._lanes.any_waiting
        return not self._running.runs and (self._running.stopping or not starting)

    @property
    def next_turn_s(self) -> float:
        """When to advance again if no message comes, on the monotonic clock."""
        alarm_s, lanes = self._running.alarm_s, self._lanes
        if self._running.stopping or not (self.undecided or lanes.ready or lanes.may_catch_up):
            return alarm_s
        if lanes.room > 0 or (self.undecided and not self._waits_for_room()):
            return -math.inf
        return min(alarm_s, self._flowed_s + FLOWING_S) if self.undecided else alarm_s

    def _is_current(self, arm: Arm) -> bool:
        return self._roster.generations.get(arm.name) == arm.generation

    def _start_at_once(self, arm: Arm) -> bool:
        """The usual case: one occurrence of the series, on time, with its session free."""
        if not (
            arm.is_plain
            and self._is_current(arm)
            and self._ledger.now_ms < arm.stale_ms
            and self._lanes.start_at_once(self._schedules[arm.name], arm.floor_ms, self._source)
        ):
            return False
        self._roster.wake(arm.name, arm.next_ms)
        return True

    def _decide(self, arm: Arm) -> None:
        ledger, name, source = self._ledger, arm.name, self._source
        if not self._is_current(arm):
            return
        if ledger.now_ms >= arm.stale_ms:
            self._roster.wake(name)
            return
        schedule = self._schedules[name]
        if arm.dropped:
            ledger.add(schedule, arm.dropped_ms, source, _MISSED, arm.dropped)
        for place, instant_ms in enumerate(arm.instants):
            stretch = None if place else arm.stretch
            self._lanes.admit(schedule, instant_ms, source, arm.catching_up, stretch=stretch)
        ledger.move(replace(ledger.cursors[name], floor_ms=arm.floor_ms, extra_ms=None))
        self._roster.wake(name, arm.next_ms)
