"""The supervisor's handle on one worker process, and what its pools share."""

import errno
import math
import os
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

import trio
from msgspec import DecodeError

from schedsup_actors.channels import Wakeup
from schedsup_actors.log import Log
from schedsup_actors.model.errors import SchedsupError
from schedsup_actors.model.messages import Reports
from schedsup_actors.model.wire import (
    OWNER_VARIABLE,
    Finished,
    Launch,
    Order,
    Report,
    Setup,
    frame,
    report_deframer,
)
from schedsup_actors.pools.app_hosts import Hosts
from schedsup_actors.supervision import RestartIntensity
from schedsup_actors.system.threads import RETRY_S
from schedsup_actors.worker.platform import system

if TYPE_CHECKING:
    from schedsup_actors.system.processes import Reaper

# What a worker must not pass on to jobs: schedsup's credentials, and the marks of an outer run.
_WITHHELD = frozenset(
    f"SCHEDSUP_{name}"
    for name in (
        *("TOKEN", "DASHBOARD_TOKEN", "DATABASE_URL", "RUN_TOKEN"),
        *("TICKET", "MODE", "MODEL", "THINKING", "SCOPE", "DETACHES", "PAYLOAD"),
    )
)
EXIT_MARGIN_S = 1.0
SPAWN_PAUSE_S = 1.0
# A worker that owes an answer is passed over, then shown in health, and at last killed.
LATE_S = 0.2
UNHEALTHY_S = 1.0
MAX_STOPPED_S = 5.0  # by a signal
MAX_SILENT_S = 20.0  # for any other reason, which may be no more than a slow disk
MAX_FRAME_BYTES = 256 * 1024 * 1024  # far more than a launcher reads from its pipes in one turn

T = TypeVar("T")


def unstartable(run_id: int) -> Finished:
    """The end of a run for which there is no worker, and none can be started."""
    return Finished(run_id, "failed", "spawn_failed")


def lost(launch: Launch) -> Finished:
    """The end of a run that may have started in a worker that is gone."""
    return Finished(launch.id, "indeterminate", "worker_lost")


class BadEnvironment(Exception):
    """No process can start with a session's `env`. The message quotes none of it."""


class ProtocolError(Exception):
    """A worker sent a report that no worker would, so a job has written to its socket."""


class Process(Protocol):
    """A `Popen`, or a process that is forked from a template."""

    pid: int

    def poll(self) -> int | None: ...

    def send_signal(self, sig: int) -> None: ...

    def kill(self) -> None: ...


@dataclass(eq=False)
class PoolContext:
    """What the pools of one engine share: how to spawn workers, report, and end processes."""

    _owner: str
    setup: Setup
    nursery: trio.Nursery
    _admission: trio.abc.SendChannel[Reports]
    log: Log
    before_spawn: Callable[[], None]
    app_hosts: Hosts | None = None

    def __post_init__(self) -> None:
        self.processes: set[WorkerProcess] = set()
        self.environment = {k: v for k, v in os.environ.items() if k not in _WITHHELD}
        self.environment[OWNER_VARIABLE] = self._owner
        self.output_bytes = 0  # kept since the last sweep
        self.shortage: str | None = None  # why the host has no room for a worker that runs need
        self._reaper: Reaper | None = None
        self._failed_starts = RestartIntensity(restarts=20, period_s=10)
        self._no_spawn_until_s: dict[str, float] = {}  # by kind

    def spawn(self, kind: str, start: Callable[[], T]) -> T | None:
        """None if the host is out of processes or descriptors, which must not end other runs."""
        if trio.current_time() < self._no_spawn_until_s.get(kind, -math.inf):
            return None
        try:
            return start()
        except OSError as error:
            self.pause_spawning(kind, error)
            return None

    def pause_spawning(self, kind: str, error: OSError) -> None:
        self.note_no_start(kind, error)
        self._no_spawn_until_s[kind] = trio.current_time() + SPAWN_PAUSE_S

    def note_no_start(self, kind: str, error: Exception) -> None:
        self.log.error("actor.restarted", actor=kind, error=f"cannot start a worker: {error}")

    @property
    def problem(self) -> str | None:
        silent = (process for process in self.processes if process.silent_s >= UNHEALTHY_S)
        return next((f"a {process.kind} worker does not answer" for process in silent), None)

    def forget(self, process: "WorkerProcess") -> None:
        self.processes.discard(process)
        if process.pid:  # it has none if it could not be forked
            self._no_spawn_until_s.clear()  # what it held is free

    async def report(self, reports: list[Report]) -> None:
        for report in reports:
            if type(report) is Finished and (report.kept_bytes or report.lost_bytes):
                self.output_bytes += report.kept_bytes
                if report.lost_bytes:
                    self.log.warning("output.lost", id=str(report.id), bytes=report.lost_bytes)
        if reports:
            await self._admission.send(Reports(reports))

    def report_soon(self, reports: list[Report]) -> None:
        self.nursery.start_soon(self.report, reports)

    async def end(self, ticket: str | None, group: int | None, forks_of: int | None = None) -> None:
        """Returns once none of a run's processes is left."""
        from schedsup_actors.system.processes import ProcessSet, Reaper

        gone, token = trio.Event(), trio.lowlevel.current_trio_token()

        def when_gone() -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(gone.set)

        self._reaper = self._reaper or Reaper(self.setup.kill_after_ms / 1000)
        self._reaper.end(ProcessSet(ticket, group, forks_of=forks_of), when_gone)
        while not gone.is_set() and self._reaper.work_without_thread():
            await trio.sleep(RETRY_S)
        await gone.wait()

    def on_exit(self, process: "WorkerProcess", *, ready: bool) -> None:
        """A job can kill its worker at will, so only workers that cannot even start escalate."""
        self.log.error("actor.restarted", actor=process.kind, exit_code=process.exit_code)
        if not ready and not self._failed_starts.allows_another():
            raise SchedsupError(
                f"{process.kind} workers keep dying as they start", code="no_worker"
            )


class WorkerProcess:
    """A worker takes a token for a launch. To take that token first is to withdraw the launch."""

    def __init__(
        self,
        kind: str,
        context: PoolContext,
        shared: Sequence[socket.socket] = (),
        variables: Mapping[str, str] = {},
        shares_tokens: bool = True,
        fork: Callable[[list[socket.socket]], Process] | None = None,
    ) -> None:
        context.before_spawn()
        self.kind = kind
        self.exit_code: int | None = None
        self.broke_protocol = False
        self._context = context
        self._outgoing = bytearray()
        self._unsent = Wakeup()
        self.silent_s = 0.0  # for how long it has owed an answer
        self._owes_answer = False
        self._asked = Wakeup()
        self._listening = False
        self._heard = 0
        with ExitStack() as opened:
            self._token_sender, self.tokens = map(opened.enter_context, system.socket_pair())
            self.tokens.setblocking(False)
            self._connection = opened.enter_context(closing(system.Connection()))
            self._link = self._connection.ours
            self._link.setblocking(False)
            sockets = [self._connection.theirs, *shared, *([self.tokens] if shares_tokens else [])]
            if fork is None:
                started = start_process(kind, context.environment, variables, sockets)
                self._process: Process = started
                self._connection.hand_to(started)
            else:
                self._process = fork(sockets)
                self._connection.theirs.close()
            self._sockets = opened.pop_all()
        context.processes.add(self)

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, orders: Sequence[Order]) -> None:
        """Never waits. What is unsent is bounded by `max_running`."""
        self._outgoing += frame(orders)
        self._flush()
        if self._outgoing:
            self._unsent.set()

    def ask(self, orders: Sequence[Order], tokens: int = 0) -> None:
        """Send orders that it must answer, after their tokens."""
        if tokens:
            self._token_sender.send(bytes(tokens))
        self.send(orders)
        self.expect_answer()

    def _flush(self) -> None:
        try:
            del self._outgoing[: self._link.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:  # it has died, which its reports will show
            self._outgoing.clear()

    async def _keep_sending(self) -> None:
        while True:
            await self._unsent.wait()
            while self._outgoing:
                await trio.lowlevel.wait_writable(self._link)
                self._flush()

    def expect_answer(self) -> None:
        """If it reports nothing from now on, it is killed, and `read_reports` returns."""
        self._owes_answer = True
        self._asked.set()

    async def _keep_watch(self, when_late: Callable[[], None]) -> None:
        """Silence is counted in steps, so a pause of the whole machine counts for one."""
        while True:
            await self._asked.wait()
            while self._owes_answer:
                heard = self._heard
                await trio.sleep(LATE_S)
                if self._heard != heard or not self._listening:
                    continue
                self.silent_s += LATE_S
                when_late()
                is_stopped = self.silent_s > MAX_STOPPED_S and self._is_stopped()
                if is_stopped or self.silent_s > MAX_SILENT_S:
                    self._process.kill()
                    self.hang_up()
                    return

    def _is_stopped(self) -> bool:
        with suppress(OSError):
            from schedsup_actors.system.processes import is_stopped

            return is_stopped(self.pid)
        return False

    async def read_reports(
        self,
        take: Callable[[list[Report]], Awaitable[None]],
        when_late: Callable[[], None] = lambda: None,
        poll_s: Callable[[], float] = lambda: math.inf,
    ) -> None:
        """Pass on its reports until it dies, falls silent, or makes no sense. After `poll_s`
        without any, `take` is given none."""
        deframer = report_deframer()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_sending)
            nursery.start_soon(self._keep_watch, when_late)
            try:
                while (data := await self._receive(poll_s())) != b"":
                    await take([] if data is None else deframer.feed(data))
                    if deframer.pending_bytes > MAX_FRAME_BYTES:
                        raise ProtocolError
            except (ProtocolError, DecodeError, UnicodeError):
                self.broke_protocol = True
            nursery.cancel_scope.cancel()

    async def _receive(self, timeout_s: float) -> bytes | None:
        self._listening = True
        with trio.move_on_after(timeout_s) as waiting:
            await trio.lowlevel.wait_readable(self._link)
        if waiting.cancelled_caught:
            return None
        self._listening = self._owes_answer = False
        self._heard += 1
        self.silent_s = 0.0
        try:
            return self._link.recv(1 << 16)
        except ConnectionError:
            return b""

    def hang_up(self) -> None:
        """A worker that loses its supervisor ends its runs, and exits."""
        self._connection.hang_up()

    async def wait_or_kill(self, patience_s: float = 0) -> None:
        """Wait for it to exit, and kill it when patience runs out."""
        self.hang_up()
        system.resume(self._process.send_signal)
        deadline_s = trio.current_time() + patience_s
        while (exit_code := self._process.poll()) is None:
            if trio.current_time() >= deadline_s:
                self._process.kill()
            await trio.sleep(0.002)
        self.exit_code = exit_code
        self._sockets.close()
        self._context.forget(self)


def start_process(
    kind: str, base: dict[str, str], variables: Mapping[str, str], sockets: list[socket.socket]
) -> subprocess.Popen[bytes]:
    numbers = [str(inherited.fileno()) for inherited in sockets]
    argv = [sys.executable, "-P", "-m", f"schedsup_actors.worker.{kind}", *numbers]
    try:
        return system.start_worker(argv, base | dict(variables), sockets)
    except (UnicodeEncodeError, OSError) as error:
        if variables and isinstance(error, UnicodeEncodeError):
            raise BadEnvironment(f"its env cannot be written in {error.encoding}") from None
        if variables and isinstance(error, OSError) and error.errno == errno.E2BIG:
            raise BadEnvironment("its env is too large") from None
        raise
