"""One actor for each schedule, and their one-for-one supervisor."""

import heapq
from collections import deque
from itertools import count

import trio

from schedsup_actors.channels import Bell, Lull, send
from schedsup_actors.clock import WallClock
from schedsup_actors.log import Log
from schedsup_actors.model.messages import Arm, Barrier, Decided, Disarm, Wake
from schedsup_actors.policy.edits import FLOOR_AHEAD_MS, explain_floor
from schedsup_actors.policy.missed import plan
from schedsup_actors.supervision import describe_crash

# Actors woken at once: nothing else runs until they have all planned.
SLICE = 50
# A burst does not hold back the planning of a schedule that is needed this soon.
LEAD_MS = 500
LEAD_MS_PER_ACTOR = 0.05
MAX_RESTART_DELAY_S = 60.0


class Mailbox(Bell):
    """A channel of capacity one, in which the newer message wins.

    A trio channel takes 1.7 KB, which is too much for each of 100,000 actors.
    """

    __slots__ = ("unread", "wake")

    def __init__(self, wake: Wake) -> None:
        super().__init__()
        self.wake = wake
        self.unread = False


class Schedules:
    def __init__(
        self,
        wall: WallClock,
        inbox: trio.MemoryReceiveChannel[Decided | Barrier],
        clock: trio.MemorySendChannel[Arm | Disarm | Barrier],
        lull: Lull,
        log: Log,
    ) -> None:
        self._wall = wall
        self._inbox = inbox
        self._clock = clock
        self._lull = lull
        self._log = log
        self._mailboxes: dict[str, Mailbox] = {}
        self._undelivered: dict[str, Wake] = {}  # only the latest of each schedule
        self._backlog: list[tuple[int, int, deque[str]]] = []  # a heap, by when they are needed
        self._barriers: list[Barrier] = []
        self._planning = 0
        self._news = Bell()
        self._planned = Bell()

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        arrival = count()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._deliver, nursery)
            task_status.started()
            async for message in self._inbox:
                if isinstance(message, Barrier):
                    self._barriers.append(message)
                else:
                    wakes = {wake.name: wake for wake in message.wakes}
                    self._undelivered.update(wakes)
                    heapq.heappush(self._backlog, (message.needed_ms, next(arrival), deque(wakes)))
                self._news.ring()

    async def _deliver(self, nursery: trio.Nursery) -> None:
        while True:
            if not self._backlog:
                while self._barriers and not self._backlog:
                    await self._clock.send(self._barriers.pop(0))
                await self._news.wait()
            elif wait_s := self._patience_s():
                with trio.move_on_after(wait_s):
                    await self._news.wait()
            else:
                self._deliver_slice(nursery)
                await trio.lowlevel.checkpoint()
                while self._planning:
                    await self._planned.wait()

    def _patience_s(self) -> float:
        lead_ms = LEAD_MS + LEAD_MS_PER_ACTOR * len(self._undelivered)
        slack_s = (self._backlog[0][0] - lead_ms - self._wall()) / 1000
        return max(0.0, min(slack_s, self._lull.in_s))

    def _deliver_slice(self, nursery: trio.Nursery) -> None:
        names = self._backlog[0][2]
        for _ in range(min(SLICE, len(names))):
            if (wake := self._undelivered.pop(names.popleft(), None)) is None:
                continue
            if (mailbox := self._mailboxes.get(wake.name)) is None:
                mailbox = self._mailboxes[wake.name] = Mailbox(wake)
                nursery.start_soon(self._actor, mailbox, name=wake.name)
            else:
                mailbox.ring()
            mailbox.wake, mailbox.unread = wake, True
            self._planning += 1
        if not names:
            heapq.heappop(self._backlog)

    async def _actor(self, mailbox: Mailbox) -> None:
        """A schedule's actor, born with a message. A crash restarts it alone, ever less often."""
        restart_s = 0.0
        while True:
            wake = mailbox.wake
            try:
                await send(self._clock, self._plan(wake))
                restart_s = 0.0
            except Exception as error:
                restart_s = min(2 * restart_s or 0.1, MAX_RESTART_DELAY_S)
                self._log.error(
                    "actor.restarted",
                    actor="schedule",
                    schedule=wake.name,
                    error=describe_crash(error),
                )
            if mailbox.wake is wake:
                self._acknowledge(mailbox)
                if wake.schedule is None:
                    del self._mailboxes[wake.name]
                    return
            if restart_s:
                with trio.move_on_after(restart_s):
                    await mailbox.wait()
            else:
                await mailbox.wait()

    def _plan(self, wake: Wake) -> Arm | Disarm:
        now_ms = int(self._wall())
        if wake.schedule and wake.cursor.floor_ms > now_ms + FLOOR_AHEAD_MS:
            self._log.error("clock.behind", schedule=wake.name, error=explain_floor(wake.cursor))
        arm = wake.schedule and plan(wake.schedule, wake.cursor, wake.generation, now_ms)
        return arm or Disarm(wake.name)

    def _acknowledge(self, mailbox: Mailbox) -> None:
        self._planning -= mailbox.unread
        mailbox.unread = False
        if not self._planning:
            self._planned.ring()
