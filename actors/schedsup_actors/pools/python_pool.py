"""The pool of Python workers. It grows while runs wait, and shrinks when workers have idled."""

import os
import time
from collections import deque
from collections.abc import Iterable

import trio

from schedsup_actors.channels import Wakeup
from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.jobs import Job, Place, Python
from schedsup_actors.model.runners import PoolSpec
from schedsup_actors.model.wire import ABORTED, Abort, Finished, Launch, Report, Returned
from schedsup_actors.pools.python_worker import GroupKey, PythonWorker, group_key
from schedsup_actors.pools.worker_process import (
    EXIT_MARGIN_S,
    BadEnvironment,
    PoolContext,
    lost,
    unstartable,
)
from schedsup_actors.worker.link import ms_since

WATCH_S = 0.004
# A worker that merely waits for a core looks slow too, and a new one would only add to that.
STUCK_S = 0.02
# Each run of a batch is reported at once, but to wake for each report would double its cost.
GATHER_S = 0.0005
GATHER_RUNS = 16
# With every worker taken for this long, what waits goes back to admission, to wait on disk.
FULL_S = 0.25
MAX_IDLE_S = 300.0
MAX_STARTING = 4
MAX_WARM = 8  # of different environments
JOBS_PER_WARM_WORKER = 50


class _Group:
    """The workers, functions and waiting runs that have one `GroupKey`."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.backlog: deque[Launch] = deque()
        self.preload: dict[str, Python] = {}
        self.jobs = 0
        self.workers: list[PythonWorker] = []
        self.stuck_since_s: float | None = None


class PythonPool:
    def __init__(self, spec: PoolSpec, context: PoolContext, limits: Limits) -> None:
        assert spec.max_runs is not None
        self.workers: set[PythonWorker] = set()
        self._context = context
        self._kind = spec.worker
        self._max_workers = spec.max_runs(limits)
        self._groups: dict[GroupKey, _Group] = {}
        self._waiting: dict[GroupKey, None] = {}  # groups with a backlog, in order
        self._busy = Wakeup()
        context.nursery.start_soon(self._watch)

    def _group(self, job: Job) -> tuple[GroupKey, _Group]:
        key = group_key(job)
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = _Group(job.place)
        return key, group

    def warm(self, jobs: Iterable[Job]) -> list[trio.Event]:
        touched = {}
        for job in jobs:
            key, group = self._group(job)
            assert isinstance(job.runner, Python)
            group.preload[job.runner.target] = job.runner
            group.jobs += 1
            touched[key] = group
        for key, group in touched.items():
            wanted = min(os.cpu_count() or 1, -(-group.jobs // JOBS_PER_WARM_WORKER))
            room = min(MAX_WARM, self._max_workers) - len(self.workers)
            for _ in range(min(wanted - len(group.workers), room)):
                self._spawn(key, preload=True)
        return [worker.ready for worker in self.workers]

    def launch(self, launch: Launch) -> None:
        key, group = self._group(launch.job)
        group.backlog.append(launch)
        self._waiting[key] = None

    def abort(self, order: Abort) -> None:
        for worker in self.workers:
            if any(launch.id == order.id for launch in worker.batch):
                self._put_back(worker, worker.withdraw())
                # If it is still there, the worker has taken its token, and the runs before it
                # have ended: their reports are on the way. Behind a spent run, none is left.
                if worker.batch and worker.batch[-1].id == order.id and worker.aborted is None:
                    worker.aborted, worker.retired = order.id, True
                    self._context.nursery.start_soon(self._end, worker, worker.batch[-1])
        for key in self._waiting:
            backlog = self._groups[key].backlog
            if found := [launch for launch in backlog if launch.id == order.id]:
                backlog.remove(found[0])
                self._context.report_soon([Finished(order.id, "failed", ABORTED)])

    async def _end(self, worker: PythonWorker, launch: Launch) -> None:
        await self._context.end(launch.ticket, worker.process.pid)
        worker.ended.set()

    def dispatch(self) -> None:
        for key in list(self._waiting):
            group = self._groups[key]
            backlog, idle = group.backlog, [worker for worker in group.workers if worker.is_idle]
            for place, worker in enumerate(idle):
                share = min(worker.batch_size, -(-len(backlog) // (len(idle) - place)))
                if share:
                    worker.give([backlog.popleft() for _ in range(share)])
            if not backlog:
                group.stuck_since_s = None
                del self._waiting[key]
            self._busy.set()

    def _put_back(self, worker: PythonWorker, launches: Iterable[Launch]) -> None:
        self._groups[worker.group_key].backlog.extendleft(reversed(list(launches)))
        self._waiting[worker.group_key] = None

    def close(self) -> None:
        for worker in self.workers:
            worker.close()

    async def _watch(self) -> None:
        """Look in on the workers, often, for as long as any run waits or is new."""
        while True:
            with trio.move_on_after(MAX_IDLE_S):
                await self._busy.wait()
            while True:
                await trio.sleep(WATCH_S)
                self._rebalance(trio.current_time())
                if not self._waiting and all(len(worker.batch) < 2 for worker in self.workers):
                    break
            self._trim(trio.current_time())

    def _rebalance(self, now_s: float) -> None:
        for worker in self.workers:
            if len(worker.batch) > 1 and worker.is_slow(now_s):
                self._put_back(worker, worker.withdraw())
        self.dispatch()
        for key in list(self._waiting):
            self._grow(key, now_s)

    def _grow(self, key: GroupKey, now_s: float) -> None:
        group = self._groups[key]
        active = [w for w in group.workers if w.ready.is_set() and not w.retired]
        if not all(worker.is_slow(now_s) for worker in active):
            group.stuck_since_s = None
            return
        group.stuck_since_s = group.stuck_since_s or now_s
        if active and now_s - group.stuck_since_s < STUCK_S:
            return
        # One that is importing its modules may take any time, so it is not counted on for long.
        starting = sum(
            not w.ready.is_set() and not (w.preloading and now_s - w.since_s > FULL_S)
            for w in group.workers
        )
        if starting >= min(len(group.backlog), MAX_STARTING):
            return
        if len(self.workers) < self._max_workers:
            if self._spawn(key, preload=False):
                return
            if self.workers:
                self._make_room()
            else:
                self._fail_backlog(group)
        elif not self._make_room() and now_s - group.stuck_since_s > FULL_S:
            self._context.report_soon([Returned(launch.id) for launch in group.backlog])
            group.backlog.clear()

    def _fail_backlog(self, group: _Group) -> None:
        self._context.report_soon([unstartable(launch.id) for launch in group.backlog])
        group.backlog.clear()

    def _make_room(self) -> bool:
        """Let go of a worker that has nothing to do."""
        if any(worker.retired and not worker.batch for worker in self.workers):
            return True
        spare = [w for w in self.workers if not w.batch and w.group_key not in self._waiting]
        spare = spare or [w for w in self.workers if w.preloading and not w.ready.is_set()]
        if spare:
            min(spare, key=lambda worker: worker.since_s).hang_up()
        return bool(spare)

    def _trim(self, now_s: float) -> None:
        """Keep a worker free behind long runs, and let go of those that are no longer needed."""
        for key in {worker.group_key for worker in self.workers}:
            group = self._groups[key]
            free = [worker for worker in group.workers if not worker.batch and not worker.retired]
            if (
                not free
                and len(group.workers) < group.jobs
                and len(self.workers) < self._max_workers
            ):
                self._spawn(key, preload=True)
            for worker in free[os.cpu_count() or 1 :]:
                if now_s - worker.since_s > MAX_IDLE_S:
                    worker.hang_up()

    def _spawn(self, key: GroupKey, *, preload: bool) -> bool:
        """False if the host has no room for another worker."""
        group = self._groups[key]
        functions = tuple(group.preload.values()) if preload else ()
        try:
            worker = self._context.spawn(
                self._kind,
                lambda: PythonWorker(self._kind, self._context, key, group.place, functions),
            )
        except BadEnvironment as error:
            self._context.note_no_start("python", error)
            self._fail_backlog(group)
            return True
        if worker is None:
            return False
        self.workers.add(worker)
        group.workers.append(worker)
        self._context.nursery.start_soon(self._supervise, worker)
        return True

    async def _supervise(self, worker: PythonWorker) -> None:
        await worker.process.read_reports(lambda reports: self._take(worker, reports))
        expected, worker.retired = worker.retired, True
        if worker.process.broke_protocol:  # reports were lost: any run it took may have started
            self._put_back(worker, worker.withdraw())
            while len(worker.batch) > 1:
                await self._context.report([lost(worker.batch.popleft())])
            worker.started_s = (worker.started_s or time.monotonic()) if worker.batch else None
        if worker.started_s is not None:
            launch = worker.batch.popleft()
            cut_off = Finished(launch.id, "failed", ABORTED, None, ms_since(worker.started_s))
            worker.last = (launch, cut_off if worker.aborted == launch.id else lost(launch))
        # It reports a run as started before it starts it, so the rest have not run.
        unstarted, worker.batch = worker.batch, deque()
        self._put_back(worker, unstarted)
        if worker.aborted is not None:
            self.abort(Abort(worker.aborted))
        self.dispatch()
        if worker.aborted is not None:
            await worker.ended.wait()  # a second TERM would cut its processes' clean-up short
        if worker.last is not None and worker.last[0].id != worker.aborted:
            await self._end(worker, worker.last[0])
        await worker.process.wait_or_kill(EXIT_MARGIN_S)
        self._remove(worker, expected=expected)
        if worker.last is not None:
            await self._context.report([worker.last[1]])

    async def _take(self, worker: PythonWorker, reports: list[Report]) -> None:
        if worker.relay is not None:
            reports = await worker.relay.validate(
                reports, worker.batch[0] if worker.batch else None
            )
        passed = worker.take(reports)
        if worker.last is not None:
            worker.process.hang_up()
        self.dispatch()
        await self._context.report(passed)
        if len(worker.batch) > GATHER_RUNS:
            await trio.sleep(GATHER_S)

    def _remove(self, worker: PythonWorker, *, expected: bool) -> None:
        group = self._groups[worker.group_key]
        worker.close()
        self.workers.remove(worker)
        group.workers.remove(worker)
        if worker.preloading and not worker.ready.is_set():
            group.preload.clear()  # one of its modules may be what killed it
        started = worker.ready.is_set() or worker.preloading
        if not expected:
            # A session's `env` can keep Python from starting, which must fail only its own runs.
            self._context.on_exit(worker.process, ready=started or bool(group.place.env))
        if not expected and not started and group.place.env:
            if not group.workers:
                self._fail_backlog(group)
        elif not group.workers and (worker.last is not None or not expected):
            self._spawn(worker.group_key, preload=True)
        self._busy.set()
