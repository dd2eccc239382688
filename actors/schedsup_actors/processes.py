"""Finding and ending all of a run's processes.

They are its process group, whatever carries its ticket in its environment, and the descendants of
both. A process that has left the group and the tree, and has also cleared its environment, escapes.
On Windows the leader stands in for the group, and TERM is as final as KILL.
"""

import errno
import os
import queue
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from schedsup_actors.wire import OWNER_VARIABLE, TICKET_VARIABLE

POLL_S = 0.01
RESCAN_S = 0.5
# psutil derives a start time from the boot time, which is in whole seconds.
_START_TOLERANCE_MS = 2000
# Out of descriptors. A scan that cannot look must not pass for one that has found nothing.
_BLIND = (errno.EMFILE, errno.ENFILE)


@dataclass(eq=False)
class Victim:
    ticket: str | None = None
    group: int | None = None
    workers_of: str | None = None  # an engine's workers themselves, not what they started
    runs_of: str | None = None  # every run of an engine
    _found: set[psutil.Process] = field(default_factory=set)
    _kill_at_s: float | None = None
    _empty_scans: int = 0


def started_at(pid: int, at_ms: int) -> bool:
    """Whether `pid` is still the process that was started then, and not a later stranger."""
    try:
        return abs(psutil.Process(pid).create_time() * 1000 - at_ms) < _START_TOLERANCE_MS
    except psutil.Error:
        return False


def is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def has_survivors(victim: Victim) -> bool:
    return bool(_scan().find(victim))


class _Scan:
    """One look at every process, shared by all victims."""

    def __init__(self) -> None:
        self._by: defaultdict[tuple[str, object], list[psutil.Process]] = defaultdict(list)
        self._parents: dict[int, int] = {}
        for pid in psutil.pids():
            if pid != os.getpid():
                try:
                    with suppress(psutil.Error):
                        self._index(psutil.Process(pid))
                except OSError as error:
                    if error.errno in _BLIND:
                        raise

    def _index(self, process: psutil.Process) -> None:
        with process.oneshot():
            if not _is_alive(process):
                return
            parent = self._parents[process.pid] = process.ppid()
            self._by["parent", parent].append(process)
        if sys.platform != "win32":
            self._by["group", os.getpgid(process.pid)].append(process)
        self._index_environment(process)

    def _index_environment(self, process: psutil.Process) -> None:
        environment = process.environ()
        for name in (TICKET_VARIABLE, OWNER_VARIABLE):
            if name in environment:
                self._by[name, environment[name]].append(process)
        if ticket := environment.get(TICKET_VARIABLE):
            self._by["engine", ticket.partition("-")[0]].append(process)

    def depth(self, process: psutil.Process) -> float:
        ancestors: set[int] = set()
        pid = process.pid
        while (pid := self._parents.get(pid, 0)) and pid not in ancestors:
            ancestors.add(pid)
        return len(ancestors)

    def find(self, victim: Victim) -> set[psutil.Process]:
        if victim.workers_of is not None:
            return set(self._by[OWNER_VARIABLE, victim.workers_of])
        found: set[psutil.Process] = set()
        todo = [
            *filter(_is_alive, victim._found),
            *self._by[TICKET_VARIABLE, victim.ticket],
            *self._by["group", victim.group],
            *self._by["engine", victim.runs_of],
        ]
        while todo:
            if (process := todo.pop()) not in found:
                found.add(process)
                todo += self._followers(process)
        return found

    def _followers(self, process: psutil.Process) -> list[psutil.Process]:
        return self._by["parent", process.pid] + self._by["group", process.pid]


class _TreeScan(_Scan):
    """For Windows, where to ask for one process's parent or status is to list them all.

    An orphan there also keeps its parent's ID, which is soon reused; `children` sees through that.
    """

    def _index(self, process: psutil.Process) -> None:
        self._by["group", process.pid].append(process)
        self._index_environment(process)

    def depth(self, process: psutil.Process) -> float:
        with suppress(psutil.Error):
            return process.create_time()  # a parent is older than its children
        return 0

    def _followers(self, process: psutil.Process) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [child for child in process.children() if child.pid != os.getpid()]
        return []

    def find(self, victim: Victim) -> set[psutil.Process]:
        return set(filter(_is_alive, super().find(victim)))


def _scan() -> _Scan:
    return _TreeScan() if sys.platform == "win32" else _Scan()


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A leader that has exited shows as a zombie while its other threads still run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def _strike(victims: list[Victim], grace_s: float) -> list[Victim]:
    """Scan, and send TERM to what is new or KILL to what is overdue. Returns who is not gone."""
    scan, now_s = _scan(), time.monotonic()
    for victim in victims:
        found = scan.find(victim)
        first = victim._kill_at_s is None
        if victim._kill_at_s is None:
            victim._kill_at_s = now_s + grace_s
        # Parents first, or a script would go on to its next step when its child ends.
        for process in sorted(found, key=scan.depth):
            with suppress(psutil.Error):
                if now_s >= victim._kill_at_s:
                    process.kill()
                elif first or victim._empty_scans:  # later ones may be a trap's clean-up
                    process.terminate()
                    process.resume()
        victim._found = found
        victim._empty_scans = 0 if found else victim._empty_scans + 1
    # One scan can miss a process that is in the middle of a fork or an exec.
    return [victim for victim in victims if victim._empty_scans < 2]


def _wait_for_change(victims: list[Victim], interrupted: Callable[[], bool]) -> None:
    """Watch the known processes, which costs far less than a scan."""
    now_s = time.monotonic()
    kills_s = [v._kill_at_s for v in victims if v._kill_at_s and v._kill_at_s > now_s]
    until_s = min([now_s + RESCAN_S, *kills_s])
    while time.monotonic() < until_s and not interrupted():
        if not all(any(map(_is_alive, victim._found)) for victim in victims):
            return
        time.sleep(POLL_S)


def _pursue(victims: list[Victim], grace_s: float, interrupted: Callable[[], bool]) -> list[Victim]:
    """Strike a new victim at once, and others after a change. Returns who is not gone."""
    try:
        _wait_for_change(victims, interrupted)
        return _strike(victims, grace_s)
    except OSError as error:
        if error.errno not in _BLIND:
            raise
    time.sleep(POLL_S)
    return victims


def end_all(victims: Iterable[Victim], grace_s: float) -> None:
    """TERM, then KILL after the grace; returns once none is left."""
    left = list(victims)
    while left:
        left = _pursue(left, grace_s, lambda: False)


class Reaper:
    """Ends victims on a thread of its own, many to a scan, and calls back from there."""

    def __init__(self, grace_s: float) -> None:
        self._grace_s = grace_s
        self._arrivals: queue.SimpleQueue[tuple[Victim, Callable[[], object]]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._working = False

    def end(self, victim: Victim, when_gone: Callable[[], object]) -> None:
        with self._lock:
            self._arrivals.put((victim, when_gone))
            if not self._working:
                self._working = True
                threading.Thread(target=self._work, name="reaper", daemon=True).start()

    def _work(self) -> None:
        callbacks: dict[Victim, Callable[[], object]] = {}
        while self._collect(callbacks):
            left = _pursue(list(callbacks), self._grace_s, lambda: not self._arrivals.empty())
            for victim in callbacks.keys() - left:
                callbacks.pop(victim)()

    def _collect(self, callbacks: dict[Victim, Callable[[], object]]) -> bool:
        with self._lock:
            while not self._arrivals.empty():
                victim, when_gone = self._arrivals.get()
                callbacks[victim] = when_gone
            self._working = bool(callbacks)
            return self._working
