"""The worker that starts commands and reads their output, many at a time, on one thread."""

import selectors
import signal
from collections import OrderedDict, deque
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from schedsup_actors.jobs import Agent
from schedsup_actors.runners.child import Bench, Child
from schedsup_actors.runners.link import Link
from schedsup_actors.runners.orphans import adopt_orphans
from schedsup_actors.runners.system import system
from schedsup_actors.wire import ABORTED, Abort, Finished, Launch, Ready

if TYPE_CHECKING:
    from schedsup_actors.processes import Reaper

# Commands started between two looks at the pipes.
SPAWN_SLICE = 16
# The last member of a group may be another process's child, and then no signal tells of its exit.
GROUP_POLL_S = 0.1


class Launcher:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._bench = Bench(link.setup)
        self._unstarted: OrderedDict[int, Launch] = OrderedDict()
        self._children: dict[int, Child] = {}  # by run
        self._leaders: dict[int, Child] = {}  # by process ID, until the leader exits
        self._lingering: set[Child] = set()  # the leader has exited, its group has not
        self._gone: deque[Child] = deque()  # the reaper is done with them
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
        self._link.send([Ready()])
        while self._supervised or self._children:
            for key, _ in bench.selector.select(self._timeout_s()):
                key.data()
            self._start_some()
            self._collect_exits()
            if bench.paused and not bench.throttle.pause_s:
                while bench.paused:
                    pipe, callback = bench.paused.popitem()
                    bench.selector.register(pipe, selectors.EVENT_READ, callback)
            if bench.reports:
                self._link.send(bench.reports)
                bench.reports.clear()

    def _timeout_s(self) -> float | None:
        if self._unstarted:
            return 0
        if self._bench.paused:
            return min(self._bench.throttle.pause_s, GROUP_POLL_S)
        return GROUP_POLL_S if self._lingering else None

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
        if self._unstarted.pop(run_id, None) is not None:
            self._bench.reports.append(Finished(run_id, "failed", ABORTED))
        elif (child := self._children.get(run_id)) and not child.condemned:
            child.aborted = True
            self._condemn(child)

    def _condemn(self, child: Child) -> None:
        from schedsup_actors.processes import Reaper, Victim

        assert child.process is not None
        self._lingering.discard(child)
        child.condemned = True
        self._reaper = self._reaper or Reaper(self._link.setup.kill_after_ms / 1000)
        victim = Victim(child.launch.ticket, child.process.pid)
        self._reaper.end(victim, partial(self._on_gone, child))

    def _on_gone(self, child: Child) -> None:
        self._gone.append(child)
        with suppress(BlockingIOError):
            self._doorbell.send(b"!")

    def _start_some(self) -> None:
        for _ in range(min(SPAWN_SLICE, len(self._unstarted))):
            run_id, launch = self._unstarted.popitem(last=False)
            child = self._children[run_id] = self._child(launch)
            child.start()
            if child.process is None:
                self._finish(child)
            else:
                self._leaders[child.process.pid] = child

    def _child(self, launch: Launch) -> Child:
        if type(launch.job.runner) is not Agent:
            return Child(launch, self._bench)
        from schedsup_actors.runners.agents.child import AgentChild

        return AgentChild(launch, self._bench)

    def _collect_exits(self) -> None:
        gone = [self._gone.popleft() for _ in range(len(self._gone))]
        for pid, exit_code in system.exits(self._leaders):
            if (child := self._leaders.pop(pid, None)) and child.process:
                child.process.returncode = exit_code
                if not child.condemned:
                    self._lingering.add(child)
        for child in list(self._lingering):
            if child.group_is_empty():
                self._finish(child)
            elif child.launch.job.prompt is not None:
                self._condemn(child)  # what an agent leaves behind is not waited for
        for child in gone:
            self._finish(child)

    def _finish(self, child: Child) -> None:
        self._lingering.discard(child)
        del self._children[child.launch.id]
        child.finish()


if __name__ == "__main__":
    # Under an init that does not reap, a zombie would keep its group from emptying.
    adopt_orphans(True)
    Launcher(Link()).serve()
