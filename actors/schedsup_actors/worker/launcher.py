"""The launcher: the worker that starts commands and reads their output, many in one loop."""

import math
import selectors
import signal
import threading
import time
from collections import OrderedDict, deque
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from schedsup_actors.model.jobs import Agent
from schedsup_actors.model.wire import ABORTED, Abort, Finished, Launch, Order, Prepare, Ready
from schedsup_actors.worker.blocked_calls import LoopRunner, TakenOver
from schedsup_actors.worker.command_run import CommandRun, LauncherState
from schedsup_actors.worker.early_orders import EarlyOrders
from schedsup_actors.worker.expected_runs import ExpectedRuns
from schedsup_actors.worker.link import Link
from schedsup_actors.worker.linux import adopt_orphans
from schedsup_actors.worker.platform import system

if TYPE_CHECKING:
    from schedsup_actors.system.processes import Reaper

# Commands started between two looks at the pipes.
SPAWN_SLICE = 16
# While many more are due, since each batch of reports costs the supervisor a commit.
REPORT_INTERVAL_S = 0.03
# For what no signal tells of, such as the exit of a group's last member that is another's child.
POLL_S = 0.1
# An aborted start that has not returned by then is blocked where killing does not reach.
MAX_UNBLOCKING_S = 3.0


class Launcher:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._shared = LauncherState(link.setup)
        self._loop_runner = LoopRunner(self._loop)
        self._early = EarlyOrders[Order]()
        self._expected = ExpectedRuns(self._prepare)
        self._prepared: dict[int, CommandRun] = {}  # they wait for their instant
        self._unstarted: OrderedDict[int, CommandRun] = OrderedDict()
        self._runs: dict[int, CommandRun] = {}  # by ID
        self._starting: CommandRun | None = None
        self._blocked: dict[CommandRun, float] = {}  # in their start, with when each was aborted
        self._unblocked: deque[CommandRun] = deque()
        self._early_exits: dict[int, int] = {}  # by process ID: one may be a blocked run's
        self._leaders: dict[int, CommandRun] = {}  # by process ID, until the leader exits
        self._lingering: set[CommandRun] = set()  # the leader has exited, its group has not
        self._gone: deque[CommandRun] = deque()  # the reaper is done with them, or git is
        # One more look at the pipes keeps their last output in order.
        self._ended: dict[CommandRun, None] = {}
        self._reaper: Reaper | None = None
        self._supervised = True
        self._next_report_s = 0.0
        self._wakeup_reader, self._wakeup_writer = system.socket_pair()

    def serve(self) -> None:
        shared = self._shared
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
        # A handler, as an ignored signal would be inherited.
        for number in system.CAUGHT_SIGNALS:
            signal.signal(number, lambda *_: None)
        shared.selector.register(
            self._wakeup_reader, selectors.EVENT_READ, partial(self._wakeup_reader.recv, 4096)
        )
        shared.selector.register(self._link.socket, selectors.EVENT_READ, self._take_orders)
        shared.reports.append(Ready())
        self._loop_runner.run()

    def _loop(self) -> None:
        shared, timeout_s = self._shared, 0.0
        if (run := self._starting) is not None:  # the thread that had the loop is blocked in it
            self._blocked[run], self._starting = math.inf, None
            run.announce()  # so that its timeout counts
        while self._supervised or self._runs:
            for key, _ in shared.selector.select(None if timeout_s == math.inf else timeout_s):
                key.data()
            self._finish_ended()
            self._obey(self._early.take_due())
            self._start_some()
            self._collect_exits()
            timeout_s = self._run_timers()
            if shared.reports:
                self._report()
            if self._blocked and self._is_stuck():
                return  # the supervisor ends what is left, and starts another launcher

    def _report(self) -> None:
        now_s = time.monotonic()
        if len(self._unstarted) <= SPAWN_SLICE or now_s >= self._next_report_s:
            self._link.send(self._shared.reports)
            self._shared.reports.clear()
            self._next_report_s = now_s + REPORT_INTERVAL_S

    def _run_timers(self) -> float:
        """Do what depends on time. Returns how long the loop may then wait."""
        timeout_s = min((run.pace() for run in list(self._shared.unpaced)), default=math.inf)
        timeout_s = min(timeout_s, self._early.wait_s)
        if self._reaper is not None and self._reaper.work_without_thread():
            timeout_s = min(timeout_s, POLL_S)
        if self._blocked and min(self._blocked.values()) < math.inf:
            self._kill_blocked()
            timeout_s = min(timeout_s, POLL_S)
        if self._unstarted or self._ended:
            return 0
        return min(timeout_s, POLL_S) if self._lingering else timeout_s

    def _take_orders(self) -> None:
        orders = self._link.receive()
        if orders is None:
            self._supervised = False
            self._shared.selector.unregister(self._link.socket)
            self._early.clear()
            orders = [Abort(run_id) for run_id in (*self._unstarted, *self._runs)]
        self._expected.forget_stale()
        for order in orders:
            if isinstance(order, Prepare):
                self._expected.expect(order.launches)
            elif isinstance(order, Launch):
                self._prepared[order.id] = self._expected.claim(order)
        self._obey(self._early.hold(orders))

    def _obey(self, orders: list[Order]) -> None:
        for order in orders:
            if isinstance(order, Launch):
                self._unstarted[order.id] = self._prepared.pop(order.id)
            elif isinstance(order, Abort):
                self._abort(order.id)

    def _abort(self, run_id: int) -> None:
        run = self._runs.get(run_id)
        if self._unstarted.pop(run_id, None) is not None:
            self._shared.reports.append(Finished(run_id, "failed", ABORTED))
        elif run and not (run.aborted or run.is_being_ended or run in self._ended):
            run.aborted = True
            if run in self._blocked:
                self._blocked[run] = time.monotonic()
            else:
                self._end_processes(run)

    def _end_processes(self, run: CommandRun) -> None:
        from schedsup_actors.system.processes import ProcessSet, Reaper

        assert run.process is not None
        self._lingering.discard(run)
        run.is_being_ended = True
        self._reaper = self._reaper or Reaper(self._link.setup.kill_after_ms / 1000)
        target = ProcessSet(run.launch.ticket, run.process.pid)
        self._reaper.end(target, partial(self._hand_to_loop, self._gone, run))

    def _hand_to_loop(self, queue: deque[CommandRun], run: CommandRun) -> None:
        queue.append(run)
        with suppress(BlockingIOError):
            self._wakeup_writer.send(b"!")

    def _kill_blocked(self) -> None:
        from schedsup_actors.system.processes import kill_forks

        spared = [run for run in self._blocked if not run.aborted]
        kill_forks([run.stdout for run in self._blocked if run.aborted] if spared else None)

    def _is_stuck(self) -> bool:
        if self._unstarted or len(self._blocked) < len(self._runs):
            return False
        return max(self._blocked.values()) < time.monotonic() - MAX_UNBLOCKING_S

    def _start_some(self) -> None:
        for _ in range(min(SPAWN_SLICE, len(self._unstarted))):
            self._start(self._unstarted.popitem(last=False)[1])

    def _start(self, run: CommandRun) -> None:
        self._runs[run.launch.id] = run
        if run.begin():
            self._starting = run
            try:
                self._loop_runner.call(run.start)
            except TakenOver:
                self._hand_to_loop(self._unblocked, run)
                raise
            self._starting = None
        self._on_started(run)

    def _prepare(self, launch: Launch) -> CommandRun:
        """It opens and looks up nothing, so the run can wait for long, or just be dropped."""
        if launch.gathers is not None:
            from schedsup_actors.worker.input_run import InputRun, UpstreamInputRun

            kind = UpstreamInputRun if launch.gathers == "upstream" else InputRun
            return kind(launch, self._shared)
        if type(launch.job.runner) is not Agent:
            return CommandRun(launch, self._shared)
        from schedsup_actors.worker.agent_run import AgentRun

        return AgentRun(launch, self._shared)

    def _on_started(self, run: CommandRun) -> None:
        was_blocked = self._blocked.pop(run, None) is not None
        run.on_started()
        if run.process is None:
            self._ended[run] = None
            return
        pid = run.process.pid
        self._leaders[pid] = run
        if run.aborted:
            self._end_processes(run)
        if was_blocked and pid in self._early_exits:
            self._on_exit(pid, self._early_exits.pop(pid))

    def _on_exit(self, pid: int, exit_code: int) -> None:
        if (run := self._leaders.pop(pid, None)) and run.process:
            run.process.returncode = exit_code
            if not run.is_being_ended:
                self._lingering.add(run)
        elif self._blocked:
            self._early_exits[pid] = exit_code

    def _collect_exits(self) -> None:
        while self._unblocked:
            self._on_started(self._unblocked.popleft())
        if not self._blocked:
            self._early_exits.clear()
        while self._gone:
            self._ended[self._gone.popleft()] = None
        for pid, exit_code in system.exits(run.process for run in self._leaders.values()):
            self._on_exit(pid, exit_code)
        for run in list(self._lingering):
            if run.detaches or run.group_is_empty():
                self._lingering.remove(run)
                self._ended[run] = None
            elif run.launch.job.prompt is not None:
                self._end_processes(run)  # what an agent leaves behind is not waited for

    def _finish_ended(self) -> None:
        for run in self._ended:
            if run.worktree is not None and run.worktree.closed is None:
                run.is_being_ended = True
                try:
                    threading.Thread(target=self._close_worktree, args=[run], daemon=True).start()
                except RuntimeError:  # at the limit on processes
                    self._close_worktree(run)
                continue
            del self._runs[run.launch.id]
            run.finish()
        self._ended.clear()

    def _close_worktree(self, run: CommandRun) -> None:
        assert run.worktree is not None
        run.worktree.close()
        self._hand_to_loop(self._gone, run)


if __name__ == "__main__":
    # Under an init that does not reap, a zombie would keep its group from emptying.
    adopt_orphans(True)
    Launcher(Link()).serve()
