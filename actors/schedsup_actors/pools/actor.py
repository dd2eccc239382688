"""The workers actor: routes orders to pools of worker processes, each restarted one-for-one."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import trio
from msgspec.structs import replace

from schedsup_actors.log import Log
from schedsup_actors.model.definitions import Limits, Shutdown
from schedsup_actors.model.jobs import Agent, Command, Job, Protected, Python, Url
from schedsup_actors.model.messages import Orders, Reports, Warm
from schedsup_actors.model.records import Record
from schedsup_actors.model.wire import Abort, Finished, Launch, Setup
from schedsup_actors.pools.output_sweep import keep_sweeping
from schedsup_actors.pools.python_pool import PythonPool
from schedsup_actors.pools.shared_pool import SharedPool
from schedsup_actors.pools.worker_process import EXIT_MARGIN_S, Crew
from schedsup_actors.system.threads import in_thread_or_here

MAX_WARM_UP_S = 2.0  # no timer is armed meanwhile, and a module may never finish its import
MAX_LAUNCHERS = 4
DESCRIPTORS_PER_RUN = 4  # its three streams and its output file


class Surroundings(NamedTuple):
    """What only the application knows. It is asked at each launch, so a reload shows."""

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
        surroundings: Surroundings,
    ) -> None:
        self.before_hiring: Callable[[], None] = lambda: None  # may raise, to stop the engine
        self._surroundings = surroundings
        self._owner = owner
        self._output_dir = output_dir
        self._limits = limits
        self._setup = Setup(
            str(output_dir.parent), str(output_dir), limits.output_run_bytes, shutdown.kill_after_ms
        )
        self._grace_s = shutdown.kill_after_ms / 1000
        self._log = log
        self._warm = warm
        self._crew: Crew | None = None

    @property
    def problem(self) -> str | None:
        """What health is to show of the workers. It is public, so it names no schedule."""
        return self._crew.problem if self._crew else None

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
            crew = Crew(self._owner, self._setup, nursery, reports, self._log, self.before_hiring)
            self._crew = crew
            pools = _Pools(crew, self._limits, self._surroundings, warm=self._warm)
            try:
                nursery.start_soon(pools.python.watch)
                nursery.start_soon(keep_sweeping, self._output_dir, self._limits, crew, expired_ms)
                with trio.move_on_after(MAX_WARM_UP_S):
                    for ready in pools.warm(jobs):
                        await ready.wait()
                task_status.started()
                async for message in orders:
                    pools.obey(message.orders)
            finally:
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await self._dismiss_all(crew, pools.python)

    async def _dismiss_all(self, crew: Crew, python: PythonPool) -> None:
        await trio.lowlevel.cancel_shielded_checkpoint()  # let their supervising tasks unwind
        for worker in python.workers:
            worker.close()
        async with trio.open_nursery() as nursery:
            for process in list(crew.processes):
                nursery.start_soon(process.bury, self._grace_s + EXIT_MARGIN_S)


class _Pools:
    def __init__(
        self, crew: Crew, limits: Limits, surroundings: Surroundings, *, warm: bool
    ) -> None:
        self._crew = crew
        self._surroundings = surroundings
        width = min(os.cpu_count() or 1, MAX_LAUNCHERS)
        capacity = max(1, (_descriptor_limit() - 32) // DESCRIPTORS_PER_RUN)
        self.python = PythonPool(crew, limits.max_python_workers)
        self._launchers = SharedPool("launcher", crew, width, capacity)
        self._callers = SharedPool("caller", crew, 1, capacity)
        self._pools: dict[type, PythonPool | SharedPool] = {
            Python: self.python,
            Command: self._launchers,
            Agent: self._launchers,
            Url: self._callers,
        }
        self._each = tuple(dict.fromkeys(self._pools.values()))
        self._warm = warm

    def warm(self, jobs: list[Job]) -> list[trio.Event]:
        """Start workers of only the kinds that these jobs need."""
        jobs = jobs if self._warm else []
        return [
            ready
            for kind, pool in self._pools.items()
            for ready in pool.warm([job for job in jobs if type(job.runner) is kind])
        ]

    def obey(self, orders: list[Launch | Abort | Warm]) -> None:
        pools = self._pools
        for order in orders:
            if type(order) is Launch:
                if (kind := type(order.job.runner)) is Agent or order.token is not None:
                    self._equip_and_launch(order)
                else:
                    pools[kind].launch(order)
            elif type(order) is Abort:
                for pool in self._each:
                    pool.abort(order)
            elif type(order) is Warm:
                self.warm(order.jobs)
        for pool in self._each:
            pool.dispatch()

    def _equip_and_launch(self, launch: Launch) -> None:
        kind = type(launch.job.runner)
        if kind is Agent:
            launch = replace(launch, protected=self._surroundings.protected(launch.schedule))
        if launch.token is not None and launch.job.place.user is not None and kind is not Url:
            try:
                launch = replace(launch, run_socket=self._surroundings.run_socket())
            except OSError:
                self._crew.report_soon([Finished(launch.id, "failed", "no_socket")])
                return
        self._pools[kind].launch(launch)


def _descriptor_limit() -> int:
    if sys.platform == "win32":
        return 512  # the most that select() takes there
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1 << 20 if soft == resource.RLIM_INFINITY else soft


def _reap(runs: Sequence[Record], grace_s: float) -> None:
    from schedsup_actors.system.processes import Victim, end_all, started_at

    def victim(run: Record) -> Victim:
        if run.pid and started_at(run.pid, run.pid_ms or 0):
            return Victim(run.ticket, run.pid)
        return Victim(run.ticket, former_group=run.pid)

    workers = [Victim(workers_of=owner) for owner in {run.owner for run in runs}]
    end_all([*workers, *map(victim, runs)], grace_s)
    end_all(map(victim, runs), 0)  # whatever a dying worker still started
