"""The supervisor's side of one Python worker: its batch, and the tokens for it."""

import math
import socket
import sys
import time
from collections import deque
from collections.abc import Callable

import trio
from msgspec.structs import replace

from schedsup_actors.model.jobs import Job, Pairs, Place, Python
from schedsup_actors.model.wire import Finished, Imported, Launch, Ready, Report, Started
from schedsup_actors.pools.template import ForkedProcess, Template
from schedsup_actors.pools.user_relay import UserRelay
from schedsup_actors.pools.worker_process import PoolContext, WorkerProcess
from schedsup_actors.worker.batch_marks import MAX_BATCH, clear, share_marks
from schedsup_actors.worker.early_orders import seconds_until
from schedsup_actors.worker.link import take_tokens
from schedsup_actors.worker.platform import system
from schedsup_actors.worker.python_env import start_variables

# Runs that take longer than this, on average, are waiting for something: more workers would help.
SLOW_RUN_S = 0.002
POLL_S = 0.001

# Modules read the environment as they are imported, so a worker serves only one, and one user.
# The last says whether its runs have a prompt.
GroupKey = tuple[Pairs, tuple[str, ...], str | None, bool]


def group_key(job: Job) -> GroupKey:
    place = job.place
    assert isinstance(job.runner, Python)
    variables = place.env and start_variables(place)
    return variables, job.runner.path, place.user, job.prompt is not None


def can_fork(key: GroupKey) -> bool:
    """Not for a `user`: as root, a template would import what that user names, and as that user,
    it would tell root which processes to signal."""
    return sys.platform == "linux" and key[2] is None


class PythonWorker:
    def __init__(
        self,
        kind: str,
        context: PoolContext,
        key: GroupKey,
        place: Place,
        preload: tuple[Python, ...],
        template: Template | None,
        *,
        is_of_few: bool,
    ) -> None:
        self.group_key = key
        self.preloading = bool(preload)
        self.ready = trio.Event()
        self.batch: deque[Launch] = deque()  # the first is running, or about to
        self.started_s: float | None = None  # when the first was reported as started
        self.retired = False  # it gets no more runs, and its death is no surprise
        self.outdated = False  # it has code from before a reload
        self.forked: ForkedProcess | None = None
        self.imported: list[str] | None = None  # until the pool has noted them
        self.aborted: int | None = None
        self.ended = trio.Event()  # no process of the aborted run is left
        # The end of its last run, held back until that run's processes are gone.
        self.last: tuple[Launch, Finished] | None = None
        self.since_s = trio.current_time()  # of this batch, or of being idle
        self._finished = 0
        self._slow = False
        self._first: Started | None = None  # of a batch: the rest have the same process
        variables, _, user, private = key
        trusted = user is None

        def fork(sockets: list[socket.socket]) -> ForkedProcess:
            assert template is not None
            self.forked = template.fork(sockets)
            return self.forked

        self._exit_socket, theirs = system.socket_pair()
        try:
            with theirs:
                # The many that a pool grows by are for slow runs, which come one at a time.
                self._marks = share_marks(self._exit_socket) if trusted and is_of_few else None
                self.process = WorkerProcess(
                    kind, context, [theirs], dict(variables), trusted, fork if template else None
                )
        except BaseException:
            self._exit_socket.close()
            raise
        self.relay = None if trusted else UserRelay(context.setup, self.process.pid)
        setup = replace(context.setup, place=place, preload=preload, private=private)
        setup = replace(setup, has_marks=self._marks is not None, large_pipes=is_of_few)
        self.process.send([replace(setup, reports_imports=can_fork(key))])

    @property
    def is_idle(self) -> bool:
        return not self.batch and not self.retired and self.ready.is_set()

    @property
    def batch_size(self) -> int:
        return 1 if self._slow or self.relay else MAX_BATCH

    def is_slow(self, now_s: float) -> bool:
        if not self.batch or now_s < self.since_s:
            return False
        return self._slow or now_s - self.since_s > SLOW_RUN_S * (self._finished + 2)

    def give(self, launches: list[Launch]) -> None:
        self.batch.extend(launches)
        self.since_s = trio.current_time() + seconds_until(launches[-1].not_before_ms)
        self._finished = 0
        if self._marks is not None and len(launches) > 1:
            clear(self._marks)
        self.process.ask(launches, tokens=len(launches) - 1)

    def withdraw(self) -> list[Launch]:
        """Take back the runs that it has not begun, in their order."""
        tokens = take_tokens(self.process.tokens, MAX_BATCH)
        return [self.batch.pop() for _ in range(tokens)][::-1]

    def take(
        self, reports: list[Report], note_speed: Callable[[Launch, bool], None] = lambda *_: None
    ) -> list[Report]:
        """Follow its progress. Returns the reports that admission may have now."""
        passed: list[Report] = []
        self._read_marks(passed, note_speed)
        for report in reports:
            if self.started_s is None:
                self._read_marks(passed, note_speed)
            if type(report) is Finished:
                launch = self.batch.popleft()
                self.started_s = None
                self._finished += 1
                self._slow = (report.duration_ms or 0) > SLOW_RUN_S * 1000
                note_speed(launch, self._slow)
                if report.spent or self.aborted == report.id:
                    self.retired, self.last = True, (launch, report)
                    continue
            elif type(report) is Started:
                self.started_s, self._first = time.monotonic(), report
            elif type(report) is Ready:
                self.ready.set()
                continue
            elif type(report) is Imported:
                self.imported = [*(self.imported or ()), *report.modules]
                continue
            passed.append(report)
        self._read_marks(passed, note_speed)
        if not self.batch:
            self.since_s = trio.current_time()
        return passed

    @property
    def poll_s(self) -> float:
        """How soon to look at its marks, if no report comes."""
        is_moving = len(self.batch) > (self.started_s is not None)
        return POLL_S if self._marks is not None and self._finished and is_moving else math.inf

    def _read_marks(self, passed: list[Report], note_speed: Callable[[Launch, bool], None]) -> None:
        marks, first, batch = self._marks, self._first, self.batch
        if marks is None or first is None or not self._finished:
            return
        quick = None
        for mark in marks[self._finished : self._finished + len(batch)]:
            if mark and self.started_s is None:
                passed.append(Started(batch[0].id, mark >> 1, first.pid, first.pid_ms))
            if not mark & 1:
                self.started_s = self.started_s or (time.monotonic() if mark else None)
                break
            quick, self.started_s = batch.popleft(), None
            self._finished += 1
            passed.append(Finished(quick.id, "completed", None, None, 0))
        if quick is not None:
            self._slow = False
            note_speed(quick, False)

    def hang_up(self) -> None:
        self.retired = True
        self._exit_socket.close()
        self.process.hang_up()

    def close(self) -> None:
        self._exit_socket.close()
        if self.relay is not None:
            self.relay.close()
