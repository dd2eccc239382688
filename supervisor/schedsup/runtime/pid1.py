"""The duties of a container's first process: reap orphans, and pass signals on.

They need a process of their own. A `waitpid(-1)` in the supervisor would take the exit codes of
its own children from it.
"""

import os
import signal
import sys
from typing import NoReturn


def fork_if_pid1() -> None:
    """As PID 1, stay behind as the reaper, and return in a child. Call it before any thread."""
    if sys.platform != "linux" or os.getpid() != 1:
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if inherited as ignored, exit codes are lost
    # The kernel drops a signal that PID 1 does not handle, but keeps one that it blocks.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    if supervisor := os.fork():
        _reap_until_exit(supervisor)
    # A terminal signals a whole group. Still in it, the supervisor would get Ctrl-C from there
    # and from the reaper, and the second would cancel its runs.
    os.setsid()
    # A reload that is forwarded before there is a handler has to wait for one.
    signal.pthread_sigmask(signal.SIG_SETMASK, {*mask, signal.SIGHUP, signal.SIGUSR2})


def _reap_until_exit(supervisor: int) -> NoReturn:
    if sys.platform != "linux":
        raise NotImplementedError
    # Job control is left out: no shell is there to resume what Ctrl-Z would stop.
    awaited = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
    while True:
        number = signal.sigwait(awaited)
        if number != signal.SIGCHLD:
            os.kill(supervisor, number)
        elif (code := _reap(supervisor)) is not None:
            os._exit(code)


def _reap(supervisor: int) -> int | None:
    """Reap all that have exited. If the supervisor has, return its code as a shell gives it."""
    if sys.platform != "linux":
        raise NotImplementedError
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == supervisor:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
