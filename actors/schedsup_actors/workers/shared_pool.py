"""Pools of workers that each carry many runs at once: launchers and callers."""

from collections import OrderedDict

import trio

from schedsup_actors.jobs import Job
from schedsup_actors.wire import ABORTED, Abort, Finished, Launch, Ready, Report, Started
from schedsup_actors.workers.process import Crew, WorkerProcess, unstartable

# Launches that a worker may hold unstarted. The rest stay here, for whichever is free first.
WINDOW = 48


class _Worker:
    def __init__(self, process: WorkerProcess) -> None:
        self.process = process
        self.ready = trio.Event()
        self.runs: dict[int, Launch] = {}
        self.groups: dict[int, int | None] = {}  # of the runs that have started

    @property
    def unstarted(self) -> int:
        return len(self.runs) - len(self.groups)


class SharedPool:
    """`width` workers share a burst; there are more only when each has `capacity` runs."""

    def __init__(self, kind: str, crew: Crew, width: int, capacity: int) -> None:
        self._kind = kind
        self._crew = crew
        self._width = width
        self._capacity = capacity
        self._workers: list[_Worker] = []
        self._backlog: OrderedDict[int, Launch] = OrderedDict()
        self._expected = 0

    def warm(self, jobs: list[Job]) -> list[trio.Event]:
        self._expected += len(jobs)
        for _ in range(len(self._workers), min(self._width, -(-self._expected // WINDOW))):
            self._hire()
        return [worker.ready for worker in self._workers]

    def launch(self, launch: Launch) -> None:
        self._backlog[launch.id] = launch

    def abort(self, order: Abort) -> None:
        if self._backlog.pop(order.id, None) is not None:
            self._crew.report_soon([Finished(order.id, "failed", ABORTED)])
        for worker in self._workers:
            if order.id in worker.runs:
                worker.process.send([order])

    def dispatch(self) -> None:
        if not self._backlog:
            return
        ready = sorted((w for w in self._workers if w.ready.is_set()), key=lambda w: w.unstarted)
        for place, worker in enumerate(ready):
            fair_share = -(-len(self._backlog) // (len(ready) - place))
            self._hand_over(worker, fair_share)
        for worker in ready:
            self._hand_over(worker, len(self._backlog))
        room = sum(self._capacity - len(worker.runs) for worker in self._workers)
        crowded = len(self._backlog) > WINDOW and len(self._workers) < self._width
        if crowded or (self._backlog and not room):
            self._hire()
            if not self._workers:
                self._crew.report_soon([unstartable(run_id) for run_id in self._backlog])
                self._backlog.clear()

    def _hand_over(self, worker: _Worker, most: int) -> None:
        most = min(most, WINDOW - worker.unstarted, self._capacity - len(worker.runs))
        if launches := [self._backlog.popitem(last=False)[1] for _ in range(most)]:
            worker.runs.update((launch.id, launch) for launch in launches)
            worker.process.send(launches)

    def _hire(self) -> None:
        process = self._crew.hire(self._kind, lambda: WorkerProcess(self._kind, self._crew))
        if process is None:
            return
        worker = _Worker(process)
        worker.process.send([self._crew.setup])
        self._workers.append(worker)
        self._crew.nursery.start_soon(self._supervise, worker)

    async def _supervise(self, worker: _Worker) -> None:
        await worker.process.converse(lambda reports: self._take(worker, reports))
        self._workers.remove(worker)
        await worker.process.bury()
        self._crew.note_death(worker.process, ready=worker.ready.is_set())
        if not self._workers:
            self._hire()
        self.dispatch()
        for launch in worker.runs.values():  # even one not reported as started may have been
            self._crew.nursery.start_soon(self._give_up, launch, worker.groups.get(launch.id))

    async def _take(self, worker: _Worker, reports: list[Report]) -> None:
        for report in reports:
            if isinstance(report, Started):
                worker.groups[report.id] = report.pid
            elif isinstance(report, Finished):
                del worker.runs[report.id]
                worker.groups.pop(report.id, None)
            elif isinstance(report, Ready):
                worker.ready.set()
        self.dispatch()
        await self._crew.report([report for report in reports if not isinstance(report, Ready)])

    async def _give_up(self, launch: Launch, group: int | None) -> None:
        await self._crew.end(launch.ticket, group)
        await self._crew.report([Finished(launch.id, "indeterminate", "worker_lost")])
