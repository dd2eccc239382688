"""Processes and pipes on Windows. `posix` says what each name is for."""

# ruff: noqa: E402  (the assertion has type checkers skip this file on other systems)
import sys

assert sys.platform == "win32"

import _thread
import _winapi
import msvcrt
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

from schedsup_actors.model.jobs import Command
from schedsup_actors.worker import polling

CAUGHT_SIGNALS = (signal.SIGINT, signal.SIGBREAK)
SPARE_SIGNAL = signal.SIGBREAK
# A hidden console of its own: no window opens, and no one else's Ctrl-C reaches it.
_FLAGS = subprocess.CREATE_NO_WINDOW
_PIPE_BYTES = 256 * 1024  # what a job can print between two polls


def _is_readable(pipe: int) -> bool:
    try:
        return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(pipe))[0])
    except BrokenPipeError:  # its end, which a read will show
        return True


Process = subprocess.Popen[bytes]
_pipes = polling.Pipes(_is_readable)
read = _pipes.read
readable = _pipes.readable
write = polling.write
exits = polling.exits
deaf_to_exits = nullcontext
input_pipe = os.pipe
signal_main_thread = _thread.interrupt_main


def output_pipe() -> tuple[int, int]:
    reading, writing = _winapi.CreatePipe(None, _PIPE_BYTES)
    return (
        msvcrt.open_osfhandle(reading, os.O_RDONLY | os.O_NOINHERIT),
        msvcrt.open_osfhandle(writing, os.O_WRONLY | os.O_NOINHERIT),
    )


def socket_pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()
    for end in ends:  # they are TCP here, which would hold small messages back
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return ends


class Selector(polling.Selector):
    def __init__(self) -> None:
        super().__init__(_pipes)


class Connection(polling.Connection):
    def __init__(self) -> None:
        super().__init__(socket_pair())


def start_worker(
    argv: list[str], environment: dict[str, str], sockets: Sequence[socket.socket]
) -> subprocess.Popen[bytes]:
    handles = [inherited.fileno() for inherited in sockets]
    try:
        for inherited in sockets:
            inherited.set_inheritable(True)
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=environment,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            creationflags=_FLAGS,
        )
    finally:
        for inherited in sockets:
            inherited.set_inheritable(False)


class Invocation:
    def __init__(
        self,
        command: Command,
        cwd: str,
        variables: Mapping[str, str | None],
        account: object = None,
    ) -> None:
        self._command, self._cwd, self._variables = command, cwd, variables

    def start(self, stdio: tuple[int, int, int]) -> Process:
        command, cwd = self._command, self._cwd
        merged = {**os.environ, **{name.upper(): text for name, text in self._variables.items()}}
        environment = {name: text for name, text in merged.items() if text is not None}
        words = command.command
        if isinstance(words, str) and command.shell != "/bin/sh":  # the default means COMSPEC
            words = (command.shell, "-c", words)
        if not isinstance(words, str):
            words = (_locate(words[0], cwd, environment.get("PATH")), *words[1:])
        return subprocess.Popen(
            words,
            shell=isinstance(words, str),
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            cwd=cwd,
            env=environment,
            creationflags=_FLAGS,
        )


def _locate(program: str, cwd: str, path: str | None) -> str:
    """Windows would look in this process's folder and PATH, and only for an .exe."""
    if Path(program).name != program:
        program = str(Path(cwd, program))
    return shutil.which(program, path=path) or program


def start_discarding(pipe: int, environment: Mapping[str, str]) -> None:
    subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", "import sys\nwhile sys.stdin.buffer.read1(): pass"],
        stdin=pipe,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        creationflags=_FLAGS,
    )


def group_is_empty(leader: int) -> bool | None:
    return None


def kill_own_group() -> None:
    os._exit(1)


def resume(send_signal: Callable[[int], None]) -> None:
    """No signal stops a process here."""


def after_fork(in_child: Callable[[], object]) -> None:
    """Nothing forks here."""
