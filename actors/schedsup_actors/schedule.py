"""One actor for each schedule, and their one-for-one supervisor.

An actor is its mailbox and, after a crash, its delay. It has no other state, and its one step, from
a `Replan` to a `Plan`, never waits. So the actors take turns on one task: a parked task for each
would take 1.6 KB, and cost more to wake than the step does. Only one that has crashed has its own.
"""

import heapq
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import trio

from schedsup_actors.channels import BurstTracker, Wakeup, send
from schedsup_actors.clock import WallClock
from schedsup_actors.log import Log
from schedsup_actors.model.messages import Barrier, NoPlan, Plan, Replan, Replans
from schedsup_actors.policy.edits import FLOOR_AHEAD_MS, explain_floor
from schedsup_actors.policy.planning import plan
from schedsup_actors.supervision import describe_crash

# Steps in a row: nothing else runs meanwhile.
SLICE = 50
# A burst does not hold back the planning of a schedule that is needed this soon.
LEAD_MS = 500
LEAD_MS_PER_ACTOR = 0.05
FIRST_RESTART_DELAY_S = 0.1
MAX_RESTART_DELAY_S = 60.0


class _Restart(NamedTuple):
    delay_s: float
    timer: trio.CancelScope


@dataclass(eq=False)
class Schedules:
    _wall: WallClock
    _inbox: trio.MemoryReceiveChannel[Replans | Barrier]
    _clock: trio.MemorySendChannel[Plan | NoPlan | Barrier]
    _bursts: BurstTracker
    _log: Log

    def __post_init__(self) -> None:
        self._mailboxes: dict[str, Replan] = {}  # each holds one message, and the newer wins
        self._backlog: list[tuple[int, int, deque[str]]] = []  # a heap, by when they are needed
        self._arrival = count()
        self._restarts: dict[str, _Restart] = {}  # of the actors whose latest step crashed
        self._barriers: list[Barrier] = []
        self._arrived = Wakeup()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._deliver, nursery)
            task_status.started()
            async for message in self._inbox:
                if isinstance(message, Barrier):
                    self._barriers.append(message)
                    self._arrived.set()
                else:
                    self._post(message)

    def _post(self, message: Replans) -> None:
        requests = {request.name: request for request in message.requests}
        self._mailboxes.update(requests)
        heapq.heappush(self._backlog, (message.needed_ms, next(self._arrival), deque(requests)))
        self._arrived.set()

    async def _deliver(self, nursery: trio.Nursery) -> None:
        while True:
            if not self._backlog:
                self._mailboxes.clear()  # it is empty, but has kept the room that a burst took
                while self._barriers and not self._backlog:
                    await self._clock.send(self._barriers.pop(0))
                await self._arrived.wait()
            elif wait_s := self._deferral_s():
                with trio.move_on_after(wait_s):
                    await self._arrived.wait()
            else:
                for planned in self._step_slice(nursery):
                    await send(self._clock, planned)
                await trio.lowlevel.checkpoint()

    def _deferral_s(self) -> float:
        lead_ms = LEAD_MS + LEAD_MS_PER_ACTOR * len(self._mailboxes)
        slack_s = (self._backlog[0][0] - lead_ms - self._wall()) / 1000
        return max(0.0, min(slack_s, self._bursts.remaining_s))

    def _step_slice(self, nursery: trio.Nursery) -> list[Plan | NoPlan]:
        names, now_ms, plans = self._backlog[0][2], int(self._wall()), []
        for _ in range(min(SLICE, len(names))):
            if (request := self._mailboxes.pop(names.popleft(), None)) is None:
                continue
            if restart := self._restarts.pop(request.name, None):
                restart.timer.cancel()
            try:
                plans.append(self._step(request, now_ms))
            except Exception as error:
                self._back_off(nursery, request, error, restart)
        if not names:
            heapq.heappop(self._backlog)
        return plans

    def _step(self, request: Replan, now_ms: int) -> Plan | NoPlan:
        schedule, cursor = request.schedule, request.cursor
        if schedule and cursor.floor_ms > now_ms + FLOOR_AHEAD_MS:
            self._log.error("clock.behind", schedule=request.name, error=explain_floor(cursor))
        planned = schedule and plan(schedule, cursor, request.generation, now_ms)
        return planned or NoPlan(request.name)

    def _back_off(
        self, nursery: trio.Nursery, request: Replan, error: Exception, last: _Restart | None
    ) -> None:
        """A crash restarts the actor alone, ever less often."""
        name = request.name
        self._log.error(
            "actor.restarted", actor="schedule", schedule=name, error=describe_crash(error)
        )
        delay_s = min(2 * last.delay_s, MAX_RESTART_DELAY_S) if last else FIRST_RESTART_DELAY_S
        restart = self._restarts[name] = _Restart(delay_s, trio.CancelScope())
        nursery.start_soon(self._restart, request, restart, name=name)

    async def _restart(self, request: Replan, restart: _Restart) -> None:
        """Give the actor its message again, unless a newer one has come."""
        with restart.timer:
            await trio.sleep(restart.delay_s)
        if not restart.timer.cancel_called and request.name not in self._mailboxes:
            self._post(Replans([request], 0))
