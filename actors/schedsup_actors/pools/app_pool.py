"""The pool for `run_in = "app"`: it sends each run to a process that declared it."""

import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable

import trio

from schedsup_actors.channels import pending
from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.jobs import Job
from schedsup_actors.model.runners import PoolSpec
from schedsup_actors.model.wire import Abort, AppOrders, Finished, Launch, Output, Report, Started
from schedsup_actors.pools.app_hosts import Host
from schedsup_actors.pools.worker_process import PoolContext, lost

POLL_S = 0.05
MAX_NOTICE_S = 2.0  # hosts hear of a burst no sooner than this


class AppPool:
    def __init__(self, spec: PoolSpec, context: PoolContext, limits: Limits) -> None:
        self._context = context
        self._hosts = context.app_hosts
        self._runs: dict[int, tuple[Host, Launch]] = {}
        self._orders: defaultdict[Host, list[Launch | Abort]] = defaultdict(list)
        self._reports, reports = trio.open_memory_channel[list[Report]](math.inf)
        self._engine = secrets.randbits(32)
        if self._hosts is not None:
            self._hosts.marks.set("engine", self._engine)
            self._hosts.pool = self
            context.nursery.start_soon(self._pass_on, reports)

    def warm(self, jobs: list[Job]) -> list[trio.Event]:
        return []

    def prepare(self, launches: list[Launch]) -> None:
        """Its runs are never staged."""

    def expect(self, schedules: Iterable[str], in_s: float) -> None:
        """Tell each host which of its schedules are in a burst."""
        if self._hosts is None or in_s > MAX_NOTICE_S:
            return
        expected: defaultdict[Host, list[str]] = defaultdict(list)
        for name in schedules:
            if (host := self._hosts.host_of(name)) is not None:
                expected[host].append(name)
        for host, names in expected.items():
            host.send(AppOrders(self._engine, self._context.setup, [], names))

    def launch(self, launches: list[Launch]) -> None:
        for launch in launches:
            if self._hosts is None or (host := self._hosts.host_of(launch.schedule)) is None:
                self._context.report_soon([Finished(launch.id, "failed", "no_declarer")])
            else:
                self._runs[launch.id] = host, launch
                self._orders[host].append(launch)

    def abort(self, order: Abort) -> None:
        if order.id in self._runs:
            self._orders[self._runs[order.id][0]].append(order)

    def recall(self, ids: frozenset[int]) -> list[int]:
        """It queues none for longer than one message."""
        return []

    def dispatch(self) -> None:
        while self._orders:
            host, orders = self._orders.popitem()
            host.send(AppOrders(self._engine, self._context.setup, orders))

    def renew(self) -> None:
        """Its functions are those of the running program."""

    def close(self) -> None:
        if self._hosts is not None:
            self._hosts.pool = None
            self._hosts.marks.clear("engine", self._engine)

    def take(self, reports: list[Started | Output | Finished]) -> None:
        """Those on the runs of an earlier engine are dropped."""
        known: list[Report] = [report for report in reports if report.id in self._runs]
        for report in known:
            if type(report) is Finished:
                del self._runs[report.id]
        self._reports.send_nowait(known)

    async def lose(self, gone: Host, is_running: Callable[[int], bool]) -> None:
        """The host's connection has ended. A run keeps its session until its function has, too."""
        while left := [launch for host, launch in self._runs.values() if host is gone]:
            self.take([lost(launch) for launch in left if not is_running(launch.id)])
            await trio.sleep(POLL_S)

    async def _pass_on(self, reports: trio.MemoryReceiveChannel[list[Report]]) -> None:
        async for first in reports:
            await self._context.report([r for batch in (first, *pending(reports)) for r in batch])
