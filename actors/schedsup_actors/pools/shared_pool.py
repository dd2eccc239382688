"""Pools of workers that each carry many runs at once: launchers, callers and shared workers."""

import os
from abc import ABC, abstractmethod
from collections import OrderedDict
from functools import partial
from typing import Generic, TypeVar

import trio
from msgspec.structs import replace

from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.jobs import Job
from schedsup_actors.model.runners import PoolSpec
from schedsup_actors.model.wire import (
    ABORTED,
    Abort,
    Finished,
    Launch,
    Ping,
    Prepare,
    Ready,
    Report,
    Setup,
    Started,
)
from schedsup_actors.pools.worker_process import PoolContext, WorkerProcess, lost, unstartable
from schedsup_actors.system.resources import descriptor_limit
from schedsup_actors.worker.link import take_tokens

# Launches that a worker may hold unstarted. The rest stay here, for whichever is free first.
WINDOW = 48
DESCRIPTORS_PER_RUN = 4  # its three streams and its output file
PING_S = 1.0
IDLE_PING_S = 5.0
MAX_START_S = 2.0  # after that, a worker that is not ready is no longer counted on
MAX_REPLACEMENTS = 2  # where these are late too, the host is at fault, and more would not help


class SharedWorker:
    """It takes a token for each launch that it reads, so those it has not read can be withdrawn.

    One that is not trusted has no tokens: it could run what it had left the token for.
    """

    def __init__(self, process: WorkerProcess, setup: Setup, is_trusted: bool = True) -> None:
        self.ready = trio.Event()
        self.runs: dict[int, Launch] = {}
        self.started: dict[int, Started] = {}
        self.aborted: set[int] = set()
        self.pings = 1  # unanswered; Setup is the first
        self.is_late = False  # until all are answered: it may yet read what was withdrawn
        self.retired = False  # it gets no more runs
        self.is_trusted = is_trusted
        self.process = process
        process.send([replace(setup, tokens=process.tokens.fileno()) if is_trusted else setup])

    @property
    def unstarted(self) -> int:
        return len(self.runs) - len(self.started)

    def give(self, launches: list[Launch]) -> None:
        self.runs.update((launch.id, launch) for launch in launches)
        self.process.ask(launches, tokens=len(launches) if self.is_trusted else 0)

    def withdraw(self) -> list[Launch]:
        """Take back the launches that it has not read, the last first."""
        tokens = take_tokens(self.process.tokens, len(self.runs) or 1)
        return [self.runs.popitem()[1] for _ in range(tokens)]

    def ping(self) -> None:
        self.pings += 1
        self.process.ask([Ping()])

    async def keep_pinging(self) -> None:
        await self.ready.wait()
        while True:
            await trio.sleep(PING_S if self.runs else IDLE_PING_S)
            self.ping()


W = TypeVar("W", bound=SharedWorker)


class SharedPool(ABC, Generic[W]):
    """`width` workers share a burst; there are more only when each has `capacity` runs."""

    def __init__(self, spec: PoolSpec, context: PoolContext, limits: Limits) -> None:
        self._kind = spec.worker
        self._context = context
        self._width = min(os.cpu_count() or 1, spec.width)
        self._window = WINDOW
        self._capacity = max(1, (descriptor_limit() - 32) // DESCRIPTORS_PER_RUN)
        self._workers: list[W] = []
        self._backlog: OrderedDict[int, Launch] = OrderedDict()
        self._expected = 0

    def warm(self, jobs: list[Job]) -> list[trio.Event]:
        self._expected += len(jobs)
        for _ in range(len(self._workers), min(self._width, -(-self._expected // WINDOW))):
            self._spawn()
        return [worker.ready for worker in self._workers]

    def prepare(self, launches: list[Launch]) -> None:
        if (ready := self._available()) and self._width == 1:  # or they might go to another
            ready[0].process.send([Prepare(launches)])

    def _available(self) -> list[W]:
        return [w for w in self._workers if w.ready.is_set() and not (w.retired or w.is_late)]

    def launch(self, launches: list[Launch]) -> None:
        self._backlog.update((launch.id, launch) for launch in launches)

    def abort(self, order: Abort) -> None:
        if self._backlog.pop(order.id, None) is not None:
            self._context.report_soon([Finished(order.id, "failed", ABORTED)])
        for worker in self._workers:
            if order.id in worker.runs:
                worker.aborted.add(order.id)
                worker.process.send([order])

    def recall(self, ids: frozenset[int]) -> list[int]:
        return [run_id for run_id in ids if self._backlog.pop(run_id, None)]

    def dispatch(self) -> None:
        if not self._backlog:
            return
        serving = [worker for worker in self._workers if not worker.retired]
        workers = [worker for worker in serving if not worker.is_late]
        ready = sorted((w for w in workers if w.ready.is_set()), key=lambda w: w.unstarted)
        for place, worker in enumerate(ready):
            fair_share = -(-len(self._backlog) // (len(ready) - place))
            self._hand_over(worker, fair_share)
        for worker in ready:
            self._hand_over(worker, len(self._backlog))
        room = sum(self._capacity - len(worker.runs) for worker in workers)
        crowded = len(self._backlog) > WINDOW and len(workers) < self._width
        may_grow = len(serving) - len(workers) < self._width + MAX_REPLACEMENTS
        if may_grow and (crowded or (self._backlog and not room)):
            self._grow()

    def _grow(self) -> None:
        self._spawn()
        if all(worker.retired for worker in self._workers):
            self._fail_backlog()

    def _fail_backlog(self) -> None:
        self._context.report_soon([unstartable(run_id) for run_id in self._backlog])
        self._backlog.clear()

    def renew(self) -> None:
        """Its workers hold no code of the jobs'."""

    def close(self) -> None:
        """Its workers have nothing open but their processes' sockets."""

    def _hand_over(self, worker: W, most: int) -> None:
        most = min(most, self._window - worker.unstarted, self._capacity - len(worker.runs))
        if launches := [self._backlog.popitem(last=False)[1] for _ in range(most)]:
            worker.give(launches)

    @abstractmethod
    def _start_worker(self) -> W:
        """May raise OSError."""

    @abstractmethod
    async def _supervise(self, worker: W) -> None:
        """Read its reports, and then account for the runs that it had."""

    def _spawn(self) -> None:
        if worker := self._context.spawn(self._kind, self._start_worker):
            self._workers.append(worker)
            self._context.nursery.start_soon(self._supervise, worker)

    def _on_late(self, worker: W) -> None:
        if worker.ready.is_set() and not worker.is_late:
            self._take_back(worker)
            worker.ping()
        if worker.ready.is_set() or worker.process.silent_s > MAX_START_S:
            worker.is_late = True
            self.dispatch()

    def _take_back(self, worker: W) -> None:
        for launch in worker.withdraw():
            if launch.id in worker.aborted:
                worker.aborted.remove(launch.id)
                self._context.report_soon([Finished(launch.id, "failed", ABORTED)])
            else:
                self._backlog[launch.id] = launch
                self._backlog.move_to_end(launch.id, last=False)

    async def _read_reports(self, worker: W) -> None:
        """Until it is gone."""
        process = worker.process
        async with trio.open_nursery() as nursery:
            nursery.start_soon(worker.keep_pinging)
            await process.read_reports(partial(self._take, worker), partial(self._on_late, worker))
            nursery.cancel_scope.cancel()
        self._workers.remove(worker)
        self._take_back(worker)

    async def _take(self, worker: W, reports: list[Report]) -> None:
        for report in reports:
            if isinstance(report, Started):
                worker.started[report.id] = report
            elif isinstance(report, Finished):
                del worker.runs[report.id]
                worker.started.pop(report.id, None)
                worker.aborted.discard(report.id)
            elif isinstance(report, Ready):
                worker.ready.set()
                worker.pings -= 1
        worker.is_late &= worker.pings > 0
        if worker.pings or worker.unstarted:
            worker.process.expect_answer()
        self.dispatch()
        await self._context.report([report for report in reports if not isinstance(report, Ready)])


class PlainPool(SharedPool[SharedWorker]):
    """Launchers or callers: any worker can take any run."""

    def _start_worker(self) -> SharedWorker:
        worker = SharedWorker(WorkerProcess(self._kind, self._context), self._context.setup)
        worker.process.expect_answer()
        return worker

    async def _supervise(self, worker: SharedWorker) -> None:
        await self._read_reports(worker)
        await worker.process.wait_or_kill()
        self._context.on_exit(worker.process, ready=worker.ready.is_set())
        if not self._workers:
            self._spawn()
        self.dispatch()
        for launch in worker.runs.values():  # even one not reported as started may have been
            self._context.nursery.start_soon(self._report_lost, worker, launch)

    async def _report_lost(self, worker: SharedWorker, launch: Launch) -> None:
        group = started.pid if (started := worker.started.get(launch.id)) else None
        await self._context.end(launch.ticket, group, None if group else worker.process.pid)
        await self._context.report([lost(launch)])
