"""The runs of `run_in = "app"` that this process has under way."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import trio

from schedsup.config.code import AppCall
from schedsup_actors.model.wire import Abort, AppOrders, Finished, Launch, Output, Started
from schedsup_actors.system.marks import Marks

if TYPE_CHECKING:
    from schedsup.runtime.declarers.app_run import AppRun, Loop

AppReport = Started | Output | Finished
Send = Callable[[list[AppReport]], None]

WATCH_S = 0.25
DRAIN_POLL_S = 0.01
ORPHAN_MARGIN_S = 1.0  # after its timeout, a run is cancelled even with no owner to ask for it


class _Open(NamedTuple):
    run: "AppRun"
    send: Send
    deadline_s: float


def _warm_threads(count: int) -> None:
    """Leave this many idle in trio's cache, for 10 s: to start one costs most of a run's start."""
    all_taken = threading.Event()
    try:
        with suppress(RuntimeError):  # there is no room for more
            for _ in range(count):
                trio.lowlevel.start_thread_soon(all_taken.wait, lambda _: None)
    finally:
        all_taken.set()


class AppRuns:
    """Used on the scheduler's thread, but for `use_current_loop` and `release_loop`."""

    def __init__(self, marks: Callable[[], Marks]) -> None:
        self.calls: dict[str, AppCall] = {}
        self.loop: Loop | None = None  # the program's, for async functions
        self.drain_until_s = math.inf
        self._marks = marks
        self._open: dict[int, _Open] = {}
        self._lock = threading.Lock()
        self._unsent: list[AppReport] = []
        self._blocked: Loop | None = None

    def use_current_loop(self) -> None:
        """Run async functions on the calling thread's asyncio or trio loop, if it has one."""
        from schedsup.runtime.declarers.app_run import programs_loop

        self.loop = programs_loop(self.loop)

    def release_loop(self) -> None:
        """Before the calling thread blocks in a stop, which the runs on its loop would hang."""
        if self.loop is not None:
            from schedsup.runtime.declarers.app_run import current_loop

            if current_loop() is self.loop:
                self._blocked, self.loop = self.loop, None

    def carry_out(self, message: AppOrders, send: Send) -> None:
        if message.expected:
            _warm_threads(
                sum(not c.is_async for c in filter(None, map(self.calls.get, message.expected)))
            )
        marks = self._marks()
        launches = [order for order in message.orders if isinstance(order, Launch)]
        for launch in launches:
            marks.set("run", launch.id)
        # In this order: if their engine still lives, the next one is sure to see the marks.
        is_current = marks.is_set("engine", message.engine)
        for order in message.orders:
            if isinstance(order, Abort):
                if order.id in self._open:
                    self._open[order.id].run.cancel()
            elif is_current and (call := self.calls.get(order.schedule)):
                self._start(order, call, message, send)
            else:
                marks.clear("run", order.id)
                send([Finished(order.id, "failed", "no_declarer")])

    def _start(self, launch: Launch, call: AppCall, message: AppOrders, send: Send) -> None:
        from schedsup.runtime.declarers.app_run import AppRun

        self._token = trio.lowlevel.current_trio_token()
        run = AppRun(launch, call, message.setup, self.loop, self._report)
        limit_s = (launch.job.timeout_ms or math.inf) / 1000 + ORPHAN_MARGIN_S
        self._open[launch.id] = _Open(run, send, time.monotonic() + limit_s)
        run.start()

    def _report(self, report: AppReport) -> None:
        """From any thread."""
        with self._lock:
            self._unsent.append(report)
            is_first = len(self._unsent) == 1
        if is_first:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._flush)

    def _flush(self) -> None:
        with self._lock:
            reports, self._unsent = self._unsent, []
        batches: dict[Send, list[AppReport]] = {}
        for report in reports:
            if (found := self._open.get(report.id)) is not None:
                batches.setdefault(found.send, []).append(report)
                if isinstance(report, Finished):
                    del self._open[report.id]
                    self._marks().clear("run", report.id)
        for send, batch in batches.items():
            send(batch)

    async def watch(self, *, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        while True:
            await trio.sleep(WATCH_S if self.calls or self._open else 4 * WATCH_S)
            for run, _, deadline_s in self._open.values():
                run.give_up_if_stalled(self._blocked)
                if time.monotonic() > deadline_s:
                    run.cancel()

    async def drain(self) -> None:
        """Wait for the runs. After `drain_until_s`, those that can be are cancelled."""
        while self._open:
            if trio.current_time() >= self.drain_until_s:
                for found in self._open.values():
                    found.run.cancel()
            await trio.sleep(DRAIN_POLL_S)
