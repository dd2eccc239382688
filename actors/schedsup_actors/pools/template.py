"""The supervisor's side of a template, and of the processes that are forked from it."""

import errno
import os
import signal
import socket
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import trio
from msgspec import msgpack

from schedsup_actors.channels import Wakeup
from schedsup_actors.model.wire import Fork, Preload, Reap, TemplateOrder
from schedsup_actors.pools.worker_process import PoolContext, start_process

LATE_S = 10.0  # then workers are started without it
MAX_SILENT_S = 60.0
MODULES_PER_ORDER = 500
_KILLED = -9


class _Stat(NamedTuple):
    started: bytes  # tells a process from a later one with its ID
    exit_code: int | None


def _stat(pid: int) -> _Stat | None:
    """None if there is no such process. The fields are in proc_pid_stat(5), from the third."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    has_exited = fields[0] == b"Z" and int(fields[17]) <= 1  # a zombie may still have threads
    return _Stat(fields[19], os.waitstatus_to_exitcode(int(fields[49])) if has_exited else None)


class ForkedProcess:
    """As much of `Popen` as a pool needs. Its template keeps its ID from reuse until `poll`."""

    def __init__(self, template: "Template") -> None:
        self.pid = 0  # until it is forked, and for good if that fails
        self.error: OSError | None = None
        self.answered = trio.Event()
        self.asked_s = trio.current_time()
        self._template = template
        self._started: bytes | None = None
        self._exit_code: int | None = None

    def take_answer(self, answer: int) -> None:
        if answer > 0:
            self.pid = answer
            self.poll()
        else:
            self.error = OSError(-answer, os.strerror(-answer))
            self._exited(_KILLED)
        self.answered.set()

    def poll(self) -> int | None:
        if self._exit_code is None and self.pid:
            with suppress(OSError):  # out of descriptors, for now
                stat = _stat(self.pid)
                if stat is None or self._started not in (None, stat.started):
                    self._exited(_KILLED)  # it has outlived its template, so the code is lost
                elif stat.exit_code is not None:
                    self._exited(stat.exit_code)
                else:
                    self._started = stat.started
        return self._exit_code

    def _exited(self, exit_code: int) -> None:
        self._exit_code = exit_code
        self._template.release(self)

    def send_signal(self, sig: int) -> None:
        if self.poll() is None and self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, sig)

    def kill(self) -> None:
        assert sys.platform != "win32"
        self.send_signal(signal.SIGKILL)


class Template:
    """A template process. It ends with the last of its forks."""

    def __init__(self, context: PoolContext, variables: Mapping[str, str]) -> None:
        assert sys.platform == "linux"
        context.before_spawn()
        self.is_open = True
        self.has_failed = False
        self._forks: set[ForkedProcess] = set()
        self._unanswered: deque[ForkedProcess] = deque()
        self._outgoing: deque[tuple[TemplateOrder, Sequence[socket.socket]]] = deque()
        self._unsent = Wakeup()
        self._scope = trio.CancelScope()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        try:
            with theirs:
                self._process = start_process("template", context.environment, variables, [theirs])
        except BaseException:
            self._control.close()
            raise
        self._control.setblocking(False)
        context.nursery.start_soon(self._run)

    @property
    def is_late(self) -> bool:
        return self._silent_s > LATE_S

    @property
    def _silent_s(self) -> float:
        return trio.current_time() - self._unanswered[0].asked_s if self._unanswered else 0

    def preload(self, modules: list[str], path: tuple[str, ...], packages: Iterable[str]) -> None:
        for start in range(0, len(modules), MODULES_PER_ORDER):
            self._send(Preload(modules[start : start + MODULES_PER_ORDER], path, list(packages)))

    def fork(self, sockets: Sequence[socket.socket]) -> ForkedProcess:
        with ExitStack() as opened:  # the order may be sent later
            copies = [opened.enter_context(each.dup()) for each in sockets]
            opened.pop_all()
        process = ForkedProcess(self)
        self._forks.add(process)
        self._unanswered.append(process)
        self._send(Fork(), copies)
        return process

    def release(self, process: ForkedProcess) -> None:
        self._forks.discard(process)
        if process.pid:
            self._send(Reap(process.pid))
        if not self._forks:
            self.is_open = False
            self._scope.deadline = trio.current_time() + LATE_S
            self._unsent.set()

    def _send(self, order: TemplateOrder, sockets: Sequence[socket.socket] = ()) -> None:
        self._outgoing.append((order, sockets))
        self._unsent.set()

    def _drop_first(self) -> None:
        for each in self._outgoing.popleft()[1]:
            each.close()

    async def _keep_sending(self) -> None:
        assert sys.platform == "linux"
        with suppress(OSError):
            while self.is_open or self._outgoing:
                if not self._outgoing:
                    await self._unsent.wait()
                    continue
                await trio.lowlevel.wait_writable(self._control)
                order, sockets = self._outgoing[0]
                with suppress(BlockingIOError):
                    numbers = [each.fileno() for each in sockets]
                    socket.send_fds(self._control, [msgpack.encode(order)], numbers)
                    self._drop_first()
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    async def _read_answers(self) -> None:
        while self._silent_s < MAX_SILENT_S:
            with trio.move_on_after(MAX_SILENT_S), suppress(BlockingIOError):
                await trio.lowlevel.wait_readable(self._control)
                if not (data := self._control.recv(16)):
                    return
                self._unanswered.popleft().take_answer(msgpack.decode(data, type=int))

    async def _run(self) -> None:
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._keep_sending)
                    with suppress(ConnectionError):
                        await self._read_answers()
                    nursery.cancel_scope.cancel()
        finally:
            self.has_failed, self.is_open = bool(self._unanswered), False
            self._process.kill()
            self._control.close()
            while self._outgoing:
                self._drop_first()
            while self._unanswered:  # one that was forked after all exits when it is hung up on
                self._unanswered.popleft().take_answer(-errno.ECHILD)
            with trio.CancelScope(shield=True):
                while self._process.poll() is None:
                    await trio.sleep(0.002)
