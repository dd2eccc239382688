"""The pool of Python workers. It grows for a burst and while runs wait, and shrinks when idle."""

import math
import time
from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from operator import attrgetter

import trio

from schedsup_actors.channels import Wakeup
from schedsup_actors.model.definitions import FEW_PYTHON_WORKERS, Limits
from schedsup_actors.model.jobs import Job, Python
from schedsup_actors.model.runners import PoolSpec
from schedsup_actors.model.wire import ABORTED, Abort, Finished, Launch, Report, Returned
from schedsup_actors.pools.python_group import FULL_S, MAX_FORKING, MAX_PRELOADED, Group, remember
from schedsup_actors.pools.python_sizing import CORES, pool_is_full, shortage, wanted_workers
from schedsup_actors.pools.python_worker import GroupKey, PythonWorker, can_fork, group_key
from schedsup_actors.pools.worker_process import (
    EXIT_MARGIN_S,
    BadEnvironment,
    PoolContext,
    lost,
    unstartable,
)
from schedsup_actors.worker.early_orders import seconds_until
from schedsup_actors.worker.link import ms_since

WATCH_S = 0.004
# A long batch's reports are left to gather: to wake for each would double the cost of a run.
GATHER_S_PER_RUN = 0.000_015
GATHER_RUNS = 48
MAX_IDLE_S = 300.0
MAX_WARM = 8  # of different environments
JOBS_PER_WARM_WORKER = 50
MAX_SPEEDS = 4096
MAX_GROUPS = 256  # beyond that, those with no workers are forgotten
WARN_EVERY_S = 60.0

_FUNCTION_AND_PLACE = attrgetter("job.runner.target", "job.runner.path", "job.place", "job.prompt")


class PythonPool:
    def __init__(self, spec: PoolSpec, context: PoolContext, limits: Limits) -> None:
        assert spec.max_runs is not None
        self.workers: set[PythonWorker] = set()
        self._context = context
        self._kind = spec.worker
        self._max_workers = spec.max_runs(limits)
        self._groups: dict[GroupKey, Group] = {}
        self._waiting: dict[GroupKey, None] = {}  # groups with a backlog, in order
        self._growing: dict[GroupKey, float] = {}  # groups with runs due soon, and until when
        self._is_slow: dict[str, bool] = {}  # by function, in its latest run
        self._had_quick_run = False  # among the reports at hand
        self._warned_s = -math.inf
        self._busy = Wakeup()
        context.nursery.start_soon(self._watch)

    def _group(self, job: Job) -> tuple[GroupKey, Group]:
        key = group_key(job)
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = Group(key, job.place, self._context)
        assert isinstance(job.runner, Python)
        if job.runner.target not in group.preload:
            group.note_function(job.runner)
        return key, group

    def warm(self, jobs: Iterable[Job]) -> list[trio.Event]:
        touched = {}
        for job in jobs:
            key, group = self._group(job)
            assert isinstance(job.runner, Python)
            remember(group.preload, job.runner.target, job.runner, MAX_PRELOADED)
            group.jobs += 1
            touched[key] = group
        self._start_warm(touched.values())
        return [worker.ready for worker in self.workers]

    def _start_warm(self, groups: Iterable[Group]) -> None:
        for group in groups:
            wanted = min(CORES, -(-group.jobs // JOBS_PER_WARM_WORKER))
            room = min(MAX_WARM, self._max_workers) - len(self.workers)
            for _ in range(min(wanted - len(group.workers), room)):
                self._spawn(group, group.preload.values())
        if len(self._groups) > MAX_GROUPS:
            self._busy.set()

    def expect(self, jobs: list[Job], more: bool, in_s: float) -> None:
        """Grow for these runs, and maybe `more`, which are due together."""
        due: dict[Group, list[Python]] = {}
        for job in jobs:
            assert isinstance(job.runner, Python)
            if self._is_slow.get(job.runner.target) is not False:
                due.setdefault(self._group(job)[1], []).append(job.runner)
        for group, runners in due.items():
            are_slow = [self._is_slow.get(runner.target) for runner in runners]
            if wanted := wanted_workers(are_slow, more, self._max_workers):
                group.wanted = wanted
                group.due_soon = tuple({runner.target: runner for runner in runners}.values())
                self._growing[group.key] = trio.current_time() + in_s
                self._busy.set()

    def renew(self) -> None:
        used = {self._groups[worker.group_key] for worker in self.workers}
        for group in self._groups.values():
            group.forget_code()
        for worker in self.workers:
            worker.outdated = worker.retired = True
            self._put_back(worker, worker.withdraw())
            if not worker.batch and worker.last is None:
                worker.hang_up()
        for group in used:
            if len(self.workers) < self._max_workers:
                self._spawn(group, group.preload.values())
        self.dispatch()

    def prepare(self, launches: list[Launch]) -> None:
        """Which of its workers a run gets is not known before the run starts."""

    def launch(self, launches: list[Launch]) -> None:
        for alike in (list(some) for _, some in groupby(launches, _FUNCTION_AND_PLACE)):
            key, group = self._group(alike[0].job)
            group.backlog += alike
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
        if self.recall(frozenset([order.id])):
            self._context.report_soon([Finished(order.id, "failed", ABORTED)])

    def recall(self, ids: frozenset[int]) -> list[int]:
        found = []
        for backlog in (self._groups[key].backlog for key in self._waiting):
            for launch in [launch for launch in backlog if launch.id in ids]:
                backlog.remove(launch)
                found.append(launch.id)
        return found

    async def _end(self, worker: PythonWorker, launch: Launch) -> None:
        await self._context.end(launch.ticket, worker.process.pid)
        worker.ended.set()

    def dispatch(self) -> None:
        for key in list(self._waiting):
            group = self._groups[key]
            backlog, idle = group.backlog, [worker for worker in group.workers if worker.is_idle]
            if len(idle) > MAX_WARM and backlog and self._is_quick(backlog[0]):
                del idle[max(MAX_WARM, CORES) :]  # to wake more would cost more than the runs do
            for place, worker in enumerate(idle):
                share = min(worker.batch_size, -(-len(backlog) // (len(idle) - place)))
                if share:
                    worker.give([backlog.popleft() for _ in range(share)])
            if not backlog:
                group.stuck_since_s = None
                del self._waiting[key]
            self._busy.set()

    def _is_quick(self, launch: Launch) -> bool:
        assert isinstance(launch.job.runner, Python)
        return self._is_slow.get(launch.job.runner.target) is False

    def _note_speed(self, launch: Launch, is_slow: bool) -> None:
        assert isinstance(launch.job.runner, Python)
        if self._is_slow.get(target := launch.job.runner.target) is not is_slow:
            remember(self._is_slow, target, is_slow, MAX_SPEEDS)
        self._had_quick_run |= not is_slow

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
                is_calm = not self._waiting and not self._growing
                if is_calm and all(len(worker.batch) < 2 for worker in self.workers):
                    break
            self._context.shortage = None
            self._trim(trio.current_time())

    def _rebalance(self, now_s: float) -> None:
        for worker in self.workers:
            if len(worker.batch) > 1 and worker.is_slow(now_s):
                self._put_back(worker, worker.withdraw())
        self.dispatch()
        for group in [self._groups[key] for key in self._waiting]:
            if not seconds_until(group.backlog[0].not_before_ms):
                self._grow(group, now_s)
        for key in list(self._growing):
            if not self._grow_ahead(self._groups[key], now_s):
                del self._growing[key]
                self._groups[key].wanted = 0

    def _grow_ahead(self, group: Group, now_s: float) -> bool:
        """False once there is no more to do."""
        workers = [worker for worker in group.workers if not worker.retired]
        if now_s > self._growing[group.key] or not group.may_grow_ahead:
            return False
        starting = sum(not worker.ready.is_set() for worker in workers)
        if not group.forks:  # it may, once a worker has told what its functions import
            if not workers and len(self.workers) < self._max_workers and can_fork(group.key):
                self._spawn(group, group.due_soon)
            return False
        for _ in range(min(group.wanted - len(workers), MAX_FORKING - starting)):
            if len(self.workers) >= self._max_workers or shortage(len(self.workers)):
                return False
            self._spawn(group, group.due_soon)
        return len(workers) < group.wanted

    def _grow(self, group: Group, now_s: float) -> None:
        for _ in range(group.lacks_workers(now_s)):
            if not self._add_worker(
                group, is_overdue=now_s - (group.stuck_since_s or now_s) > FULL_S
            ):
                return

    def _add_worker(self, group: Group, *, is_overdue: bool) -> bool:
        if len(self.workers) >= self._max_workers:
            if not self._make_room() and is_overdue:
                self._warn(pool_is_full(self._max_workers))
                self._context.report_soon([Returned(launch.id) for launch in group.backlog])
                group.backlog.clear()
        elif lack := shortage(len(self.workers)):
            if not self._make_room() and is_overdue:
                self._context.shortage = lack
                self._warn(lack)
        elif self._spawn(group):
            return bool(group.backlog)
        elif self.workers:
            self._make_room()
        else:
            self._fail_backlog(group)
        return False

    def _warn(self, message: str) -> None:
        if trio.current_time() - self._warned_s > WARN_EVERY_S:
            self._warned_s = trio.current_time()
            self._context.log.warning("workers.full", workers=len(self.workers), error=message)

    def _fail_backlog(self, group: Group) -> None:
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
                and not shortage(len(self.workers))
            ):
                self._spawn(group, group.preload.values())
            for worker in free[CORES:]:
                if now_s - worker.since_s > MAX_IDLE_S:
                    worker.hang_up()
        if len(self._groups) > MAX_GROUPS:
            self._groups = {
                k: g for k, g in self._groups.items() if g.workers or k in self._waiting
            }

    def _spawn(self, group: Group, preload: Iterable[Python] = ()) -> bool:
        """False if the host has no room for another worker."""

        def start() -> PythonWorker:
            return PythonWorker(
                *(self._kind, self._context, group.key, group.place),
                tuple(preload),
                group.template(),
                is_of_few=len(self.workers) < FEW_PYTHON_WORKERS,
            )

        try:
            worker = self._context.spawn(self._kind, start)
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
        if worker.forked is not None:
            await worker.forked.answered.wait()
        take = partial(self._take, worker)
        await worker.process.read_reports(take, poll_s=lambda: worker.poll_s)
        expected, worker.retired = worker.retired, True
        await self._context.report(worker.take([]))  # its last marks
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
        group, self._had_quick_run = self._groups[worker.group_key], False
        passed = worker.take(reports, self._note_speed)
        if self._had_quick_run:
            group.quick_run_s = trio.current_time()
        if worker.imported is not None and not worker.outdated:
            group.note_imports(worker.imported)
        worker.imported = None
        if worker.last is not None:
            worker.process.hang_up()
        elif worker.outdated and not worker.batch:
            worker.hang_up()
        self.dispatch()
        await self._context.report(passed)
        if len(worker.batch) > GATHER_RUNS:
            await trio.sleep(GATHER_S_PER_RUN * len(worker.batch))

    def _remove(self, worker: PythonWorker, *, expected: bool) -> None:
        group = self._groups[worker.group_key]
        worker.close()
        self.workers.remove(worker)
        group.workers.remove(worker)
        self._busy.set()
        if worker.forked is not None and worker.forked.error is not None:
            self._context.pause_spawning(self._kind, worker.forked.error)
            return
        if worker.preloading and not worker.ready.is_set() and not worker.outdated:
            group.preload.clear()  # one of its modules may be what killed it
            group.may_grow_ahead &= expected
        started = worker.ready.is_set() or worker.preloading
        if not expected:
            # A session's `env` can keep Python from starting, which must fail only its own runs.
            self._context.on_exit(worker.process, ready=started or bool(group.place.env))
        if not expected and not started and group.place.env:
            if not group.workers:
                self._fail_backlog(group)
        elif not group.workers and (worker.last is not None or not expected):
            self._spawn(group, group.preload.values())
