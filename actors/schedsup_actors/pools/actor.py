"""The workers actor: routes orders to pools of worker processes, each restarted one-for-one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import trio
from msgspec.structs import replace

from schedsup_actors.log import Log
from schedsup_actors.model.definitions import Limits, Shutdown
from schedsup_actors.model.jobs import AppPython, Job, Protected, Python
from schedsup_actors.model.messages import Orders, PoolOrder, Recall, Reports, Warm
from schedsup_actors.model.records import Record
from schedsup_actors.model.runners import POOLS, RUNNERS, PoolSpec, RunnerKind
from schedsup_actors.model.wire import Abort, Finished, Launch, Prepare, Returned, Setup
from schedsup_actors.pools.app_hosts import Hosts
from schedsup_actors.pools.output_sweep import keep_sweeping
from schedsup_actors.pools.worker_process import EXIT_MARGIN_S, PoolContext
from schedsup_actors.system.threads import in_thread_or_here

if TYPE_CHECKING:
    from schedsup_actors.pools.app_pool import AppPool
    from schedsup_actors.pools.python_pool import PythonPool

MAX_WARM_UP_S = 2.0  # no timer is armed meanwhile, and a module may never finish its import

_runner_type = attrgetter("job.runner.__class__")


class Pool(Protocol):
    """The workers of one `PoolSpec`. It reports on its runs through the context."""

    def __init__(self, spec: PoolSpec, context: PoolContext, limits: Limits) -> None: ...

    def warm(self, jobs: list[Job]) -> list[trio.Event]:
        """Start workers for these jobs. Each event is set once one is ready."""

    def prepare(self, launches: list[Launch]) -> None:
        """As `Prepare`. Only a pool whose workers have much to do before a start passes it on."""

    def launch(self, launches: list[Launch]) -> None:
        """Queue them, until `dispatch`."""

    def abort(self, order: Abort) -> None:
        """End the run, if it is this pool's."""

    def recall(self, ids: frozenset[int]) -> list[int]:
        """Drop those of these runs that are queued, and list them."""

    def dispatch(self) -> None:
        """Hand what is queued to workers."""

    def renew(self) -> None:
        """Give later runs the code that is now on disk. Runs in progress finish on the old."""

    def close(self) -> None:
        """Close what its tasks, now cancelled, have left open."""


class LaunchHooks(NamedTuple):
    """Parts of a launch that the application supplies. Called each time, so a reload shows."""

    protected: Callable[[str], Protected]  # by schedule
    run_socket: Callable[[], str]  # opens it if need be, and may raise OSError
    app_hosts: Hosts | None = None


@dataclass(eq=False)
class ProcessWorkers:
    """One pool for each `PoolSpec` in the registry of runners."""

    owner: str
    output_dir: Path
    limits: Limits
    shutdown: Shutdown
    log: Log
    warm: bool
    hooks: LaunchHooks
    worker_init: tuple[Python, ...] = ()
    before_spawn: Callable[[], None] = lambda: None  # may raise, to stop the engine
    _context: PoolContext | None = None

    @property
    def problem(self) -> str | None:
        """What health is to show of the workers. It is public, so it names no schedule."""
        return self._context.problem if self._context else None

    @property
    def shortage(self) -> str | None:
        return self._context.shortage if self._context else None

    def expect(self, names: list[str], jobs: list[Job], more: bool, in_s: float) -> None:
        if self._context is not None and self.warm:
            pool = cast("PythonPool", self._by_runner[Python][1])
            pool.expect([job for job in jobs if type(job.runner) is Python], more, in_s)
        if self._context is not None:
            cast("AppPool", self._by_runner[AppPython][1]).expect(names, in_s)

    def renew(self) -> None:
        for pool in self._pools.values() if self._context else ():
            pool.renew()

    async def reap(self, runs: Sequence[Record]) -> None:
        if runs:
            await in_thread_or_here(_reap, runs, self.shutdown.kill_after_ms / 1000)

    async def run(
        self,
        jobs: list[Job],
        orders: trio.MemoryReceiveChannel[Orders],
        reports: trio.abc.SendChannel[Reports],
        expired_ms: Callable[[], int],
        *,
        task_status: trio.TaskStatus[None],
    ) -> None:
        output, grace_ms = self.output_dir, self.shutdown.kill_after_ms
        setup = Setup(str(output.parent), str(output), self.limits.output_run_bytes, grace_ms)
        setup = replace(setup, worker_init=self.worker_init)
        async with trio.open_nursery() as nursery:
            context = PoolContext(self.owner, setup, nursery, reports, self.log, self.before_spawn)
            context.app_hosts = self.hooks.app_hosts
            self._context = context
            self._open_pools(context)
            try:
                nursery.start_soon(keep_sweeping, output, self.limits, context, expired_ms)
                with trio.move_on_after(MAX_WARM_UP_S):
                    for ready in self._warm_up(jobs):
                        await ready.wait()
                task_status.started()
                async for message in orders:
                    self._carry_out(message.orders, context)
            finally:
                self._context = None
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await self._stop_all(context)

    def _open_pools(self, context: PoolContext) -> None:
        self._pools: dict[PoolSpec, Pool] = {
            spec: resolve_name(f"{__package__}.{spec.pool_class}")(spec, context, self.limits)
            for spec in POOLS
        }
        self._by_runner = {
            runner: (kind, self._pools[kind.pool]) for runner, kind in RUNNERS.items() if kind.pool
        }

    def _warm_up(self, jobs: list[Job]) -> list[trio.Event]:
        """Start workers of only the kinds that these jobs need."""
        jobs = jobs if self.warm else []
        return [
            ready
            for runner, (_, pool) in self._by_runner.items()
            for ready in pool.warm([job for job in jobs if type(job.runner) is runner])
        ]

    def _carry_out(self, orders: list[PoolOrder], context: PoolContext) -> None:
        for kind, alike in groupby(orders, type):
            if kind is Launch:
                self._launch(cast("Iterable[Launch]", alike), context)
                continue
            for order in alike:
                self._obey(order, context)
        for pool in self._pools.values():
            pool.dispatch()

    def _obey(self, order: PoolOrder, context: PoolContext) -> None:
        match order:
            case Abort():
                for pool in self._pools.values():
                    pool.abort(order)
            case Recall(ids):
                recalled = (run for pool in self._pools.values() for run in pool.recall(ids))
                context.report_soon([Returned(run, is_full=False) for run in recalled])
            case Warm(jobs):
                self._warm_up(jobs)
            case Prepare(launches):
                for runner, alike in groupby(launches, _runner_type):
                    self._by_runner[runner][1].prepare(list(alike))

    def _launch(self, launches: Iterable[Launch], context: PoolContext) -> None:
        for runner, alike in groupby(launches, _runner_type):
            kind, pool = self._by_runner[runner]
            completed = (
                self._complete(each, kind, context) if each.token or kind.needs_protected else each
                for each in alike
            )
            pool.launch(list(filter(None, completed)))

    def _complete(self, launch: Launch, kind: RunnerKind, context: PoolContext) -> Launch | None:
        """With the parts that the application supplies. None if the run has failed for one."""
        if kind.needs_protected:
            launch = replace(launch, protected=self.hooks.protected(launch.schedule))
        if launch.token is not None and launch.job.place.user is not None and not kind.is_remote:
            try:
                return replace(launch, run_socket=self.hooks.run_socket())
            except OSError:
                context.report_soon([Finished(launch.id, "failed", "no_socket")])
                return None
        return launch

    async def _stop_all(self, context: PoolContext) -> None:
        await trio.lowlevel.cancel_shielded_checkpoint()  # let their supervising tasks unwind
        for pool in self._pools.values():
            pool.close()
        patience_s = self.shutdown.kill_after_ms / 1000 + EXIT_MARGIN_S
        async with trio.open_nursery() as nursery:
            for process in list(context.processes):
                nursery.start_soon(process.wait_or_kill, patience_s)


def _reap(runs: Sequence[Record], grace_s: float) -> None:
    from schedsup_actors.system.processes import ProcessSet, end_all, started_at

    def target(run: Record) -> ProcessSet:
        if run.pid and started_at(run.pid, run.pid_ms or 0):
            return ProcessSet(run.ticket, run.pid)
        return ProcessSet(run.ticket, former_group=run.pid)

    workers = [ProcessSet(workers_of=engine) for engine in {run.engine for run in runs}]
    end_all([*workers, *map(target, runs)], grace_s)
    end_all(map(target, runs), 0)  # whatever a dying worker still started
