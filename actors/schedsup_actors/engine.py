"""The engine: wires the actors together, for one start. If one of them fails, all stop."""

import math
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from functools import partial
from itertools import islice
from typing import Any, Protocol

import trio
from msgspec import Struct

from schedsup_actors.admission import Admission, Ask, Inbound
from schedsup_actors.channels import Reply
from schedsup_actors.clock import Clock, WallClock, system_clock
from schedsup_actors.journal import Commit, Journal, Offload
from schedsup_actors.log import Log
from schedsup_actors.model.definitions import Limits, Schedule
from schedsup_actors.model.errors import Unavailable
from schedsup_actors.model.jobs import Job
from schedsup_actors.model.messages import (
    Barrier,
    Keep,
    NoPlan,
    Orders,
    Plan,
    Recover,
    Replans,
    Reports,
    Request,
)
from schedsup_actors.model.records import Item, Record
from schedsup_actors.model.run_mode import RunMode
from schedsup_actors.policy.clock_readings import ClockReadings, observe, stored_readings
from schedsup_actors.policy.gate import Gate
from schedsup_actors.schedule import Schedules
from schedsup_actors.store import Store
from schedsup_actors.supervision import ChildSpec, children
from schedsup_actors.system.threads import in_thread_or_here

KEEP_READINGS_S = 60.0
SURVIVORS_POLL_S = 0.1
MAX_EXPECTED = 512  # runs of a burst that workers are told of


class Workers(Protocol):
    @property
    def problem(self) -> str | None:
        """What health is to show of them."""

    @property
    def shortage(self) -> str | None:
        """Why the host has no room for a worker that runs wait for, with the remedies."""

    def expect(self, names: list[str], jobs: list[Job], more: bool, in_s: float) -> None:
        """A hint: these schedules, with these jobs, and maybe `more`, are due together."""

    def renew(self) -> None:
        """Give later runs the code that is now on disk."""

    async def reap(self, runs: Sequence[Record]) -> None:
        """End all that is left of these runs of an earlier start."""

    async def run(
        self,
        jobs: list[Job],
        orders: trio.MemoryReceiveChannel[Orders],
        reports: trio.abc.SendChannel[Reports],
        expired_ms: Callable[[], int],
        *,
        task_status: trio.TaskStatus[None],
    ) -> None:
        """Get ready for `jobs`, then carry out orders. When cancelled, end every run."""


class Dependencies(Struct, frozen=True):
    """The store, workers and clock that an engine is given. Tests give it simulated ones."""

    store: Store
    workers: Callable[[str], Workers]  # given the engine's ID
    wall: WallClock = system_clock
    offload: Offload = in_thread_or_here
    capacity: int = 256  # of each channel
    # Told of items once they are durable.
    on_kept: Callable[[Sequence[Item]], None] = lambda _: None
    # Whether the function of this run is still going in a program's own process.
    survives: Callable[[int], bool] = lambda _: False


class Engine:
    def __init__(
        self, dependencies: Dependencies, limits: Limits, run_mode: RunMode, log: Log
    ) -> None:
        self.id = secrets.token_hex(4)
        self._dependencies = dependencies
        self._limits = limits
        self._run_mode = run_mode
        self._log = log
        self._requests, self._inbox = trio.open_memory_channel[Inbound](dependencies.capacity)
        self._unanswered: set[Reply[Any]] = set()
        self._clock: Clock | None = None
        self._journal: Journal | None = None
        self._workers: Workers | None = None
        self._gate: Gate | None = None
        self._readings: ClockReadings | None = None

    @property
    def next_wake_ms(self) -> int | None:
        return self._clock.timers.next_ms() if self._clock else None

    @property
    def clock_silent_s(self) -> float:
        return trio.current_time() - self._clock.ticked_s if self._clock else math.inf

    @property
    def has_timers(self) -> bool:
        return self._run_mode.timers

    @property
    def workers_problem(self) -> str | None:
        return self._workers.problem if self._workers else None

    @property
    def workers_shortage(self) -> str | None:
        return self._workers.shortage if self._workers else None

    @property
    def full_pool(self) -> int | None:
        """The size of a pool that is full, while runs wait on disk for it."""
        return self._gate.limiter.full_pool if self._gate else None

    def renew_workers(self) -> None:
        if self._workers is not None:
            self._workers.renew()

    def _expect(self, names: Collection[str], in_s: float) -> None:
        if self._gate is not None and self._workers is not None:
            first = list(islice(names, MAX_EXPECTED))
            jobs = self._gate.table.jobs_at_once(first)
            self._workers.expect(first, jobs, len(names) > MAX_EXPECTED, in_s)

    @property
    def floor_ahead_ms(self) -> int | None:
        """The latest floor that is far ahead of the clock, and so keeps a schedule from running."""
        return (
            self._gate.table.floor_ahead_ms(int(self._dependencies.wall())) if self._gate else None
        )

    def expired_ms(self) -> int:
        """History and output from before this are past their age."""
        return self._believed_ms() - self._limits.history_age_ms

    def _believed_ms(self) -> int:
        return self._read_clock().believed_ms

    def _read_clock(self) -> ClockReadings:
        now_ms = int(self._dependencies.wall())
        self._readings = observe(self._readings, now_ms, self._limits.history_age_ms)
        return self._readings

    async def _keep_readings(self) -> None:
        if self.has_timers:
            await self.ask(Keep((self._read_clock().as_item(),)))

    async def _keep_readings_often(self, *, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        while True:
            await trio.sleep(KEEP_READINGS_S)
            await self._keep_readings()

    async def tidy(self) -> None:
        """Before an exit."""
        await self._keep_readings()
        if self._journal is not None:
            await self._journal.catch_up()

    async def ask(self, request: Request) -> Any:
        """The answer comes once the request's effects are durable."""
        reply = Reply[Any]()
        self._unanswered.add(reply)
        try:
            await self._requests.send(Ask(request, reply))
            return await reply.wait()
        except trio.BrokenResourceError:
            raise _stopped() from None
        finally:
            self._unanswered.discard(reply)

    @asynccontextmanager
    async def running(self, schedules: Collection[Schedule]) -> AsyncIterator[None]:
        try:
            async with children(await self._assemble(schedules)):
                yield
        finally:
            self._inbox.close()
            for reply in self._unanswered:
                reply.fail(_stopped())

    async def _assemble(self, schedules: Collection[Schedule]) -> list[ChildSpec]:
        dependencies, log, wall = self._dependencies, self._log, self._dependencies.wall
        snapshot = await dependencies.offload(dependencies.store.claim, self.id)
        read_cursors = partial(dependencies.offload, dependencies.store.cursors)
        if lacking := [s.name for s in schedules if s.name not in snapshot.cursors]:
            snapshot.cursors.update(await read_cursors(lacking))
        snapshot.share_texts(schedule.name for schedule in schedules)
        self._readings = stored_readings(snapshot.items)
        workers = self._workers = dependencies.workers(self.id)
        attempts = [run for run in snapshot.open_records if run.in_attempt]
        survivors = {run.id: run for run in attempts if dependencies.survives(run.id)}
        await workers.reap([*attempts, *(run for run in snapshot.staged if run.in_attempt)])

        to_journal, commits = trio.open_memory_channel[Commit](dependencies.capacity)
        to_workers, orders = trio.open_memory_channel[Orders](dependencies.capacity)
        to_clock, plans = trio.open_memory_channel[Plan | NoPlan | Barrier](dependencies.capacity)
        to_schedules, replans = trio.open_memory_channel[Replans | Barrier](dependencies.capacity)
        journal = self._journal = Journal(
            dependencies.store,
            self.id,
            commits,
            dependencies.offload,
            self._believed_ms,
            self._limits,
            log.bursts,
            log.counters.commit,
            sweeps=not self._run_mode.clock_held,
        )
        self._clock = Clock(
            wall, plans, self._requests, log, held=self._run_mode.clock_held, on_burst=self._expect
        )
        jobs = [schedule.job for schedule in schedules if schedule.enabled]

        async def admit(*, task_status: trio.TaskStatus[None]) -> None:
            secret = secrets.token_bytes(32)
            gate = Gate(snapshot, self.id, self._limits, self._run_mode, self.expired_ms, secret)
            self._gate = gate
            gate.set_time(int(wall()), trio.current_time())
            by_name = {schedule.name: schedule for schedule in schedules} if survivors else {}
            for run in survivors.values():
                gate.survivors.hold(run, by_name.get(run.schedule))
            gate.recover([r for r in snapshot.open_records if r.id not in survivors], schedules)
            actor = Admission(
                gate,
                wall,
                self._inbox,
                to_journal,
                to_workers,
                to_schedules,
                dependencies.on_kept,
                read_cursors,
                log,
            )
            await actor.run(task_status=task_status)

        return [
            ChildSpec("journal", journal.run),
            ChildSpec(
                "workers", partial(workers.run, jobs, orders, self._requests, self.expired_ms)
            ),
            ChildSpec("clock", self._clock.run),
            ChildSpec("schedules", Schedules(wall, replans, to_clock, log.bursts, log).run),
            ChildSpec("admission", admit),
            ChildSpec("clock", self._keep_readings_often),
            ChildSpec("workers", partial(self._outwait, set(survivors))),
        ]

    async def _outwait(self, survivors: set[int], *, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        while survivors:
            await trio.sleep(SURVIVORS_POLL_S)
            if ended := [run for run in survivors if not self._dependencies.survives(run)]:
                survivors.difference_update(ended)
                await self.ask(Recover(tuple(ended)))


def _stopped() -> Unavailable:
    return Unavailable("the scheduler stopped or restarted before it could answer")
