"""The clock actor: the only timer that schedules have."""

import heapq
import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from operator import attrgetter

import trio

from schedsup_actors.channels import pending
from schedsup_actors.log import Log
from schedsup_actors.model.messages import Barrier, Due, NoPlan, Plan, Upcoming
from schedsup_actors.policy.due_queue import MIN_STAGED, lead_ms

WallClock = Callable[[], float]  # UTC milliseconds

# The monotonic clock knows nothing of steps or suspends, so the wall is read this often.
MAX_SLEEP_S = 1.0
JUMP_MS = 2000
# Workers are told of a burst between these times before it, about once a second.
BURST_NOTICE_MS = (250, 10_000)
MIN_BURST = 5
# A larger one is prepared: this long before it, so that a notice is sure to fall in that time.
PREPARE_MS = 1600
PREPARE_MS_PER_RUN = 0.15


def system_clock() -> float:
    return time.time() * 1000


class Timers:
    """At most one plan for each schedule, grouped by instant so that a burst pops in one step."""

    def __init__(self) -> None:
        self._instants: list[int] = []  # a heap; some may have no plans left
        self._plans: dict[int, dict[str, Plan]] = {}
        self._instant_of: dict[str, int] = {}

    def set(self, plan: Plan) -> None:
        self.clear(plan.name)
        if (plans := self._plans.get(plan.fire_ms)) is None:
            plans = self._plans[plan.fire_ms] = {}
            heapq.heappush(self._instants, plan.fire_ms)
        plans[plan.name] = plan
        self._instant_of[plan.name] = plan.fire_ms
        if len(self._instants) > 2 * len(self._plans) + 1000:
            self._instants = sorted(self._plans)

    def clear(self, name: str) -> None:
        fire_ms = self._instant_of.pop(name, 0)
        if (plans := self._plans.get(fire_ms)) and plans.pop(name, None) and not plans:
            del self._plans[fire_ms]

    def next_ms(self) -> int | None:
        while self._instants and self._instants[0] not in self._plans:
            heapq.heappop(self._instants)
        return self._instants[0] if self._instants else None

    def largest_burst(self, after_ms: float, until_ms: float) -> tuple[int, Mapping[str, Plan]]:
        """The instant in that time that has the most plans, and those by name."""
        instants, places = self._instants, [0]
        best: tuple[int, Mapping[str, Plan]] = (0, {})
        while places:  # a walk of the heap, as far as `until_ms`
            if (place := places.pop()) < len(instants) and (at_ms := instants[place]) <= until_ms:
                places += (2 * place + 1, 2 * place + 2)
                if at_ms > after_ms and len(plans := self._plans.get(at_ms, {})) > len(best[1]):
                    best = at_ms, plans
        return best

    def send_ms(self, *, ahead: bool) -> int | None:
        """When the next plans go to admission; if `ahead`, that is before their instant."""
        if (next_ms := self.next_ms()) is None or not ahead:
            return next_ms
        return next_ms - lead_ms(len(self._plans[next_ms]))

    def pop_due(self, now_ms: float, *, ahead: bool = False) -> list[Plan]:
        due: list[Plan] = []
        while (send_ms := self.send_ms(ahead=ahead)) is not None and send_ms <= now_ms:
            due += _in_order(self._plans.pop(self._instants[0]))
        return due


@dataclass(eq=False)
class Clock:
    _wall: WallClock
    _inbox: trio.MemoryReceiveChannel[Plan | NoPlan | Barrier]
    _admission: trio.abc.SendChannel[Due | Upcoming | Barrier]
    _log: Log
    held: bool
    on_burst: Callable[[Collection[str], float], None] = lambda names, in_s: None

    def __post_init__(self) -> None:
        self.timers = Timers()
        self.ticked_s = trio.current_time()
        self._noticed_s = -math.inf
        self._upcoming = 0, 0  # the instant and size of the last burst that admission was told of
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

    def _take(self, message: Plan | NoPlan | Barrier) -> None:
        if isinstance(message, Plan):
            self.timers.set(message)
        elif isinstance(message, NoPlan):
            self.timers.clear(message.name)
        else:
            self._barriers.append(message)

    def _deadline_s(self) -> float:
        next_ms = self.timers.send_ms(ahead=not self.held)
        sleep_s = MAX_SLEEP_S
        if self._barriers:
            sleep_s = 0
        elif next_ms is not None:
            ahead_s = (next_ms - self._wall()) / 1000
            if ahead_s <= 0 or not self.held:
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
            if abs(jump_ms) >= JUMP_MS and not self.held:
                self._log.warning("clock.jumped", by_ms=jump_ms)
                await self._admission.send(Due([]))  # so that it sees the new time
            barriers, self._barriers = self._barriers, []
            # A timer is a hint: the wall decides.
            if due := self.timers.pop_due(now_ms, ahead=not self.held):
                await self._admission.send(Due(due))
            for barrier in barriers:
                await self._admission.send(barrier)
            if len(due) < MIN_BURST and not self.held:
                await self._give_notice(now_ms)

    async def _give_notice(self, now_ms: float) -> None:
        if trio.current_time() - self._noticed_s >= MAX_SLEEP_S / 2:
            self._noticed_s = trio.current_time()
            at_ms, plans = self.timers.largest_burst(*(now_ms + ms for ms in BURST_NOTICE_MS))
            if len(plans) >= MIN_BURST:
                self.on_burst(plans, (at_ms - now_ms) / 1000)
            is_near = at_ms - now_ms <= PREPARE_MS + PREPARE_MS_PER_RUN * len(plans)
            if len(plans) >= MIN_STAGED and is_near and self._upcoming != (at_ms, len(plans)):
                self._upcoming = at_ms, len(plans)
                await self._admission.send(Upcoming(_in_order(plans)))


def _in_order(plans: Mapping[str, Plan]) -> list[Plan]:
    """Plans arrive in any order; by generation, ties go in the order of the config."""
    return sorted(plans.values(), key=attrgetter("generation"))
