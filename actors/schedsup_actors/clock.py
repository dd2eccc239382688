"""The clock actor: the only timer that schedules have."""

import heapq
import time
from collections.abc import Callable
from operator import attrgetter

import trio

from schedsup_actors.channels import pending
from schedsup_actors.log import Log
from schedsup_actors.model.messages import Arm, Barrier, Disarm, Due
from schedsup_actors.policy.lead import lead_ms

WallClock = Callable[[], float]  # UTC milliseconds

# The monotonic clock knows nothing of steps or suspends, so the wall is read this often.
MAX_SLEEP_S = 1.0
JUMP_MS = 2000


def system_clock() -> float:
    return time.time() * 1000


class Alarms:
    """At most one arm for each schedule, grouped by instant so that a burst pops in one step."""

    def __init__(self) -> None:
        self._instants: list[int] = []  # a heap; some may have no arms left
        self._arms: dict[int, dict[str, Arm]] = {}
        self._instant_of: dict[str, int] = {}

    def set(self, arm: Arm) -> None:
        self.clear(arm.name)
        if (arms := self._arms.get(arm.fire_ms)) is None:
            arms = self._arms[arm.fire_ms] = {}
            heapq.heappush(self._instants, arm.fire_ms)
        arms[arm.name] = arm
        self._instant_of[arm.name] = arm.fire_ms
        if len(self._instants) > 2 * len(self._arms) + 1000:
            self._instants = sorted(self._arms)

    def clear(self, name: str) -> None:
        fire_ms = self._instant_of.pop(name, 0)
        if (arms := self._arms.get(fire_ms)) and arms.pop(name, None) and not arms:
            del self._arms[fire_ms]

    def next_ms(self) -> int | None:
        while self._instants and self._instants[0] not in self._arms:
            heapq.heappop(self._instants)
        return self._instants[0] if self._instants else None

    def ring_ms(self, *, ahead: bool) -> int | None:
        """When the next arms go to admission; if `ahead`, a burst goes before its instant."""
        if (next_ms := self.next_ms()) is None or not ahead:
            return next_ms
        return next_ms - lead_ms(len(self._arms[next_ms]))

    def pop_due(self, now_ms: float, *, ahead: bool = False) -> list[Arm]:
        due: list[Arm] = []
        while (ring_ms := self.ring_ms(ahead=ahead)) is not None and ring_ms <= now_ms:
            # Actors arm in any order; by generation, ties go in the order of the config.
            due += sorted(self._arms.pop(self._instants[0]).values(), key=attrgetter("generation"))
        return due


class Clock:
    def __init__(
        self,
        wall: WallClock,
        inbox: trio.MemoryReceiveChannel[Arm | Disarm | Barrier],
        admission: trio.abc.SendChannel[Due | Barrier],
        log: Log,
        *,
        held: bool,
    ) -> None:
        self.alarms = Alarms()
        self.ticked_s = trio.current_time()
        self._wall = wall
        self._inbox = inbox
        self._admission = admission
        self._log = log
        self._held = held
        self._barriers: list[Barrier] = []
        self._sleep = trio.CancelScope()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._tick)
            task_status.started()
            # Apart from the ticks, so that it always receives: the actors' channels form a ring.
            async for first in self._inbox:
                for message in (first, *pending(self._inbox)):
                    self._take(message)
                self._sleep.deadline = min(self._sleep.deadline, self._deadline_s())

    def _take(self, message: Arm | Disarm | Barrier) -> None:
        if isinstance(message, Arm):
            self.alarms.set(message)
        elif isinstance(message, Disarm):
            self.alarms.clear(message.name)
        else:
            self._barriers.append(message)

    def _deadline_s(self) -> float:
        next_ms = self.alarms.ring_ms(ahead=not self._held)
        sleep_s = MAX_SLEEP_S
        if self._barriers:
            sleep_s = 0
        elif next_ms is not None:
            ahead_s = (next_ms - self._wall()) / 1000
            if ahead_s <= 0 or not self._held:
                sleep_s = min(sleep_s, ahead_s)
        return trio.current_time() + sleep_s

    async def _tick(self) -> None:
        while True:
            self.ticked_s = trio.current_time()
            offset_ms = self._wall() - self.ticked_s * 1000
            with trio.CancelScope(deadline=self._deadline_s()) as self._sleep:
                await trio.sleep_forever()
            now_ms = self._wall()
            jump_ms = round(now_ms - trio.current_time() * 1000 - offset_ms)
            if abs(jump_ms) >= JUMP_MS and not self._held:
                self._log.warning("clock.jumped", by_ms=jump_ms)
                await self._admission.send(Due([]))  # so that it sees the new time
            barriers, self._barriers = self._barriers, []
            # A timer is a hint: the wall decides.
            if due := self.alarms.pop_due(now_ms, ahead=not self._held):
                await self._admission.send(Due(due))
            for barrier in barriers:
                await self._admission.send(barrier)
