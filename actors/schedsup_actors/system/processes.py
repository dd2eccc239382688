"""Finding and ending all of a run's processes.

They are its process group, whatever carries its ticket in its environment, and the descendants of
both. A process that has left the group and the tree, and has also cleared its environment, escapes.
A group is signalled as a whole, which no fork can outrun, once it is known to be the run's.
On Windows the leader stands in for the group, and TERM is as final as KILL.
"""

import errno
import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from schedsup_actors.model.wire import DETACHES_VARIABLE, OWNER_VARIABLE, TICKET_VARIABLE

POLL_S = 0.01
RESCAN_S = 0.5
# A process that forks and exits is gone before a long list has been worked through. So a scan ends
# with up to this many looks at only the newest few.
MAX_LAST_LOOKS = 16
NEWEST = 3
# psutil derives a start time from the boot time, which is in whole seconds.
_START_TOLERANCE_MS = 2000
# A scan that cannot look must not pass for one that has found nothing.
_OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)


@dataclass(eq=False)
class ProcessSet:
    """The processes to be ended together: whatever matches any of the fields that are given."""

    ticket: str | None = None
    group: int | None = None
    former_group: int | None = None  # its ID may be a stranger's by now, so a member must prove it
    workers_of: str | None = None  # an engine's workers themselves, not what they started
    runs_of: str | None = None  # every run of an engine
    forks_of: int | None = None  # what this worker has forked, and has not become a command yet
    _found: set[psutil.Process] = field(default_factory=set)
    _groups: set[int] = field(default_factory=set)
    _kill_at_s: float | None = None
    _empty_scans: int = 0

    def __post_init__(self) -> None:
        if self.group is not None:
            self._groups.add(self.group)

    def _signal_groups(self, name: str | None, groups: Iterable[int] | None = None) -> None:
        """Forgets each that is empty, as its ID is free for reuse. None only does that."""
        if sys.platform == "win32":
            return
        for group in list(filter(_is_signalled_whole, self._groups if groups is None else groups)):
            try:
                os.killpg(group, signal.Signals[name] if name else 0)
            except ProcessLookupError:
                self._groups.discard(group)
            except PermissionError:  # all its members are another user's
                pass


def _is_signalled_whole(group: int) -> bool:
    """To `killpg`, 0 is the caller's own group, and 1 is every process."""
    return sys.platform != "win32" and group > 1 and group != os.getpgrp()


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


def kill_forks(stdouts: Collection[int] | None) -> None:
    """Kill this process's forks that have not reached their exec: all, or those with these pipes.

    Only Linux shows which pipe a process has.
    """
    with suppress(OSError, psutil.Error):
        own = psutil.Process()
        wanted = {os.fstat(pipe).st_ino for pipe in stdouts or ()}
        for child in own.children():
            with suppress(OSError, psutil.Error):
                if child.cmdline() == own.cmdline() and (
                    stdouts is None or Path(f"/proc/{child.pid}/fd/1").stat().st_ino in wanted
                ):
                    child.kill()


def has_survivors(target: ProcessSet) -> bool:
    return bool(_scan().find(target))


class _Scan:
    """A snapshot of every process, indexed once for all targets."""

    def __init__(self) -> None:
        self.groups: dict[int, int] = {}  # by process ID
        self._by: defaultdict[tuple[str, object], list[psutil.Process]] = defaultdict(list)
        self._parents: dict[int, int] = {}
        self._seen = {os.getpid(), *psutil.pids()}
        self._blank: set[int] = set()  # with no environment, as in the middle of an exec
        self._index_all(self._seen - {os.getpid()})
        self._blank.clear()
        for _ in range(MAX_LAST_LOOKS):
            if not (new := set(psutil.pids()) - self._seen | self._blank):
                break
            self._seen |= new
            self._blank.clear()
            self._index_all(sorted(new)[-NEWEST:])

    def _index_all(self, pids: Iterable[int]) -> None:
        for pid in sorted(pids, reverse=True):
            try:
                with suppress(psutil.Error):
                    self._index(psutil.Process(pid))
            except OSError as error:
                if error.errno in _OUT_OF_DESCRIPTORS:
                    raise

    def _index(self, process: psutil.Process) -> None:
        with process.oneshot():
            if not _is_alive(process):
                return
            parent = self._parents[process.pid] = process.ppid()
            self._by["parent", parent].append(process)
        if sys.platform != "win32":
            group = self.groups[process.pid] = os.getpgid(process.pid)
            self._by["group", group].append(process)
        self._index_environment(process)

    def _index_environment(self, process: psutil.Process) -> None:
        environment = process.environ()
        if not environment:
            self._blank.add(process.pid)
        for name in (TICKET_VARIABLE, OWNER_VARIABLE):
            if name in environment:
                self._by[name, environment[name]].append(process)
        if OWNER_VARIABLE in environment and sys.platform != "win32":
            self._by["worker", os.getsid(process.pid)].append(process)
        ticket = environment.get(TICKET_VARIABLE)
        if ticket and not (DETACHES_VARIABLE in environment and _is_left_behind(process.pid)):
            self._by["engine", ticket.partition("-")[0]].append(process)

    def groups_of(self, found: set[psutil.Process], target: ProcessSet) -> set[int]:
        """Those in which no stranger is seen. A run's process may have been put in another's."""
        if target.workers_of is not None:
            return set()
        return {
            group
            for group in {self.groups.get(process.pid, 0) for process in found}
            if _is_signalled_whole(group)
            and (
                group == target.former_group
                or not any(map(_is_alive, set(self._by["group", group]) - found))
            )
        }

    def depth(self, process: psutil.Process) -> float:
        ancestors: set[int] = set()
        pid = process.pid
        while (pid := self._parents.get(pid, 0)) and pid not in ancestors:
            ancestors.add(pid)
        return len(ancestors)

    def find(self, target: ProcessSet) -> set[psutil.Process]:
        if target.workers_of is not None:
            return set(self._by[OWNER_VARIABLE, target.workers_of])
        found: set[psutil.Process] = set()
        todo = [
            *filter(_is_alive, target._found),
            *self._by[TICKET_VARIABLE, target.ticket],
            *(member for group in target._groups for member in self._by["group", group]),
            *self._by["worker", target.forks_of],
            *self._by["engine", target.runs_of],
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

    def find(self, target: ProcessSet) -> set[psutil.Process]:
        return set(filter(_is_alive, super().find(target)))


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


def _is_left_behind(pid: int) -> bool:
    """Whether it has outlived the shell of its run, or has left that shell's group."""
    if sys.platform == "win32":
        return False
    group = os.getpgid(pid)
    try:
        return group == os.getsid(pid) or not _is_alive(psutil.Process(group))
    except psutil.NoSuchProcess:
        return True


def _scan_with_groups_stopped(targets: list[ProcessSet]) -> _Scan:
    """Groups are stopped for the first scan and the last, so that none of their members is missed.

    One that still seems empty then has only zombies.
    """
    stopped = [target for target in targets if not target._found]
    for target in targets:
        target._signal_groups(None if target._found else "SIGSTOP")
    try:
        return _scan()
    finally:
        for target in stopped:
            target._signal_groups("SIGCONT")


def _send(target: ProcessSet, scan: _Scan, *, kill: bool) -> None:
    """Signal each process once, with its group if that is the run's."""
    whole = set(filter(_is_signalled_whole, target._groups))
    unsent, names = set(whole), ["SIGKILL"] if kill else ["SIGTERM", "SIGCONT"]
    # Parents first, or a script would go on to its next step when its child ends.
    for process in sorted(target._found, key=scan.depth):
        if (group := scan.groups.get(process.pid, 0)) in unsent:
            unsent.remove(group)
            for name in names:
                target._signal_groups(name, [group])
        elif group not in whole:
            with suppress(psutil.Error):
                if kill:
                    process.kill()
                else:
                    process.terminate()
                    process.resume()
    for name in names:
        target._signal_groups(name, unsent)


def _signal_round(targets: list[ProcessSet], grace_s: float) -> list[ProcessSet]:
    """Scan, and send TERM to what is new or KILL to what is overdue. Returns those not gone."""
    scan, now_s = _scan_with_groups_stopped(targets), time.monotonic()
    for target in targets:
        found = target._found = scan.find(target)
        target._groups |= scan.groups_of(found, target)
        first = target._kill_at_s is None
        if target._kill_at_s is None:
            target._kill_at_s = now_s + grace_s
        if now_s >= target._kill_at_s:
            _send(target, scan, kill=True)
        elif first or (found and target._empty_scans):  # later ones may be a trap's clean-up
            _send(target, scan, kill=False)
        target._empty_scans = 0 if found else target._empty_scans + 1
    # One scan can miss a process that is in the middle of a fork or an exec.
    return [target for target in targets if target._empty_scans < 2]


def _wait_for_change(targets: list[ProcessSet], interrupted: Callable[[], bool]) -> None:
    """Watch the known processes, which costs far less than a scan."""
    now_s = time.monotonic()
    kills_s = [v._kill_at_s for v in targets if v._kill_at_s and v._kill_at_s > now_s]
    until_s = min([now_s + RESCAN_S, *kills_s])
    while time.monotonic() < until_s and not interrupted():
        if not all(target._found for target in targets):
            return
        time.sleep(POLL_S)
        for target in targets:
            target._signal_groups(None)
        if not all(any(map(_is_alive, target._found)) for target in targets):
            return


def _advance(
    targets: list[ProcessSet], grace_s: float, interrupted: Callable[[], bool]
) -> list[ProcessSet]:
    """Signal a new target at once, and others after a change. Returns those that are not gone."""
    try:
        _wait_for_change(targets, interrupted)
        return _signal_round(targets, grace_s)
    except OSError as error:
        if error.errno not in _OUT_OF_DESCRIPTORS:
            raise
    time.sleep(POLL_S)
    return targets


def end_all(targets: Iterable[ProcessSet], grace_s: float) -> None:
    """TERM, then KILL after the grace; returns once none is left."""
    left = list(targets)
    while left:
        left = _advance(left, grace_s, lambda: False)


class Reaper:
    """Ends process sets on a thread of its own, many to a scan, and calls back from there."""

    def __init__(self, grace_s: float) -> None:
        self._grace_s = grace_s
        self._arrivals: dict[ProcessSet, Callable[[], object]] = {}  # changed under the lock
        self._lock = threading.Lock()
        self._callbacks: dict[ProcessSet, Callable[[], object]] = {}
        self._working = False
        self._next_turn_s = 0.0

    def end(self, target: ProcessSet, when_gone: Callable[[], object]) -> None:
        """Follow it with `work_without_thread`."""
        with self._lock:
            self._arrivals[target] = when_gone
            self._start_thread()

    def work_without_thread(self) -> bool:
        """At the limit on processes the caller must do the work, and call again if this is True."""
        with self._lock:
            if self._working or not self._collect() or self._start_thread():
                return False
        if time.monotonic() >= self._next_turn_s:
            self._turn(lambda: True)
            self._next_turn_s = time.monotonic() + POLL_S
        return True

    def _start_thread(self) -> bool:
        if not self._working:
            with suppress(RuntimeError):
                threading.Thread(target=self._work, name="reaper", daemon=True).start()
                self._working = True
        return self._working

    def _work(self) -> None:
        while True:
            with self._lock:
                self._working = self._collect()
                if not self._working:
                    return
            self._turn(lambda: bool(self._arrivals))

    def _turn(self, interrupted: Callable[[], bool]) -> None:
        left = _advance(list(self._callbacks), self._grace_s, interrupted)
        for target in self._callbacks.keys() - left:
            self._callbacks.pop(target)()

    def _collect(self) -> bool:
        self._callbacks |= self._arrivals
        self._arrivals.clear()
        return bool(self._callbacks)
