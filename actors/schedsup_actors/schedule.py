"""One actor for each schedule, and their one-for-one supervisor."""

import heapq
from collections import deque
from dataclasses import dataclass
from itertools import count

import trio

from schedsup_actors.channels import BurstTracker, Wakeup, send
from schedsup_actors.clock import WallClock
from schedsup_actors.log import Log
from schedsup_actors.model.messages import Barrier, NoPlan, Plan, Replan, Replans
from schedsup_actors.policy.edits import FLOOR_AHEAD_MS, explain_floor
from schedsup_actors.policy.planning import plan
from schedsup_actors.supervision import describe_crash

# Actors woken at once: nothing else runs until they have all planned.
SLICE = 50
# A burst does not hold back the planning of a schedule that is needed this soon.
LEAD_MS = 500
LEAD_MS_PER_ACTOR = 0.05
MAX_RESTART_DELAY_S = 60.0


class Mailbox(Wakeup):
    """A channel of capacity one, in which the newer message wins.

    A trio channel takes 1.7 KB, which is too much for each of 100,000 actors.
    """

    __slots__ = ("request", "unread")

    def __init__(self, request: Replan) -> None:
        super().__init__()
        self.request = request
        self.unread = False


@dataclass(eq=False)
class Schedules:
    _wall: WallClock
    _inbox: trio.MemoryReceiveChannel[Replans | Barrier]
    _clock: trio.MemorySendChannel[Plan | NoPlan | Barrier]
    _bursts: BurstTracker
    _log: Log

    def __post_init__(self) -> None:
        self._mailboxes: dict[str, Mailbox] = {}
        self._undelivered: dict[str, Replan] = {}  # only the latest of each schedule
        self._backlog: list[tuple[int, int, deque[str]]] = []  # a heap, by when they are needed
        self._barriers: list[Barrier] = []
        self._planning = 0
        self._arrived = Wakeup()
        self._planned = Wakeup()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        arrival = count()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._deliver, nursery)
            task_status.started()
            async for message in self._inbox:
                if isinstance(message, Barrier):
                    self._barriers.append(message)
                else:
                    requests = {request.name: request for request in message.requests}
                    self._undelivered.update(requests)
                    heapq.heappush(
                        self._backlog, (message.needed_ms, next(arrival), deque(requests))
                    )
                self._arrived.set()

    async def _deliver(self, nursery: trio.Nursery) -> None:
        while True:
            if not self._backlog:
                while self._barriers and not self._backlog:
                    await self._clock.send(self._barriers.pop(0))
                await self._arrived.wait()
            elif wait_s := self._deferral_s():
                with trio.move_on_after(wait_s):
                    await self._arrived.wait()
            else:
                self._deliver_slice(nursery)
                await trio.lowlevel.checkpoint()
                while self._planning:
                    await self._planned.wait()

    def _deferral_s(self) -> float:
        lead_ms = LEAD_MS + LEAD_MS_PER_ACTOR * len(self._undelivered)
        slack_s = (self._backlog[0][0] - lead_ms - self._wall()) / 1000
        return max(0.0, min(slack_s, self._bursts.remaining_s))

    def _deliver_slice(self, nursery: trio.Nursery) -> None:
        names = self._backlog[0][2]
        for _ in range(min(SLICE, len(names))):
            if (request := self._undelivered.pop(names.popleft(), None)) is None:
                continue
            if (mailbox := self._mailboxes.get(request.name)) is None:
                mailbox = self._mailboxes[request.name] = Mailbox(request)
                nursery.start_soon(self._actor, mailbox, name=request.name)
            else:
                mailbox.set()
            mailbox.request, mailbox.unread = request, True
            self._planning += 1
        if not names:
            heapq.heappop(self._backlog)

    async def _actor(self, mailbox: Mailbox) -> None:
        """A schedule's actor, born with a message. A crash restarts it alone, ever less often."""
        restart_s = 0.0
        while True:
            request = mailbox.request
            try:
                await send(self._clock, self._plan(request))
                restart_s = 0.0
            except Exception as error:
                restart_s = min(2 * restart_s or 0.1, MAX_RESTART_DELAY_S)
                self._log.error(
                    "actor.restarted",
                    actor="schedule",
                    schedule=request.name,
                    error=describe_crash(error),
                )
            if mailbox.request is request:
                self._acknowledge(mailbox)
                if request.schedule is None:
                    del self._mailboxes[request.name]
                    return
            if restart_s:
                with trio.move_on_after(restart_s):
                    await mailbox.wait()
            else:
                await mailbox.wait()

    def _plan(self, request: Replan) -> Plan | NoPlan:
        schedule, cursor, now_ms = request.schedule, request.cursor, int(self._wall())
        if schedule and cursor.floor_ms > now_ms + FLOOR_AHEAD_MS:
            self._log.error("clock.behind", schedule=request.name, error=explain_floor(cursor))
        planned = schedule and plan(schedule, cursor, request.generation, now_ms)
        return planned or NoPlan(request.name)

    def _acknowledge(self, mailbox: Mailbox) -> None:
        self._planning -= mailbox.unread
        mailbox.unread = False
        if not self._planning:
            self._planned.set()
