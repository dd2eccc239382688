"""The workers actor: routes orders to pools of worker processes, each restarted one-for-one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple, Protocol

import trio
from msgspec.structs import replace

from schedsup_actors.log import Log
from schedsup_actors.model.definitions import Limits, Shutdown
from schedsup_actors.model.jobs import Job, Protected
from schedsup_actors.model.messages import Orders, Reports, Warm
from schedsup_actors.model.records import Record
from schedsup_actors.model.runners import POOLS, RUNNERS, PoolSpec, RunnerKind
from schedsup_actors.model.wire import Abort, Finished, Launch, Setup
from schedsup_actors.pools.output_sweep import keep_sweeping
from schedsup_actors.pools.worker_process import EXIT_MARGIN_S, PoolContext
from schedsup_actors.system.threads import in_thread_or_here

MAX_WARM_UP_S = 2.0  # no timer is armed meanwhile, and a module may never finish its import


class Pool(Protocol):
    """The workers of one `PoolSpec`. It reports on its runs through the context."""

    def __init__(self, spec: PoolSpec, context: PoolContext, limits: Limits) -> None: ...

    def warm(self, jobs: list[Job]) -> list[trio.Event]:
        """Start workers for these jobs. Each event is set once one is ready."""

    def launch(self, launch: Launch) -> None:
        """Queue it, until `dispatch`."""

    def abort(self, order: Abort) -> None:
        """End the run, if it is this pool's."""

    def dispatch(self) -> None:
        """Hand what is queued to workers."""

    def close(self) -> None:
        """Close what its tasks, now cancelled, have left open."""


class LaunchHooks(NamedTuple):
    """Parts of a launch that the application supplies. Called each time, so a reload shows."""

    protected: Callable[[str], Protected]  # by schedule
    run_socket: Callable[[], str]  # opens it if need be, and may raise OSError


class ProcessWorkers:
    def __init__(
        self,
        owner: str,
        output_dir: Path,
        limits: Limits,
        shutdown: Shutdown,
        log: Log,
        warm: bool,
        hooks: LaunchHooks,
    ) -> None:
        self.before_spawn: Callable[[], None] = lambda: None  # may raise, to stop the engine
        self._hooks = hooks
        self._owner = owner
        self._output_dir = output_dir
        self._limits = limits
        self._setup = Setup(
            str(output_dir.parent), str(output_dir), limits.output_run_bytes, shutdown.kill_after_ms
        )
        self._grace_s = shutdown.kill_after_ms / 1000
        self._log = log
        self._warm = warm
        self._context: PoolContext | None = None

    @property
    def problem(self) -> str | None:
        """What health is to show of the workers. It is public, so it names no schedule."""
        return self._context.problem if self._context else None

    async def reap(self, runs: Sequence[Record]) -> None:
        if runs:
            await in_thread_or_here(_reap, runs, self._grace_s)

    async def run(
        self,
        jobs: list[Job],
        orders: trio.MemoryReceiveChannel[Orders],
        reports: trio.abc.SendChannel[Reports],
        expired_ms: Callable[[], int],
        *,
        task_status: trio.TaskStatus[None],
    ) -> None:
        async with trio.open_nursery() as nursery:
            context = PoolContext(
                self._owner, self._setup, nursery, reports, self._log, self.before_spawn
            )
            self._context = context
            pools = _Pools(context, self._limits, self._hooks, warm=self._warm)
            try:
                nursery.start_soon(
                    keep_sweeping, self._output_dir, self._limits, context, expired_ms
                )
                with trio.move_on_after(MAX_WARM_UP_S):
                    for ready in pools.warm(jobs):
                        await ready.wait()
                task_status.started()
                async for message in orders:
                    pools.carry_out(message.orders)
            finally:
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await self._stop_all(context, pools)

    async def _stop_all(self, context: PoolContext, pools: "_Pools") -> None:
        await trio.lowlevel.cancel_shielded_checkpoint()  # let their supervising tasks unwind
        pools.close()
        async with trio.open_nursery() as nursery:
            for process in list(context.processes):
                nursery.start_soon(process.wait_or_kill, self._grace_s + EXIT_MARGIN_S)


class _Pools:
    """One pool for each `PoolSpec` in the registry of runners."""

    def __init__(
        self, context: PoolContext, limits: Limits, hooks: LaunchHooks, *, warm: bool
    ) -> None:
        self._context = context
        self._hooks = hooks
        self._warm = warm
        self._pools: dict[PoolSpec, Pool] = {
            spec: resolve_name(f"{__package__}.{spec.pool_class}")(spec, context, limits)
            for spec in POOLS
        }
        self._by_runner = {
            runner: (kind, self._pools[kind.pool]) for runner, kind in RUNNERS.items() if kind.pool
        }

    def warm(self, jobs: list[Job]) -> list[trio.Event]:
        """Start workers of only the kinds that these jobs need."""
        jobs = jobs if self._warm else []
        return [
            ready
            for runner, (_, pool) in self._by_runner.items()
            for ready in pool.warm([job for job in jobs if type(job.runner) is runner])
        ]

    def carry_out(self, orders: list[Launch | Abort | Warm]) -> None:
        for order in orders:
            if type(order) is Launch:
                kind, pool = self._by_runner[type(order.job.runner)]
                if kind.needs_protected or order.token is not None:
                    self._launch_with_hooks(order, kind, pool)
                else:
                    pool.launch(order)
            elif type(order) is Abort:
                for pool in self._pools.values():
                    pool.abort(order)
            elif type(order) is Warm:
                self.warm(order.jobs)
        for pool in self._pools.values():
            pool.dispatch()

    def _launch_with_hooks(self, launch: Launch, kind: RunnerKind, pool: Pool) -> None:
        if kind.needs_protected:
            launch = replace(launch, protected=self._hooks.protected(launch.schedule))
        if launch.token is not None and launch.job.place.user is not None and not kind.is_remote:
            try:
                launch = replace(launch, run_socket=self._hooks.run_socket())
            except OSError:
                self._context.report_soon([Finished(launch.id, "failed", "no_socket")])
                return
        pool.launch(launch)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()


def _reap(runs: Sequence[Record], grace_s: float) -> None:
    from schedsup_actors.system.processes import ProcessSet, end_all, started_at

    def target(run: Record) -> ProcessSet:
        if run.pid and started_at(run.pid, run.pid_ms or 0):
            return ProcessSet(run.ticket, run.pid)
        return ProcessSet(run.ticket, former_group=run.pid)

    workers = [ProcessSet(workers_of=engine) for engine in {run.engine for run in runs}]
    end_all([*workers, *map(target, runs)], grace_s)
    end_all(map(target, runs), 0)  # whatever a dying worker still started
