"""Processes and pipes on Linux and macOS. `windows` has the same names."""

import errno
import os
import re
import select
import selectors
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from schedsup_actors.model.jobs import Command
from schedsup_actors.worker import libc_spawn

if TYPE_CHECKING:
    from schedsup_actors.system.users import Account

assert sys.platform != "win32"

# SIGCHLD wakes a launcher. The rest must not end it: the supervisor says when to stop.
CAUGHT_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
SPARE_SIGNAL = signal.SIGURG
# As in make: a path and plain words mean the same without a shell, at half the cost.
_PLAIN = re.compile(r"[\w.+-]*/[\w./+-]+( +[\w./+=:,@%-]+)* *", re.ASCII)

if sys.version_info < (3, 11, 6):
    # There vfork holds the interpreter lock, so an exec that blocks would stop every thread.
    subprocess._USE_VFORK = False  # type: ignore[misc]

Process = subprocess.Popen[bytes] | libc_spawn.Child
Selector = selectors.DefaultSelector
socket_pair = socket.socketpair
read = os.read
write = os.write


class Connection:
    """The supervisor's link to a worker."""

    def __init__(self) -> None:
        self.ours, self.theirs = socket_pair()

    def hand_to(self, worker: subprocess.Popen[bytes]) -> None:
        self.theirs.close()

    def hang_up(self) -> None:
        with suppress(OSError):
            self.ours.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.ours.close()
        self.theirs.close()


def start_worker(
    argv: list[str], environment: dict[str, str], sockets: Sequence[socket.socket]
) -> subprocess.Popen[bytes]:
    """It inherits the sockets, under the same numbers."""
    return subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        env=environment,
        pass_fds=[inherited.fileno() for inherited in sockets],
        start_new_session=True,  # out of reach of the terminal's signals
    )


class Invocation:
    """A command, ready to start. Only `start` looks at files, so it cannot go stale.

    `variables` are laid over this process's environment, and None unsets one.
    """

    def __init__(
        self,
        command: Command,
        cwd: str,
        variables: Mapping[str, str | None],
        account: "Account | None" = None,
    ) -> None:
        self._argvs = _argvs(command)
        self._cwd, self._variables, self._account = cwd, variables, account
        self._program: libc_spawn.Program | None = None
        if libc_spawn.IS_AVAILABLE and account is None:
            with suppress(ValueError):
                self._program = libc_spawn.Program(self._argvs[0], cwd, variables)

    def start(self, stdio: tuple[int, int, int]) -> Process:
        """As the leader of a new process group."""
        if self._program is not None and (child := self._program.start(stdio)):
            return child
        # Popen can also switch users, and says which step has failed.
        merged = {**os.environ, **self._variables}
        environment = {name: value for name, value in merged.items() if value is not None}
        popen = partial(_popen, self._account, self._cwd, stdio, environment)
        for argv in self._argvs[:-1]:
            with suppress(OSError):  # a script with no #! line, say: the shell knows what to do
                return popen(argv)
        return popen(self._argvs[-1])


def _argvs(command: Command) -> list[tuple[str, ...]]:
    """The ways to run it, in the order in which to try them."""
    if not isinstance(words := command.command, str):
        return [words]
    in_shell = (command.shell, "-c", words)
    if command.shell == "/bin/sh" and _PLAIN.fullmatch(words):
        return [tuple(words.split()), in_shell]
    return [in_shell]


def _popen(
    account: "Account | None",
    cwd: str,
    stdio: tuple[int, int, int],
    env: dict[str, str],
    argv: tuple[str, ...],
) -> subprocess.Popen[bytes]:
    options: dict[str, Any] = {"cwd": cwd}
    if account is not None:
        # `cwd` is entered before the switch, as root. This runs after it, and takes no lock.
        options = {"preexec_fn": partial(os.chdir, cwd), **account.popen_options}
    stdin, stdout, stderr = stdio
    try:
        return subprocess.Popen(
            argv, stdin=stdin, stdout=stdout, stderr=stderr, env=env, process_group=0, **options
        )
    except subprocess.SubprocessError:  # from `preexec_fn`, and it does not say why
        reason = errno.EACCES if os.path.isdir(cwd) else errno.ENOENT  # noqa: PTH112
        raise OSError(reason, os.strerror(reason), cwd) from None


def start_discarding(pipe: int, environment: Mapping[str, str]) -> None:
    """Start a process that reads the pipe to its end, and that outlives this one."""
    os.set_blocking(pipe, True)
    reader = subprocess.Popen(
        ["cat"],
        stdin=pipe,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.defpath + os.pathsep + environment.get("PATH", "")},
        start_new_session=True,
    )
    reader.returncode = 0  # `exits` reaps it


def exits(leaders: Iterable[Process | None]) -> Iterator[tuple[int, int]]:
    """The ID and exit code of each child process that has newly exited, adopted ones too."""
    with suppress(ChildProcessError):
        while (exited := os.waitpid(-1, os.WNOHANG))[0]:
            yield exited[0], os.waitstatus_to_exitcode(exited[1])


@contextmanager
def deaf_to_exits() -> Iterator[None]:
    """Meanwhile SIGCHLD goes to the other threads."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def group_is_empty(leader: int) -> bool | None:
    """None where there are no groups."""
    with suppress(PermissionError):  # it has members, under another user
        try:
            os.killpg(leader, 0)
        except ProcessLookupError:
            return True
    return False


def output_pipe() -> tuple[int, int]:
    """When it is empty, `read` raises BlockingIOError."""
    reading, writing = os.pipe()
    os.set_blocking(reading, False)
    return reading, writing


def input_pipe() -> tuple[int, int]:
    """Its writing end is for `write`, which takes what it can without waiting."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    return reading, writing


def readable(pipes: list[int], timeout_s: float | None) -> list[int]:
    return select.select(pipes, (), (), timeout_s)[0]


def signal_main_thread(number: int) -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, number)


def kill_own_group() -> None:
    """End this process, and at one stroke all that is in its group."""
    os.killpg(0, signal.SIGKILL)


def resume(send_signal: Callable[[int], None]) -> None:
    send_signal(signal.SIGCONT)


def after_fork(in_child: Callable[[], object]) -> None:
    os.register_at_fork(after_in_child=in_child)
