"""The workers actor: routes orders to pools of worker processes, each restarted one-for-one."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio
from msgspec.structs import replace

from schedsup_actors.definitions import Limits, Shutdown
from schedsup_actors.jobs import Agent, Command, Job, Python, Url
from schedsup_actors.log import Log
from schedsup_actors.messages import Orders, Reports, Warm
from schedsup_actors.records import Record
from schedsup_actors.store.output import sweep_output
from schedsup_actors.wire import Abort, Finished, Launch, Setup
from schedsup_actors.workers.process import EXIT_MARGIN_S, Crew
from schedsup_actors.workers.python_pool import PythonPool
from schedsup_actors.workers.shared_pool import SharedPool

MAX_WARM_UP_S = 2.0  # no timer is armed meanwhile, and a module may never finish its import
MAX_LAUNCHERS = 4
DESCRIPTORS_PER_RUN = 4  # its three streams and its output file
SWEEP_CHECK_S = 1.0
SWEEP_PERIOD_S = 600.0


class Surroundings(NamedTuple):
    """What only the application knows. It is asked at each launch, so a reload shows."""

    config_files: Callable[[], tuple[str, ...]]
    lobby: Callable[[], str]  # opens it if need be, and may raise OSError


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

    async def reap(self, runs: Sequence[Record]) -> None:
        if runs:
            await trio.to_thread.run_sync(_reap, runs, self._grace_s)

    async def run(
        self,
        jobs: list[Job],
        orders: trio.MemoryReceiveChannel[Orders],
        reports: trio.abc.SendChannel[Reports],
        *,
        task_status: trio.TaskStatus[None],
    ) -> None:
        async with trio.open_nursery() as nursery:
            crew = Crew(self._owner, self._setup, nursery, reports, self._log, self.before_hiring)
            pools = _Pools(crew, self._limits, self._surroundings, warm=self._warm)
            try:
                nursery.start_soon(pools.python.watch)
                nursery.start_soon(self._sweep_output, crew)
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

    async def _sweep_output(self, crew: Crew) -> None:
        limits = self._limits
        margin = limits.output_total_bytes // 10  # swept down to 90%, and again before it is full
        marker = self._output_dir.with_suffix(".swept")  # so that not every tick pays for a sweep
        is_due = not marker.exists() or abs(time.time() - marker.stat().st_mtime) > SWEEP_PERIOD_S
        while True:
            if is_due:
                crew.output_bytes = 0
                before_s = time.time() - limits.history_age_ms / 1000
                room = limits.output_total_bytes - margin
                await trio.to_thread.run_sync(sweep_output, self._output_dir, before_s, room)
                with suppress(OSError):
                    marker.touch(0o600)
            with trio.move_on_after(SWEEP_PERIOD_S):
                while crew.output_bytes <= margin:
                    await trio.sleep(SWEEP_CHECK_S)
            is_due = True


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
            launch = replace(launch, config_files=self._surroundings.config_files())
        if launch.token is not None and launch.job.place.user is not None and kind is not Url:
            try:
                launch = replace(launch, lobby=self._surroundings.lobby())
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
    from schedsup_actors.processes import Victim, end_all, started_at

    def victims() -> list[Victim]:
        return [
            Victim(
                run.ticket, run.pid if run.pid and started_at(run.pid, run.pid_ms or 0) else None
            )
            for run in runs
        ]

    workers = [Victim(workers_of=owner) for owner in {run.owner for run in runs}]
    end_all([*workers, *victims()], grace_s)
    end_all(victims(), 0)  # whatever a dying worker still started
