"""The worker that starts commands and reads their output, many at a time, in one loop."""

import math
import selectors
import signal
import time
from collections import OrderedDict, deque
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from schedsup_actors.model.jobs import Agent
from schedsup_actors.model.wire import ABORTED, Abort, Finished, Launch, Ready
from schedsup_actors.worker.blocked_calls import Standby, Superseded
from schedsup_actors.worker.command_run import Bench, Child
from schedsup_actors.worker.link import Link
from schedsup_actors.worker.orphans import adopt_orphans
from schedsup_actors.worker.platform import system

if TYPE_CHECKING:
    from schedsup_actors.system.processes import Reaper

# Commands started between two looks at the pipes.
SPAWN_SLICE = 16
# For what no signal tells of, such as the exit of a group's last member that is another's child.
POLL_S = 0.1
# An aborted start that has not returned by then is blocked where killing does not reach.
MAX_UNBLOCKING_S = 3.0


class Launcher:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._bench = Bench(link.setup)
        self._standby = Standby(self._loop)
        self._unstarted: OrderedDict[int, Launch] = OrderedDict()
        self._children: dict[int, Child] = {}  # by run
        self._starting: Child | None = None
        self._blocked: dict[Child, float] = {}  # in their start, with when each was aborted
        self._unblocked: deque[Child] = deque()
        self._early_exits: dict[int, int] = {}  # by process ID: one may be a blocked child's
        self._leaders: dict[int, Child] = {}  # by process ID, until the leader exits
        self._lingering: set[Child] = set()  # the leader has exited, its group has not
        self._gone: deque[Child] = deque()  # the reaper is done with them
        self._ended: dict[Child, None] = {}  # one more look at the pipes keeps their last in order
        self._reaper: Reaper | None = None
        self._supervised = True
        self._alarm, self._doorbell = system.socket_pair()

    def serve(self) -> None:
        bench = self._bench
        self._doorbell.setblocking(False)
        signal.set_wakeup_fd(self._doorbell.fileno(), warn_on_full_buffer=False)
        # A handler, as an ignored signal would be inherited.
        for number in system.CAUGHT_SIGNALS:
            signal.signal(number, lambda *_: None)
        bench.selector.register(self._alarm, selectors.EVENT_READ, partial(self._alarm.recv, 4096))
        bench.selector.register(self._link.socket, selectors.EVENT_READ, self._take_orders)
        bench.reports.append(Ready())
        self._standby.run()

    def _loop(self) -> None:
        bench, timeout_s = self._bench, 0.0
        if (child := self._starting) is not None:  # the thread that had the loop is blocked in it
            self._blocked[child], self._starting = math.inf, None
            child.announce()  # so that its timeout counts
        while self._supervised or self._children:
            for key, _ in bench.selector.select(None if timeout_s == math.inf else timeout_s):
                key.data()
            self._finish_ended()
            self._start_some()
            self._collect_exits()
            timeout_s = self._tend()
            if bench.reports:
                self._link.send(bench.reports)
                bench.reports.clear()
            if self._blocked and self._is_stuck():
                return  # the supervisor ends what is left, and starts another launcher

    def _tend(self) -> float:
        """Do what depends on time. Returns how long the loop may then wait."""
        timeout_s = min((child.tend() for child in list(self._bench.untended)), default=math.inf)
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
            self._bench.selector.unregister(self._link.socket)
            orders = [Abort(run_id) for run_id in (*self._unstarted, *self._children)]
        for order in orders:
            if isinstance(order, Launch):
                self._unstarted[order.id] = order
            elif isinstance(order, Abort):
                self._abort(order.id)

    def _abort(self, run_id: int) -> None:
        child = self._children.get(run_id)
        if self._unstarted.pop(run_id, None) is not None:
            self._bench.reports.append(Finished(run_id, "failed", ABORTED))
        elif child and not (child.aborted or child.condemned or child in self._ended):
            child.aborted = True
            if child in self._blocked:
                self._blocked[child] = time.monotonic()
            else:
                self._condemn(child)

    def _condemn(self, child: Child) -> None:
        from schedsup_actors.system.processes import ProcessSet, Reaper

        assert child.process is not None
        self._lingering.discard(child)
        child.condemned = True
        self._reaper = self._reaper or Reaper(self._link.setup.kill_after_ms / 1000)
        target = ProcessSet(child.launch.ticket, child.process.pid)
        self._reaper.end(target, partial(self._hand_to_loop, self._gone, child))

    def _hand_to_loop(self, queue: deque[Child], child: Child) -> None:
        queue.append(child)
        with suppress(BlockingIOError):
            self._doorbell.send(b"!")

    def _kill_blocked(self) -> None:
        from schedsup_actors.system.processes import kill_forks

        spared = [child for child in self._blocked if not child.aborted]
        kill_forks([child.stdout for child in self._blocked if child.aborted] if spared else None)

    def _is_stuck(self) -> bool:
        if self._unstarted or len(self._blocked) < len(self._children):
            return False
        return max(self._blocked.values()) < time.monotonic() - MAX_UNBLOCKING_S

    def _start_some(self) -> None:
        for _ in range(min(SPAWN_SLICE, len(self._unstarted))):
            run_id, launch = self._unstarted.popitem(last=False)
            child = self._children[run_id] = self._child(launch)
            if child.open_pipes():
                self._starting = child
                try:
                    self._standby.call(child.start)
                except Superseded:
                    self._hand_to_loop(self._unblocked, child)
                    raise
                self._starting = None
            self._on_started(child)

    def _child(self, launch: Launch) -> Child:
        if type(launch.job.runner) is not Agent:
            return Child(launch, self._bench)
        from schedsup_actors.worker.agent_run import AgentChild

        return AgentChild(launch, self._bench)

    def _on_started(self, child: Child) -> None:
        was_blocked = self._blocked.pop(child, None) is not None
        child.on_started()
        if child.process is None:
            self._ended[child] = None
            return
        pid = child.process.pid
        self._leaders[pid] = child
        if child.aborted:
            self._condemn(child)
        if was_blocked and pid in self._early_exits:
            self._on_exit(pid, self._early_exits.pop(pid))

    def _on_exit(self, pid: int, exit_code: int) -> None:
        if (child := self._leaders.pop(pid, None)) and child.process:
            child.process.returncode = exit_code
            if not child.condemned:
                self._lingering.add(child)
        elif self._blocked:
            self._early_exits[pid] = exit_code

    def _collect_exits(self) -> None:
        while self._unblocked:
            self._on_started(self._unblocked.popleft())
        if not self._blocked:
            self._early_exits.clear()
        while self._gone:
            self._ended[self._gone.popleft()] = None
        for pid, exit_code in system.exits(self._leaders):
            self._on_exit(pid, exit_code)
        for child in list(self._lingering):
            if child.detaches or child.group_is_empty():
                self._lingering.remove(child)
                self._ended[child] = None
            elif child.launch.job.prompt is not None:
                self._condemn(child)  # what an agent leaves behind is not waited for

    def _finish_ended(self) -> None:
        for child in self._ended:
            del self._children[child.launch.id]
            child.finish()
        self._ended.clear()


if __name__ == "__main__":
    # Under an init that does not reap, a zombie would keep its group from emptying.
    adopt_orphans(True)
    Launcher(Link()).serve()
