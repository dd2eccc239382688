"""The rig's workers: they run nothing, and check each start against the promises."""

from collections import defaultdict
from dataclasses import dataclass, field

import trio

from schedsup_actors.model.messages import Reports
from schedsup_actors.model.wire import (
    ABORTED,
    MAX_LEAD_MS,
    Abort,
    Finished,
    Launch,
    Prepare,
    Returned,
    Started,
)
from schedsup_actors.timing import parse_instant


@dataclass(eq=False)
class Attempt:
    """What a job saw of itself. Times are the wall's seconds."""

    launch: Launch
    lane: str
    due_s: float
    start_s: float
    was_staged: bool = False  # only a stage log had it when it started
    end_s: float | None = None
    result: Finished | None = None
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)


class Workers:
    """Its runs outlive their engine, as processes can, until they are reaped."""

    def __init__(self, rig, nursery):
        self.problem = self.shortage = None
        self.attempts = []
        self.prepared = set()  # tickets
        self.takes_s = defaultdict(float)  # by schedule
        self.ends = defaultdict(list)  # by schedule: its next end states, before "completed"
        self.reports = defaultdict(dict)  # by schedule: more fields of its Finished
        self.start_s = 0  # that each start takes, one after another
        self.is_full = False  # it hands launches back
        self.dying_s = 0  # from an abort to the end
        self.broken_promises = []
        self._alive = []
        self._early = {}  # by run that waits for its instant: the orders behind it
        self._starting = trio.StrictFIFOLock()
        self._tickets = {}  # by occurrence
        self._rig = rig
        self._nursery = nursery

    def expect(self, names, jobs, more, in_s):
        pass

    async def reap(self, runs):
        tickets = {run.ticket for run in runs}
        for attempt in [a for a in self._alive if a.launch.ticket in tickets]:
            attempt.scope.cancel()
            await attempt.ended.wait()

    async def run(self, jobs, orders, reports, expired_ms, *, task_status):
        self._early.clear()
        async with trio.open_nursery() as nursery:
            task_status.started()
            async for message in orders:
                for order in message.orders:
                    self._obey(order, nursery, reports)

    def _obey(self, order, nursery, reports):
        if isinstance(order, Launch) and (self.start_s or self._ahead_s(order)):
            self._early[order.id] = []
            nursery.start_soon(self._start_at_its_instant, order, nursery, reports)
        elif isinstance(order, Abort) and order.id in self._early:
            self._early[order.id].append(order)
        elif isinstance(order, Launch):
            self._start(order, nursery, reports)
        elif isinstance(order, Prepare):
            self.prepared.update(launch.ticket for launch in order.launches)
        elif isinstance(order, Abort):
            for attempt in self._alive:
                if attempt.launch.id == order.id:
                    attempt.scope.cancel()

    def _ahead_s(self, launch):
        ahead_ms = launch.not_before_ms - self._rig.wall()
        return ahead_ms / 1000 if 0 < ahead_ms <= 2 * MAX_LEAD_MS else 0

    async def _start_at_its_instant(self, launch, nursery, reports):
        while ahead_s := self._ahead_s(launch):
            await trio.sleep(ahead_s)
        if self.start_s:
            async with self._starting:
                await trio.sleep(self.start_s)
        self._start(launch, nursery, reports)
        for order in self._early.pop(launch.id):
            self._obey(order, nursery, reports)

    def _start(self, launch, nursery, reports):
        if self.is_full:
            nursery.start_soon(reports.send, Reports([Returned(launch.id)]))
            return
        attempt = self._begin(launch)
        self._nursery.start_soon(self._work, attempt)
        nursery.start_soon(self._report, reports, attempt)

    def _begin(self, launch):
        wall, schedule = self._rig.wall, self._rig.catalog.schedules.get(launch.schedule)
        lane = launch.schedule if schedule and schedule.per_schedule else launch.session
        due_s = wall.seconds(parse_instant(launch.scheduled_for))
        attempt = Attempt(launch, lane, due_s, wall.seconds())
        self.broken_promises += [(promise, launch) for promise in self._broken_by(attempt)]
        self.attempts.append(attempt)
        self._alive.append(attempt)
        return attempt

    def _broken_by(self, attempt):
        launch = attempt.launch
        records = self._rig.store.records([launch.id])
        if not records:
            records = [record for record in self._rig.staged() if record.id == launch.id]
            attempt.was_staged = bool(records)
        if [r.state for r in records] != ["running"]:
            yield "started before it was on disk"
        if any(other.lane == attempt.lane for other in self._alive):
            yield "started in a busy session"
        schedule = self._rig.catalog.schedules.get(launch.schedule)
        if bound := schedule and schedule.concurrency:
            others = sum(other.launch.session == launch.session for other in self._alive)
            yield from ["started over its session's concurrency"] * (others >= bound)
        asked_by = [r.backfill.id for r in records if r.backfill]
        occurrence = (launch.schedule, launch.scheduled_for, *asked_by)
        if self._tickets.setdefault(occurrence, launch.ticket) != launch.ticket:
            yield "started twice"

    async def _work(self, attempt):
        name, began_s = attempt.launch.schedule, trio.current_time()
        with attempt.scope:
            await trio.sleep(self.takes_s[name])
        if attempt.scope.cancelled_caught:
            await trio.sleep(self.dying_s)
            state, code = "failed", ABORTED
        else:
            state = self.ends[name].pop(0) if self.ends[name] else "completed"
            code = "exit" if state == "failed" else None
        duration_ms = round((trio.current_time() - began_s) * 1000)
        attempt.result = Finished(
            attempt.launch.id, state, code, duration_ms=duration_ms, **self.reports[name]
        )
        attempt.end_s = self._rig.wall.seconds()
        self._alive.remove(attempt)
        attempt.ended.set()

    async def _report(self, reports, attempt):
        await reports.send(Reports([Started(attempt.launch.id, int(self._rig.wall()))]))
        await attempt.ended.wait()
        await reports.send(Reports([attempt.result]))
